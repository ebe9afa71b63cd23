"""What the cluster accounts for, to compare a cloud's assets with."""

from collections.abc import Callable, Collection, Iterable

from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.cloud.interface import Asset


class Inventory:
    def __init__(
        self,
        nodes: Collection[Node],
        machine_id: Callable[[str], str],
        machines: Iterable[Asset],
        pods: Store[Pod],
    ) -> None:
        self.pods = pods
        self.node_count = len(nodes)
        self.machine_ids = {machine_id(node.provider_id) for node in nodes if node.provider_id}
        anonymous = {node.name: _aliases(node) for node in nodes if not node.provider_id}
        self._aliases = set[str]().union(*(_aliases(node) for node in nodes if not _names_a_machine(node)))
        known = set[str]().union(*(machine.aliases for machine in machines))
        self._unplaced = [name for name, aliases in anonymous.items() if not aliases & known]

    def accounts_for(self, machine: Asset) -> bool:
        return machine.id in self.machine_ids or not machine.aliases.isdisjoint(self._aliases)

    def doubt_about(self, machine: Asset) -> str | None:
        """A Node with no providerID may be on any machine whose addresses we cannot compare."""
        if self._unplaced and not machine.knows_addresses:
            return f"The Node {self._unplaced[0]} has no providerID, so it may run on {machine.name}."
        return None


def _names_a_machine(node: Node) -> bool:
    """A providerID such as k3s://worker-1 says no more about the machine than a missing one does."""
    scheme, separator, _ = node.provider_id.strip().lower().partition("://")
    return scheme in ("aws", "azure") if separator else bool(scheme)


def _aliases(node: Node) -> set[str]:
    return {alias.lower() for alias in (node.name, node.name.partition(".")[0], *node.addresses) if alias}
