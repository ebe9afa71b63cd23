"""The event that tells of an operation's ending, as it happens or from its record."""

from datetime import datetime
from typing import Any

from app.events.event import Event
from app.operations.models import Operation
from app.operations.store import OperationStore

_MOST_NAMED = 10


def ending_of(operation: Operation, noun: str, uid: str) -> Event:
    # Each kind of operation has some of these.
    fields = operation.model_dump(
        by_alias=False, include={"dry_run", "nodes", "counts", "blockers", "request"}
    )
    nodes = [node["name"] for node in fields.get("nodes", ())]
    more = f" and {len(nodes) - _MOST_NAMED} more" if len(nodes) > _MOST_NAMED else ""
    counts = ", ".join(f"{count} {outcome}" for outcome, count in fields.get("counts", {}).items())
    blockers = [f"{each['pod'] or each['node']}: {each['message']}" for each in fields.get("blockers", ())]
    request = fields.get("request") or {}
    finished_at = operation.finished_at or operation.created_at
    return Event(
        action="finish",
        requested_by=operation.requested_by,
        operation=operation.id,
        rule=noun,
        kind=noun.capitalize(),
        namespace="",
        name=operation.id,
        uid=uid,
        reason=operation.error.detail if operation.error else "",
        outcome=operation.state,
        details={
            "seconds": (finished_at - (operation.started_at or operation.created_at)).total_seconds(),
            "at": finished_at,
            "dry_run": fields.get("dry_run", False),
            "node": ", ".join(nodes[:_MOST_NAMED]) + more,
            "request_reason": request.get("drain", request).get("reason"),
            "message": f"{counts}." if counts else next(iter(blockers), ""),
        },
    )


def is_known(store: OperationStore[Any]) -> bool:
    """A kind that could never be listed belongs to a feature that is off, and so has no records."""
    documents = store.documents
    return documents.fresh or bool(documents.failure and not documents.lists)


def past_endings(store: OperationStore[Any], since: datetime) -> list[Event] | None:
    if not is_known(store):
        return None
    recent = (each for each in store.summaries.values() if each.finished_at and each.finished_at > since)
    documents = filter(None, (store.document(each.id) for each in recent))
    return [ending_of(store.read(document), store.noun, document.uid) for document in documents]
