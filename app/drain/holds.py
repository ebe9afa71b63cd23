"""Which drain holds a node. Every replica sees the same order of creation, so no lock is needed."""

from collections.abc import Collection

from app.drain.models import Drain, NodeHeld
from app.operations.store import OperationStore


def holders(store: OperationStore[Drain]) -> dict[str, str]:
    """Map each held node to its drain."""
    latest_first = sorted(store.unfinished.values(), key=lambda drain: _turn(store, drain), reverse=True)
    return {node.name: drain.id for drain in latest_first for node in drain.nodes}


def refuse_if_held(store: OperationStore[Drain], nodes: Collection[str], *, except_by: str = "") -> None:
    held = holders(store)
    for node in nodes:
        if held.get(node, except_by) != except_by:
            raise NodeHeld(node, held[node])


def earlier_holder(store: OperationStore[Drain], drain_id: str) -> NodeHeld | None:
    """Find a drain that was stored before this queued one, and shares a node with it."""
    drain = store.unfinished.get(drain_id)
    if drain is not None and drain.state == "queued":
        try:
            refuse_if_held(store, [node.name for node in drain.nodes], except_by=drain_id)
        except NodeHeld as held:
            return held
    return None


def _turn(store: OperationStore[Drain], drain: Drain) -> tuple[bool, int]:
    # Nothing but a cancel writes to a queued drain, so its revision is that of its creation.
    document = store.document(drain.id)
    return drain.state == "queued", document.revision if document else 0
