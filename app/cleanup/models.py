"""What cleanups and reapers are asked, and what they report."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

import msgspec
from pydantic import StrictBool, model_validator

from app.cache.freed import Freed
from app.cleanup.items import Item, Outcome
from app.cleanup.rule import KubeRule
from app.cleanup.rules import AnyRule
from app.common.durations import PositiveDuration
from app.common.models import DNS_LABEL, Input, Output, ShortName, matching
from app.common.problems import ProblemError
from app.operations.models import Operation

ReaperName = Annotated[
    str,
    matching(rf"{DNS_LABEL}(?:\.{DNS_LABEL})?", 127, "a reaper's name, or NAMESPACE.NAME of a ReaperPolicy"),
]


def namespace_of_reaper(name: str) -> str | None:
    """Only a ReaperPolicy's has one."""
    namespace, dot, _ = name.partition(".")
    return namespace if dot else None


class CleanupRequest(Input):
    rule: AnyRule | None = None
    reaper: ReaperName | None = None
    """Run this reaper's rule, instead of `rule`."""
    dry_run: StrictBool = True
    """Nothing is deleted unless this is set to false."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.rule is None) == (self.reaper is None):
            raise ValueError("give either rule or reaper")
        return self


class Cleanup(Operation):
    INTENT: ClassVar[frozenset[str]] = Operation.INTENT | {"rule", "dry_run", "preview", "namespace"}

    request: CleanupRequest
    rule: AnyRule
    """The rule as it was when the cleanup was accepted."""
    dry_run: bool
    preview: str | None = None
    """The preview that this cleanup applies."""
    namespace: str | None = None
    """For a team's cleanup, the namespace to which it is confined. Rights there are enough to read it."""
    counts: dict[Outcome, int] = {}
    applicable: int = 0
    """Of a preview, the most objects that applying it deletes. It counts those that must first sit out a wait."""
    unlisted: int = 0
    """Objects that it acts on and counts, but that are beyond the 10,000 items that it lists."""
    remaining: int = 0
    """Objects that it found, but neither lists nor acts on. Another cleanup finds them."""
    waiting_for: str | None = None
    """Why it is not deleting right now."""

    @property
    def may_need_rollback(self) -> bool:
        return not self.dry_run  # it may claim idle leases

    @property
    def team(self) -> str | None:
        return self.namespace

    @property
    def depends_on(self) -> str | None:
        return self.preview


class CleanupItem(Output):
    kind: str
    namespace: str | None
    name: str
    uid: str
    reason: str
    outcome: Outcome
    message: str
    due_at: datetime | None
    freed: Freed | None = None
    """What its deletion frees, with all that goes with it. It is null if that is nothing, or it is not due."""

    @classmethod
    def of(cls, item: Item) -> Self:
        return cls.model_validate(msgspec.structs.asdict(item) | {"namespace": item.namespace or None})


class ReaperConfig(Input):
    name: ShortName
    every: PositiveDuration | None = None
    """The longest time between passes. The default is the rule's own, which is 2m for most Kubernetes rules."""
    armed: bool = False
    """Until this is true, the reaper only reports."""
    rule: AnyRule

    @property
    def period(self) -> float:
        return self.every or self.rule.default_every

    @property
    def match_for(self) -> float:
        return max(self.rule.match_for, self.period if self.rule.polls else 0)

    @property
    def warn_before(self) -> float:
        return self.rule.warn_before if isinstance(self.rule, KubeRule) else 0

    @property
    def max_deletions_per_hour(self) -> int | None:
        return self.rule.max_deletions_per_hour if isinstance(self.rule, KubeRule) else None


class ReaperTotals(Output):
    deleted: int = 0
    failed: int = 0


class PolicyReference(Output):
    kind: Literal["ReaperPolicy", "ClusterReaperPolicy"]
    namespace: str | None
    name: str


class ReaperView(Output):
    name: str
    policy: PolicyReference | None
    """The resource that defines it. Without one, it is from the configuration file."""
    rule: AnyRule
    every: float
    armed: bool
    paused: bool
    paused_by: str | None
    halted: bool
    halt_reason: str | None
    """Why it cannot delete now: a limit, or evidence that is unknown. It resumes when the cause ends."""
    last_pass_at: datetime | None
    last_pass_seconds: float | None
    last_success_at: datetime | None
    next_pass_at: datetime | None
    counts: dict[Outcome, int]
    """The last pass's objects, by outcome."""
    candidates: list[CleanupItem]
    """The first 100 of them. A preview with this reaper lists them all."""
    warnings: list[str]
    totals: ReaperTotals


class NotAPreview(ProblemError):
    status, code, title = 409, "not-a-preview", "Only a preview that succeeded can be applied"


class PreviewOutdated(ProblemError):
    status, code, title = 409, "preview-outdated", "The preview's reaper has another rule now"


class ItemsFailed(ProblemError):
    status, code, title = 502, "items-failed", "Some objects could not be deleted"
