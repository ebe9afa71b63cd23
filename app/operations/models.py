"""What drains, cleanups and maintenances have in common."""

from typing import Any, ClassVar, Literal, TypeVar

from pydantic import AwareDatetime, Field

from app.common.models import Output
from app.common.problems import Problem
from app.common.times import utcnow

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ENDINGS: tuple[State, ...] = ("succeeded", "failed", "cancelled")
MAX_WARNINGS = 100
MAX_WARNING_TEXT = 600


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
    created_at: AwareDatetime = Field(default_factory=utcnow)
    started_at: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None
    progress: Progress = Field(default_factory=Progress)
    error: Problem | None = None
    warnings: list[str] = []
    warnings_omitted: int = 0
    """Warnings beyond the 100 that are stored."""
    replayed: bool = False
    """True only in the answer to a repeated Idempotency-Key: this request started nothing."""
    unreadable: str | None = None
    """Why its record is not understood. Then it is shown in part, is never run, and can be cancelled."""

    @property
    def finished(self) -> bool:
        return self.state in ENDINGS

    @property
    def accepted(self) -> bool:
        """False for one that was stored without the service's checks, until it has passed them."""
        return True

    @property
    def expires(self) -> bool:
        return True

    @property
    def may_need_rollback(self) -> bool:
        """Whether its record gets a finalizer while it runs."""
        return True

    @property
    def team(self) -> str | None:
        """The namespace to which it is confined, and in which rights are enough to read it."""
        return None

    @property
    def depends_on(self) -> str | None:
        """Another operation whose record must stay whole until this one ends."""
        return None

    def put_warning_first(self, warning: str) -> bool:
        """Return whether it is new."""
        if is_new := warning not in self.warnings:
            self.warnings.insert(0, warning)
        return is_new

    @classmethod
    def fill_in(cls, fields: dict[str, Any], stored: dict[str, Any]) -> None:
        """Add to the readable `fields` of an unreadable record whatever must not be lost of it."""


Op = TypeVar("Op", bound=Operation)
