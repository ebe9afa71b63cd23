"""The soft taint that keeps replacements off the nodes whose turn is still to come."""

from app.cache.records.nodes import Node, Taint
from app.drain.cordon import Patch, change_node
from app.kube.client import KubeClient
from app.kube.resources import GROUP

DRAINING = f"{GROUP}/draining"


async def set_taint(
    client: KubeClient, name: str, drain_id: str, *, present: bool, guess: Node | None
) -> None:
    ours = Taint(DRAINING, "PreferNoSchedule", drain_id)

    def decide(node: Node) -> Patch | None:
        if (ours in node.taints) == present:
            return None
        others = [taint for taint in node.taints if taint.key != DRAINING]
        return {"spec": {"taints": [*others, ours] if present else others}}

    await change_node(client, name, decide, guess)
