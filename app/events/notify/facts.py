"""Which events are told, under what name, and with which of their details."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, get_args, runtime_checkable

import msgspec

from app.events.event import Event

Topic = Literal[
    "drainSucceeded",
    "drainFailed",
    "maintenanceSucceeded",
    "maintenanceFailed",
    "cleanupSucceeded",
    "cleanupFailed",
    "restoreSucceeded",
    "restoreFailed",
    "drainBlocked",
    "nodeReady",
    "reaperHalted",
    "triggerFired",
    "deletionDue",
    "deleted",
]
TOPICS: tuple[str, ...] = get_args(Topic)
LASTING = ("drainBlocked", "nodeReady", "reaperHalted")
BY_THE_THOUSAND = ("deletionDue", "deleted")
IN_A_NAMESPACE = ("drainBlocked", "reaperHalted", *BY_THE_THOUSAND)

_LONGEST_TEXT = 700


class Subject(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    node: str = ""
    reason: str = ""
    message: str = ""
    due_at: str = ""


class Fact(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    topic: str
    subject: Subject
    requested_by: str = ""
    operation: str = ""
    reaper: str = ""
    found_later: bool = False  # a deletion that an earlier leader may have told of

    @property
    def key(self) -> str:
        subject = self.subject
        return f"{self.topic} {self.operation or self.reaper} {subject.node} {subject.uid}"

    @property
    def namespace(self) -> str:
        return self.subject.name if self.subject.kind == "Namespace" else self.subject.namespace


class Ending(NamedTuple):
    message: str
    after: float = 0  # it counts only once it has held for this long, as it may be a flicker or a handover


class Condition(Protocol):
    """Something that lasts. It is read from the present state, so a new leader needs to have seen nothing."""

    @property
    def topic(self) -> str: ...

    def current(self) -> Iterable[Event]: ...

    def ending(self, fact: Fact) -> Ending | None:
        """What became of one that is not current. None if that is unknown."""


@runtime_checkable
class CachedCondition(Condition, Protocol):
    """One that is read from the cache, where a new leader may not yet see what the last one told of."""

    async def has_caught_up(self, facts: Collection[Fact]) -> bool:
        """Whether the cache shows all that had happened to these before this call."""


class Past(Protocol):
    def __call__(self, since: datetime, /) -> Iterable[Event] | None:
        """The events that stored records tell of, for those that a killed leader had no time to note.

        None while that is unknown. Each has its time in the detail `at`.
        """


def fact_of(event: Event) -> Fact | None:
    if (topic := _topic(event)) not in TOPICS:
        return None

    def detail(name: str) -> str:
        return str(event.details.get(name) or "")[:_LONGEST_TEXT]

    # An ending's reason is its error, and a node's the words of whoever asked for the drain.
    is_ending = event.action == "finish"
    reason = detail("request_reason") if is_ending else event.reason[:_LONGEST_TEXT]
    message = (
        f"{event.reason[:_LONGEST_TEXT]} {detail('message')}".strip() if is_ending else detail("message")
    )
    node = event.name if event.kind == "Node" else event.node or detail("node")
    subject = Subject(
        event.kind, event.name, event.namespace, event.uid, node, reason, message, detail("due_at")
    )
    by_reaper = event.operation is None and event.requested_by.startswith("reaper:")
    reaper = event.requested_by.removeprefix("reaper:") if by_reaper else ""
    by = event.requested_by[:_LONGEST_TEXT]
    return Fact(topic, subject, by, event.operation or "", reaper, event.outcome == "found")


def _topic(event: Event) -> str | None:
    match event:
        case Event(action="finish") if not event.details.get("dry_run"):
            return f"{event.kind.lower()}{event.outcome.capitalize()}"
        case Event(action="trigger", outcome="started"):
            return "triggerFired"
        case Event(action="warn"):
            return "deletionDue"
        case Event(rule="drain" | "externalApp", action="delete"):
            return None  # no rule chose these
        case Event(action="delete", outcome="deleted" | "accepted") | Event(action="vanish", outcome="found"):
            return "deleted"  # once accepted, since an object can take longer to go than a leader lasts
        case Event(action="drain", outcome="blocked"):
            return "drainBlocked"
        case Event(action="maintain", outcome="ready"):
            return "nodeReady"
        case Event(action="halt"):
            return "reaperHalted"
    return None
