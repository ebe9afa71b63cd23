"""An entry of the history, as it is stored and as callers see it."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple, Self

import msgspec

from app.cache.freed import NOTHING, Freed
from app.common.models import Output
from app.common.problems import ProblemError
from app.common.times import format_time
from app.kube.resources import NAMESPACES, NODES, Resource

Removal = Literal["delete", "drain"]
Grouping = Literal["namespace", "reaper"]

REAPER = "reaper:"  # before a reaper's name, where a user's would be
FINISHED = "It had finished, and creating it would run it again."


class HistoryOff(ProblemError):
    status, code, title = 409, "history-off", "The history is off"


class StoreFailed(ProblemError):
    status, code, title = 503, "history-unavailable", "The history's store did not give the needed answer"


class StoreFull(StoreFailed):
    """There is no room, unless a promised undo were dropped."""


class Entry(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    id: str = ""  # given when it is stored; ids sort in the journal's order
    time: datetime
    action: Removal = "delete"
    kind: str
    namespace: str = ""
    name: str
    uid: str
    reason: str = ""
    rule: str
    requested_by: str
    operation: str | None = None
    node: str = ""
    freed: Freed = NOTHING
    undo_until: datetime | None = None
    along: int = 0  # how many more objects were saved with it
    finished: bool = False  # it is a Job or pod that a restore skips
    saved: tuple[str, int] | None = None  # the batch that has its copy, and the line in that

    @property
    def reaper(self) -> str | None:
        return self.requested_by.removeprefix(REAPER) if self.requested_by.startswith(REAPER) else None

    @property
    def place(self) -> str:
        """Its namespace. A Namespace counts as being in itself."""
        return self.namespace or (self.name if self.kind == NAMESPACES.kind else "")

    def is_promised(self, now: datetime) -> bool:
        return self.undo_until is not None and now < self.undo_until

    def why_not_restorable(self, now: datetime) -> str | None:
        if self.undo_until:
            ended = f"Its time for an undo ended at {format_time(self.undo_until)}."
            return None if self.is_promised(now) else ended
        if self.action == "drain":
            return "A drain has nothing to restore. Uncordon the node instead."
        if self.kind == NODES.kind:
            return "A Node cannot be restored. It registers again if its machine comes back."
        if not self.place:
            return "A cloud resource cannot be restored."
        return "No copy was saved, because its rule had no undoFor."


class SavedObject(msgspec.Struct):
    resource: Resource
    body: dict[str, Any]  # as it was read; with its managed fields only if some were applied


class Filter(NamedTuple):
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    node: str | None = None
    reaper: str | None = None
    operation: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # not included

    def matches(self, entry: Entry) -> bool:
        return (
            self.namespace in (None, entry.place)
            and self.name in (None, entry.name)
            and self.node in (None, entry.node)
            and self.operation in (None, entry.operation)
            and (self.reaper is None or self.reaper == entry.reaper)
            and (self.kind is None or self.kind.lower() == entry.kind.lower())
            and self.overlaps(entry.time, entry.time)
        )

    def overlaps(self, first: datetime, last: datetime) -> bool:
        return (self.since is None or self.since <= last) and (self.until is None or first < self.until)


class HistoryEntry(Output):
    id: str
    time: datetime
    action: Removal
    kind: str
    namespace: str | None
    name: str
    uid: str
    node: str | None
    """The node that was drained, or that the pod was on."""
    reason: str
    rule: str
    requested_by: str
    reaper: str | None
    operation: str | None
    freed: Freed
    restorable: bool
    undo_until: datetime | None
    why_not_restorable: str | None
    saved_along: int
    """How many objects went with it, and were saved too."""

    @classmethod
    def of(cls, entry: Entry, now: datetime) -> Self:
        why_not = entry.why_not_restorable(now) or (FINISHED if entry.finished and not entry.along else None)
        derived = {
            "namespace": entry.namespace or None,
            "node": entry.node or None,
            "reaper": entry.reaper,
            "restorable": why_not is None,
            "why_not_restorable": why_not,
            "saved_along": entry.along,
        }
        return cls.model_validate(msgspec.structs.asdict(entry) | derived)


class HistoryTotal(Output):
    day: date
    """In UTC."""
    namespace: str | None
    """Null unless the totals are grouped by it, and for what is in no namespace."""
    reaper: str | None
    """Null unless the totals are grouped by it, and for what was removed on request."""
    deleted: int
    drained: int
    freed: Freed
