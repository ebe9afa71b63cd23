"""The bases of rules. A rule has no I/O: it judges one object by the evidence that it is shown."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar

from msgspec.structs import replace
from pydantic import Field, ValidationInfo, field_validator

from app.cache.records.base import Record
from app.cleanup.namespaces import check, inclusions, is_glob
from app.cleanup.verdicts import Verdict
from app.cleanup.view import KindName, resolve, resolve_target
from app.common.durations import Duration
from app.common.models import Input, matching
from app.kube.discovery import Discovery
from app.kube.resources import NAMESPACES
from app.kube.reviews import Right
from app.kube.selectors import SelectorText, parse_selector

_PATTERN = r"[-a-z0-9*?\[\]!]+"
_KIND = r"[A-Za-z][-A-Za-z0-9.]*"

NamespacePattern = Annotated[
    str, matching(_PATTERN, 64, "a namespace's name, a glob such as ci-*, or an exclusion such as !ci-1")
]
KindText = Annotated[
    str, matching(_KIND, 317, "one kind, such as configmaps, deploy, Job or widgets.example.com")
]
KindList = Annotated[list[KindText], Field(min_length=1, max_length=50)]
PerHour = Annotated[int, Field(ge=1, le=1_000_000)]


class Rule(Input):
    default_every: ClassVar[float] = 120
    polls: ClassVar[bool] = False  # it has no watch, so it acts only on what two successive passes agree on
    rests_on_own_marker: ClassVar[bool] = False  # so a copy of a marker must not count
    doubts_halt_cleanups: ClassVar[bool] = True  # otherwise `implausible` halts only reapers
    settles_for: ClassVar[float] = 0  # how long a reaper halts after an object that was accounted for matches

    type: str
    match_for: Duration = 0
    """How long an object must have matched without a break."""
    max_deletions: int = Field(1000, ge=0, le=1_000_000)
    """With more candidates than this, nothing is deleted."""

    @abstractmethod
    def judge(self, subject: Any, evidence: Any, now: datetime, /) -> Verdict: ...

    @abstractmethod
    async def rights(self, discovery: Discovery) -> list[Right]:
        """What a caller must be allowed to do in order to send this rule."""

    def service_rights(self) -> Mapping[str, Sequence[KindName]]:
        """The kinds that the service must `read`, `delete`, `patch` or `scale`. The chart grants exactly these."""
        return {}

    def selects(self, subject: Any, /) -> bool:
        return True

    def asks_to_go(self, subject: Any, /) -> bool:
        """Whether its own marker condemns it, which beats marks against pruning."""
        return self.rests_on_own_marker

    def heeds(self, dependent: Record, evidence: Any, /) -> bool:
        """Whether `judge` must find this among an object's dependents, even though nothing protects it."""
        return False

    def stage(self, resource: str) -> int:
        """Objects of an earlier stage are removed before those of a later one."""
        return 0

    def implausible(self, orphaned: int, accounted_for: int, evidence: Any, /) -> str | None:
        """For a rule that compares with a list: why its result looks like a fault in that list."""
        return None


class KubeRule(Rule):
    for_teams: ClassVar[bool] = True  # it can run within one namespace, if its rights allow that

    namespaces: list[NamespacePattern] = Field(min_length=1, max_length=100)
    """Names or globs; one that begins with `!` excludes. A glob never matches `kube-*` or Caretaker's own namespace."""
    namespace_selector: SelectorText | None = None
    """Narrows `namespaces` to those with these labels."""
    selector: SelectorText | None = None
    warn_before: Duration = 0
    """How long before a deletion an armed reaper marks the object and gives notice. A cleanup does not wait."""
    max_deletions_per_hour: PerHour | None = None
    """A reaper halts once it has deleted this many within an hour."""
    undo_for: Duration = 0
    """How long a deleted object can be restored. What cannot be saved for that is not deleted."""

    @field_validator("namespaces")
    @classmethod
    def _can_match(cls, patterns: list[str], info: ValidationInfo) -> list[str]:
        if not (info.context and info.context.get("stored")):  # what was once accepted must still open
            check(patterns)
        return patterns

    @field_validator("selector", "namespace_selector")
    @classmethod
    def _is_not_blank(cls, selector: str | None) -> str | None:
        if selector is not None and not selector.strip():  # most likely a variable that was not set
            raise ValueError("an empty selector would select everything; if that is meant, leave it out")
        return selector

    @abstractmethod
    def targets(self) -> Sequence[KindName]:
        """The kinds that it deletes, in the order in which they go."""

    def evidence(self) -> Sequence[KindName]:
        """The other kinds that `judge` looks at. Name a target here too if it is looked at in other namespaces."""
        return ()

    def optional_evidence(self) -> Sequence[KindName]:
        """Kinds that `judge` looks at while they are fresh. Without them the rule does less, and warns."""
        return ()

    def concerns(self, record: Any) -> bool:
        """A quick test that spares the pipeline from judging, and waking for, what plainly stays."""
        return True

    def selects(self, record: Record) -> bool:
        concerned = bool(record.unreadable) or self.concerns(record)
        return concerned and (self.selector is None or parse_selector(self.selector).matches(record.labels))

    def verbs(self) -> Sequence[str]:
        return ("delete",)

    def service_rights(self) -> Mapping[str, Sequence[KindName]]:
        return {
            "read": [*self.evidence(), *self.optional_evidence()],
            **dict.fromkeys(self.verbs(), self.targets()),
        }

    def places(self) -> list[str]:
        """Where a caller needs rights. A glob covers namespaces yet to be made, so it needs them everywhere."""
        included = inclusions(self.namespaces)
        return [""] if any(map(is_glob, included)) else included

    def evidence_places(self) -> list[str]:
        """Where a caller must be allowed to `get` the evidence, because the items reveal it. "" is everywhere.

        It is empty if the evidence is only the owners and dependents of what the caller may delete.
        """
        return [""]

    async def rights(self, discovery: Discovery) -> list[Right]:
        evidence = [(await resolve(name, discovery)).resource for name in self.evidence()]
        targets = [(await resolve_target(name, discovery)).resource for name in self.targets()]
        writes = [
            Right(verb, each.group, each.plural, namespace=place, name=place if each == NAMESPACES else "")
            for each in targets
            for place in self.places()
            for verb in self.verbs()
        ]
        reads = [
            Right("get", each.group, each.plural, namespace=place if each.namespaced else "")
            for each in evidence
            for place in self.evidence_places()
        ]
        # What a namespaceSelector selects reveals the namespaces' labels.
        labelled = self.places() if self.namespace_selector else []
        return writes + reads + [Right("get", "", "namespaces", namespace=at, name=at) for at in labelled]

    async def reaper_rights(self, discovery: Discovery) -> list[Right]:
        """The same for whoever keeps the rule running, since only a reaper marks what it is going to delete."""
        rights = await self.rights(discovery)
        deletes = [right for right in rights if right.verb == "delete" and self.warn_before]
        return list(dict.fromkeys([*rights, *(replace(right, verb="patch") for right in deletes)]))
