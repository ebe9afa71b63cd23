"""A cloud's assets, and the Nodes of its machines. Neither has a watch, so each read asks the cloud."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast

from app.cache import kinds, live
from app.cache.records.nodes import Node
from app.cache.store import Store
from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.items import Item
from app.cleanup.limits import Survey
from app.cleanup.rules.terminated_nodes import Machines, TerminatedNodes
from app.cleanup.targets.base import (
    AssetCandidate,
    Confirmed,
    NoEvidence,
    NotRemoved,
    ObjectCandidate,
    Observer,
    Result,
    RuleDependencies,
    Target,
)
from app.cleanup.targets.deletion import ClusterTarget
from app.cleanup.verdicts import Remove
from app.cloud.interface import Asset, Cloud, CloudError, MachineState
from app.common.clock import Clock
from app.common.tasks import for_each
from app.kube.errors import KubeError

_EVIDENCE_WITHIN = 300.0
_AT_ONCE = 4
_SAMPLE = 5


def _cloud_of(dependencies: RuleDependencies) -> Cloud:
    if dependencies.cloud is None:
        raise NoEvidence("The configuration has no cloud any more.")
    return dependencies.cloud


@contextlib.asynccontextmanager
async def _gathering_evidence(clock: Clock) -> AsyncIterator[None]:
    """Any error ends the pass, and the reaper then forgets what it has sighted."""
    try:
        async with clock.timeout(_EVIDENCE_WITHIN):
            yield
    except (CloudError, KubeError, TimeoutError) as error:
        why = str(error) or "the cloud did not answer in time"
        raise NoEvidence(f"Nothing is deleted, because {why}") from error


class AssetTarget(Target[AssetCandidate]):
    """The cloud is read first and the cluster second, so a machine that joins in between is accounted for."""

    own_width = _AT_ONCE

    def __init__(self, rule: AssetRule, dependencies: RuleDependencies, observer: Observer) -> None:
        super().__init__(dependencies, observer)
        self._rule = rule
        self._cloud = _cloud_of(dependencies)
        self._clock = dependencies.clock
        self._pods = dependencies.cache.watch(kinds.PODS)
        self.stores = [self._pods] if rule.asset_kind == "TaskDefinition" else []
        self._listing = asyncio.Lock()
        self._nodes: tuple[float, list[Node]] = (0, [])
        self._machines: list[Asset] = []

    async def candidates(self, survey: Survey) -> AsyncIterator[list[AssetCandidate]]:
        async def complete(listed: Asset) -> None:
            if asset := await self._cloud.read(listed.kind, listed.id):
                assets.append(asset)

        async with _gathering_evidence(self._clock):
            listed = await self._cloud.list_assets(self._rule.asset_kind)
            self._machines = [each for asset in listed for each in (asset, *asset.machines) if each.aliases]
            self.evidence = cluster = await self._inventory()
            # Tags and age may take a request each, which is spent only on what could be removed.
            now = self._clock.now()
            wanted = {
                a.id: a for a in listed if a.partial and isinstance(self._rule.judge(a, cluster, now), Remove)
            }
            assets = [asset for asset in listed if asset.id not in wanted]
            await for_each(wanted.values(), complete, at_once=_AT_ONCE)
        yield [AssetCandidate(asset, cluster) for asset in assets]

    async def read(self, item: Item, *, changed: bool = False) -> AssetCandidate:
        async with _gathering_evidence(self._clock):
            asset = await self._cloud.read(self._rule.asset_kind, item.uid)
            if asset is None:
                raise NotRemoved("alreadyGone", "A fresh read shows it gone, going, or no longer ours.")
            return AssetCandidate(asset, await self._inventory())

    async def remove(self, candidate: AssetCandidate, verdict: Remove, confirmed: Confirmed) -> Result:
        async with confirmed() as client:
            client.check_fences()
        try:
            await self._cloud.remove(candidate.subject)
        except CloudError as error:
            return Result("failed", f"Could not remove it: {error}"[:400], sent=True)
        return Result("deleted", sent=True)

    async def _inventory(self) -> Inventory:
        """From a live list that began after this call. Removals that ask together share one."""
        asked_at = self._clock.monotonic()
        async with self._listing:
            if self._nodes[0] < asked_at:
                began = self._clock.monotonic()
                self._nodes = began, (await live.read_all(self.dependencies.client, kinds.NODES))[0]
        return Inventory(self._nodes[1], self._cloud.machine_id, self._machines, self._pods)


class NodeTarget(ClusterTarget):
    """It asks the cloud about Nodes that are not Ready, and only about those."""

    own_width = _AT_ONCE

    def __init__(self, rule: TerminatedNodes, dependencies: RuleDependencies, observer: Observer) -> None:
        super().__init__(dependencies, observer)
        self._rule = rule
        self._cloud = _cloud_of(dependencies)
        self._nodes: Store[Any] = dependencies.cache.watch(kinds.NODES)
        self.stores, self.removable = [self._nodes], {kinds.NODES.resource.name: self._nodes}
        self.exit_stack.enter_context(self._nodes.subscribed(self.notice_gone))

    async def candidates(self, survey: Survey) -> AsyncIterator[list[ObjectCandidate]]:
        suspects = [node for node in self._nodes if self._rule.concerns(node)]
        async with _gathering_evidence(self.dependencies.clock):
            states = await self._states(suspects)
            blind = set(states.values()) == {"absent"} and not await self._sees_any_machine()
        self.evidence = Machines(self._cloud, states, len(self._nodes), blind)
        yield [ObjectCandidate(self._nodes, node, self.evidence) for node in suspects]

    async def read(self, item: Item, *, changed: bool = False) -> ObjectCandidate:
        async with _gathering_evidence(self.dependencies.clock):
            node = await live.read_one(self.dependencies.client, kinds.NODES, "", item.name)
            if node is None or node.uid != item.uid:
                raise NotRemoved("alreadyGone")
            return ObjectCandidate(self._nodes, node, Machines(self._cloud, await self._states([node])))

    async def after_wait(self, candidate: ObjectCandidate) -> ObjectCandidate:
        node = cast(Node, candidate.subject)
        async with _gathering_evidence(self.dependencies.clock):
            return ObjectCandidate(self._nodes, node, Machines(self._cloud, await self._states([node])))

    async def _states(self, nodes: list[Node]) -> dict[str, MachineState]:
        cloud = self._cloud
        ids = {cloud.machine_id(node.provider_id) for node in nodes if cloud.can_see(node) is not False}
        return await cloud.machine_states(ids) if ids else {}

    async def _sees_any_machine(self) -> bool:
        ready = [node for node in self._nodes if node.ready and self._cloud.can_see(node)][:_SAMPLE]
        states = await self._states(ready)
        return "present" in states.values() or bool(await self._cloud.list_assets("Instance"))
