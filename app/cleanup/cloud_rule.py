"""The bases of the rules that look into a cloud."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.cleanup.limits import mostly_orphaned
from app.cleanup.rule import Rule
from app.cleanup.verdicts import LookAgain, Remove, Verdict
from app.cloud.interface import Asset, AssetKind
from app.common.durations import Duration
from app.common.problems import Invalid
from app.common.times import after
from app.kube.discovery import Discovery
from app.kube.reviews import Right


class Inventory:
    """What the cluster accounts for, to compare a cloud's assets with."""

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
        self._unreadable = [node.name for node in nodes if node.unreadable and not node.provider_id]
        self._unplaced = [name for name, aliases in anonymous.items() if not aliases & known]

    def accounts_for(self, machine: Asset) -> bool:
        return machine.id in self.machine_ids or not machine.aliases.isdisjoint(self._aliases)

    def doubt_about(self, machine: Asset) -> str | None:
        """A Node with no providerID may be on any machine whose addresses we cannot compare."""
        if self._unreadable:
            return f"The Node {self._unreadable[0]} cannot be read, so it may run on {machine.name}."
        if self._unplaced and not machine.knows_addresses:
            return f"The Node {self._unplaced[0]} has no providerID, so it may run on {machine.name}."
        return None


def _names_a_machine(node: Node) -> bool:
    """A providerID such as k3s://worker-1 says no more about the machine than a missing one does."""
    scheme, separator, _ = node.provider_id.strip().lower().partition("://")
    return scheme in ("aws", "azure") if separator else bool(scheme)


def _aliases(node: Node) -> set[str]:
    return {alias.lower() for alias in (node.name, node.name.partition(".")[0], *node.addresses) if alias}


class CloudRule(Rule):
    polls: ClassVar[bool] = True
    providers: ClassVar[tuple[str, ...]] = ("aws", "azure")

    min_age: Duration = 900
    """A machine boots before its Node exists. What has no creation time counts from first sight."""

    async def rights(self, discovery: Discovery) -> list[Right]:
        raise Invalid(
            f"{self.type} is a cloud rule, and those run only as configured reapers. Send `reaper` instead."
        )


class AssetRule(CloudRule):
    asset_kind: ClassVar[AssetKind]

    @abstractmethod
    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        """The verdict, leaving `minAge` aside."""

    def judge(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        verdict = self.compare(asset, cluster, now)
        if not isinstance(verdict, Remove):
            return verdict
        if asset.created_at is None:
            return replace(verdict, match_for=self.min_age)
        due = after(asset.created_at, self.min_age)
        return verdict if now >= due else LookAgain(due, verdict.reason, "It is younger than minAge.")

    def implausible(self, orphaned: int, accounted_for: int, cluster: Inventory) -> str | None:
        return mostly_orphaned(
            orphaned, accounted_for, None if cluster.node_count else "The cluster has no Nodes"
        )
