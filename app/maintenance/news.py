"""What the stored maintenances have to tell: nodes that wait for their action, and triggers that fired."""

from collections.abc import Collection, Iterator
from datetime import datetime

from app.events.event import Action, Event
from app.events.notify.facts import Ending, Fact
from app.maintenance.models import Maintenance, MaintenanceNode
from app.maintenance.store import MaintenanceStore
from app.operations.endings import is_known


class ReadyNodes:
    topic = "nodeReady"

    def __init__(self, store: MaintenanceStore) -> None:
        self._store = store

    def current(self) -> Iterator[Event]:
        for each in self._store.unfinished.values() if self._store.documents.fresh else ():
            for node in (node for node in each.nodes if node.state == "acting"):
                if each.request.action == "manual":
                    message = f"Work on it, and then run: caretaker release {each.id} {node.name}"
                else:
                    message = f"It waits for the action {each.request.action} to end."
                yield _event(each, node, "maintain", "ready", each.request.drain.reason or "", message)

    async def has_caught_up(self, facts: Collection[Fact]) -> bool:
        return await self._store.has_caught_up(fact.operation for fact in facts)

    def ending(self, fact: Fact) -> Ending | None:
        if not self._store.documents.fresh:
            return None
        if (summary := self._store.summaries.get(fact.operation)) is None:
            return Ending("The maintenance's record is gone.", 30)
        if (maintenance := self._store.unfinished.get(fact.operation)) is None:
            how = "was cancelled" if summary.state == "cancelled" else summary.state
            return Ending(f"The maintenance {how}.") if summary.finished_at else None
        node = next((each for each in maintenance.nodes if each.name == fact.subject.name), None)
        if node and node.state == "acting":
            return None
        return Ending(f"Its state is now {node.state}. {node.message or ''}".strip() if node else "")


def past_triggers(store: MaintenanceStore, since: datetime) -> list[Event] | None:
    if not is_known(store):
        return None
    documents = filter(None, (store.document(s.id) for s in store.summaries.values() if s.created_at > since))
    return [
        _event(each, each.nodes[0], "trigger", "started", each.trigger)
        for each in map(store.read, documents)
        if isinstance(each, Maintenance) and each.trigger and each.nodes
    ]


def _event(
    maintenance: Maintenance,
    node: MaintenanceNode,
    action: Action,
    outcome: str,
    reason: str,
    message: str = "",
) -> Event:
    return Event(
        action=action,
        requested_by=maintenance.requested_by,
        operation=maintenance.id,
        rule="maintenance",
        kind="Node",
        namespace="",
        name=node.name,
        uid=node.uid,
        reason=reason,
        outcome=outcome,
        details={"message": message, "at": maintenance.created_at},
    )
