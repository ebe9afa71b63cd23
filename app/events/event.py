"""What the service did, on whose word and why. Each is reported once, and every sink hears of it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

import msgspec
import structlog

from app.cache.freed import NOTHING, Freed

log = structlog.get_logger()

Action = Literal[
    # A request to change an object, and what came of it.
    "evict",
    "delete",
    "scale",
    "cordon",
    "uncordon",
    "act",  # a maintenance's action on a node started or ended
    "restore",  # a deleted object was created again
    "retain",  # a volume was kept for an undo, bound again, or given its own policy back
    # News that is not a request.
    "vanish",  # an object is gone, some time after its delete was accepted, or found so when in doubt
    "warn",  # a reaper gave notice that it is going to delete an object
    "drain",  # a node's turn in a drain began, is blocked or ended
    "maintain",  # a node in a maintenance is ready for its action, or its turn ended
    "halt",  # a reaper cannot delete
    "trigger",  # a trigger started a maintenance, or would have if it were armed
    "finish",  # an operation ended
]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    action: Action
    requested_by: str
    operation: str | None
    rule: str
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    outcome: str
    details: Mapping[str, object]
    node: str = ""  # that a deleted pod was on
    freed: Freed = NOTHING


Sink = Callable[[Event], None]


class Events:
    """A sink must not wait: one that does I/O queues its work."""

    def __init__(self, *sinks: Sink) -> None:
        self._sinks = sinks
        self._until_stored: tuple[Callable[[], Awaitable[object]], ...] = ()

    def add(self, sink: Sink) -> None:
        self._sinks += (sink,)

    def add_storing(self, sink: Sink, until_stored: Callable[[], Awaitable[object]]) -> None:
        self.add(sink)
        self._until_stored += (until_stored,)

    async def stored(self) -> None:
        """Wait until the sinks that store what they hear have done so."""
        for until_stored in self._until_stored:
            await until_stored()

    def emit(self, event: Event) -> None:
        for sink in self._sinks:
            try:
                sink(event)
            except Exception:  # one sink's fault must neither silence the others nor undo the work
                log.exception("could not record an event", action=event.action, name=event.name)


class Actor(msgspec.Struct, frozen=True):
    """On whose word, and under which rule, something is changed."""

    events: Events
    requested_by: str
    rule: str
    operation: str | None = None

    def report(
        self,
        action: Action,
        node: str = "",
        freed: Freed = NOTHING,
        /,
        *,
        kind: str,
        namespace: str,
        name: str,
        uid: str,
        reason: str,
        outcome: str,
        **details: object,
    ) -> None:
        self.events.emit(
            Event(
                action=action,
                requested_by=self.requested_by,
                operation=self.operation,
                rule=self.rule,
                kind=kind,
                namespace=namespace,
                name=name,
                uid=uid,
                reason=reason,
                outcome=outcome,
                details=details,
                node=node,
                freed=freed,
            )
        )
