"""Which nodes an installed service holds, as far as the person may see."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from app.cache import live
from app.cache.records.nodes import Node
from app.common.problems import ProblemError
from app.common.times import after
from app.drain.cordon import CORDON_DRAIN, CORDONED_BY, DRAINING, cordon_note
from app.drain.models import Drain, NodeHeld
from app.drain.run_notes import notes_on
from app.drain.service import DRAINS
from app.kube.client import KubeClient, decode
from app.kube.errors import Rejected
from app.kube.resources import Resource, own_resource
from app.operations import stored
from app.operations.models import ENDINGS
from app.records.documents import Document, documents

LOCAL = " (local mode)"  # after the person's name in a cordon's note, which tells it from the service's
_CLOCKS_DIFFER_BY = 30.0  # at most; less than a note lasts, so no drain from before the command counts


class _Entry(msgspec.Struct):
    name: str = ""
    state: str = "queued"


class _Status(msgspec.Struct):
    """Of a maintenance, only this much. Its models take long to import."""

    state: str = "queued"
    nodes: list[_Entry] = []


class _MayBeHeld(NodeHeld):
    def __init__(self, node: str, operation: str) -> None:
        detail = (
            f"The service's {operation} has marked the node {node}, and you may not list {DRAINS.name} to see "
            f"whether it has ended. Use the service, or if it has ended, first run kubectl uncordon {node}."
        )
        ProblemError.__init__(self, detail, node=node)


@dataclass
class ServiceHolds:
    by_node: dict[str, str] = field(default_factory=dict)
    hidden: bool = False  # records may exist that the person cannot read, so the nodes' marks must do

    def refusal(self, node: Node) -> NodeHeld | None:
        if holder := self.by_node.get(node.name):
            return NodeHeld(node.name, holder, "drain" if holder.startswith("drain-") else "maintenance")
        mark = next(iter(_marks_of_service(node)), None) if self.hidden else None
        return _MayBeHeld(node.name, mark) if mark else None


def _marks_of_service(node: Node) -> Iterable[str]:
    if (drain := cordon_note(node, CORDON_DRAIN)) and not node.annotations.get(CORDONED_BY, "").endswith(
        LOCAL
    ):
        yield drain
    yield from (
        each.value for each in node.taints if each.key == DRAINING and each.value not in notes_on(node)
    )


async def read_service_holds(client: KubeClient, lapsed_at: datetime | None = None) -> ServiceHolds:
    """After a command's hold has lapsed, a node that the service has drained since then counts too.

    Its cordon still bears the command's name, but someone relies on it.
    """
    holds = ServiceHolds()
    since = lapsed_at and after(lapsed_at, -_CLOCKS_DIFFER_BY)

    async def read(resource: Resource) -> list[Document]:
        try:
            return (await live.read_all(client, replace(documents(resource, ""), namespace=None)))[0]
        except Rejected as error:
            if error.status not in (403, 404):
                raise
            holds.hidden |= error.status == 403
            return []

    try:
        await client.get(f"/apis/{DRAINS.api_version}")
    except Rejected as error:
        if error.status == 404:  # nothing is installed
            return holds
    for document in await read(DRAINS):
        drain = stored.parse(Drain, document)
        if isinstance(drain, Drain) and not drain.finished:
            holds.by_node |= dict.fromkeys(drain.held_nodes, drain.id)
        elif isinstance(drain, Drain) and since and drain.created_at > since:
            holds.by_node |= {node.name: drain.id for node in drain.nodes if node.state == "succeeded"}
    for document in await read(own_resource("maintenances", "Maintenance")):
        status = decode(document.status, _Status)
        out = [each.name for each in status.nodes if each.state in ("draining", "acting", "returning")]
        holds.by_node |= dict.fromkeys([] if status.state in ENDINGS else out, document.name)
    return holds
