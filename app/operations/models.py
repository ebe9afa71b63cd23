"""What drains and cleanups have in common."""

from datetime import datetime
from typing import ClassVar, Literal, TypeVar

from pydantic import Field

from app.common.models import Output
from app.common.problems import Problem
from app.common.times import utcnow

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ENDINGS: tuple[State, ...] = ("succeeded", "failed", "cancelled")
MAX_WARNINGS = 100


class Progress(Output):
    total: int = 0
    done: int = 0


class Operation(Output):
    # Stored under `spec`, where any replica may write. The rest is `status`, which is the leader's.
    INTENT: ClassVar[frozenset[str]] = frozenset({"request", "requested_by", "created_at", "cancelled_by"})

    id: str
    state: State = "queued"
    requested_by: str
    cancelled_by: str | None = None
    created_at: datetime = Field(default_factory=utcnow)
    started_at: datetime | None = None
    finished_at: datetime | None = None
    progress: Progress = Field(default_factory=Progress)
    error: Problem | None = None
    warnings: list[str] = []
    warnings_omitted: int = 0
    """Warnings beyond the 100 that are stored."""
    replayed: bool = False
    """True only in the answer to a repeated Idempotency-Key: this request started nothing."""

    @property
    def finished(self) -> bool:
        return self.state in ENDINGS


Op = TypeVar("Op", bound=Operation)
