"""A drain's cordon and taint. Who set each is written in the same patch, so no crash can lose what must be undone."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from app.cache import kinds, live
from app.cache.records.nodes import Node, Taint
from app.common.tasks import uninterrupted
from app.events.event import Action, Actor
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError, ObjectMissing
from app.kube.managed_fields import edit_managers, hand_over
from app.kube.resources import GROUP, NODES
from app.kube.transport import FIELD_MANAGER

CORDONED_BY = f"{GROUP}/cordoned-by"
CORDON_REASON = f"{GROUP}/cordon-reason"
CORDON_DRAIN = f"{GROUP}/cordon-drain"
DRAINING = f"{GROUP}/draining"
_VERSION_BUMP = f"{GROUP}/fence"

Patch = dict[str, Any]


def cordon_note(node: Node, key: str) -> str | None:
    """Our annotations outlive a `kubectl uncordon`, so they count only while the cordon is ours."""
    return node.annotations.get(key) if node.cordoned and node.cordon_manager == FIELD_MANAGER else None


async def change_node(
    client: KubeClient, name: str, decide: Callable[[Node], Patch | None], guess: Node | None = None
) -> Node | None:
    """Apply the patch that `decide` gives, by compare-and-swap. A right `guess` saves the live read."""
    node = guess if guess and decide(guess) else await live.read_one(client, kinds.NODES, "", name)
    conflicts = 0
    while node and (patch := decide(node)):
        patch.setdefault("metadata", {})["resourceVersion"] = node.resource_version
        try:
            return live.record_from(
                kinds.NODES, await uninterrupted(client.patch(NODES.path("", name), patch))
            )
        except ObjectMissing:
            return None
        except Conflict:
            if (conflicts := conflicts + 1) == 10:
                raise
        node = await live.read_one(client, kinds.NODES, "", name)
    return node


async def bump_version(client: KubeClient, name: str) -> None:
    """Move the node to a new version, so that a patch of ours that is still on its way is refused."""
    with contextlib.suppress(ObjectMissing):
        for value in ("true", None):
            await client.patch(NODES.path("", name), {"metadata": {"annotations": {_VERSION_BUMP: value}}})


async def set_cordon(
    client: KubeClient,
    name: str,
    actor: Actor,
    reason: str | None,
    *,
    cordoned: bool,
    when: Callable[[Node], bool],
    guess: Node | None = None,
) -> Node | None:
    """Cordon or uncordon the node if `when` holds for it, and return it as it then is."""
    changing: Node | None = None

    def decide(node: Node) -> Patch | None:
        nonlocal changing
        changing = node if when(node) else None
        notes = {CORDONED_BY: actor.requested_by, CORDON_REASON: reason, CORDON_DRAIN: actor.operation}
        if changing is None:
            # `kubectl uncordon` leaves our annotations behind.
            stale = [] if cordoned or node.cordoned else node.annotations.keys() & {*notes, _VERSION_BUMP}
            return {"metadata": {"annotations": dict.fromkeys(stale)}} if stale else None
        return {
            "metadata": {"annotations": notes if cordoned else dict.fromkeys(notes)},
            "spec": {"unschedulable": cordoned or None},
        }

    action: Action = "cordon" if cordoned else "uncordon"
    outcome = "interrupted"
    try:
        node = await change_node(client, name, decide, guess)
        outcome = f"{action}ed" if node else "alreadyGone"
        return node
    except KubeError:
        outcome = "failed"
        raise
    finally:
        if changing:
            actor.report(
                action,
                kind="Node",
                namespace="",
                name=name,
                uid=changing.uid,
                reason=reason or "",
                outcome=outcome,
            )


def drain_taint(drain_id: str) -> Taint:
    return Taint(DRAINING, "PreferNoSchedule", drain_id)


async def set_taint(
    client: KubeClient, name: str, drain_id: str, *, present: bool, guess: Node | None
) -> None:
    """The soft taint steers replacements away from the nodes whose turn is still to come."""
    ours = drain_taint(drain_id)

    def decide(node: Node) -> Patch | None:
        if (ours in node.taints) == present:
            return None
        if node.unreadable:  # the patch replaces the whole list, and would erase what could not be read
            if present:
                return None  # a drain works without it
            raise KubeError(f"the node cannot be read: {node.unreadable}")
        others = [taint for taint in node.taints if taint.key != DRAINING]
        return {"spec": {"taints": [*others, ours] if present else others}}

    node = await change_node(client, name, decide, guess)
    if node and node.taints and not present:
        # The list is one field, so our patch has made us the owner of everyone else's taints.
        release = functools.partial(hand_over, field="taints", away_from={FIELD_MANAGER})
        await edit_managers(client, NODES.path("", name), release)
