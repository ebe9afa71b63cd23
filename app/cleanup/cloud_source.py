"""A rule about cloud assets at work: the cloud first, the cluster second, and both again before a removal."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import TYPE_CHECKING

from app.cache import kinds, live
from app.cache.records.nodes import Node
from app.cleanup import guard
from app.cleanup.inventory import Inventory
from app.cleanup.items import PROTECTED, UNKNOWN, Item
from app.cleanup.source import NoEvidence, Result, Source, Surroundings, Survey
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict
from app.cloud.interface import KEEP_TAG, Asset, Cloud, CloudError
from app.common.tasks import for_each
from app.common.times import after, utcnow
from app.events.event import Actor
from app.kube.errors import KubeError

if TYPE_CHECKING:
    from app.cleanup.cloud_rule import AssetRule

EVIDENCE_WITHIN = 300.0
AT_ONCE = 4
SUPERSEDED = "Superseded"


@contextlib.asynccontextmanager
async def gathering_evidence() -> AsyncIterator[None]:
    """Any error ends the pass, and the reaper then forgets what it has sighted."""
    try:
        async with asyncio.timeout(EVIDENCE_WITHIN):
            yield
    except (CloudError, KubeError, TimeoutError) as error:
        raise NoEvidence(
            f"Nothing is deleted, because {str(error) or 'the cloud did not answer in time'}"
        ) from error


class AssetSource(Source):
    own_width = AT_ONCE

    def __init__(self, rule: "AssetRule", cloud: Cloud, surroundings: Surroundings) -> None:
        self._rule = rule
        self._cloud = cloud
        self._client = surroundings.client
        self._pods = surroundings.cache.keep(kinds.PODS)
        self._listing = asyncio.Lock()
        self._nodes: tuple[float, list[Node]] = (0, [])
        self._machines: list[Asset] = []

    async def ready(self) -> None:
        await self._pods.settled()

    async def survey(self) -> Survey:
        survey, rule = Survey(), self._rule
        async with gathering_evidence():
            assets = await self._cloud.list_assets(rule.asset_kind)
            self._machines = [
                machine for asset in assets for machine in (asset, *asset.machines) if machine.aliases
            ]
            cluster = await self._inventory()
            assets = await self._completed(assets, cluster)
            self._require_pods()
        now = utcnow()  # after the last read, or a slow pass would count as two
        for asset in assets:
            verdict = rule.judge(asset, cluster)
            if asset.partial and isinstance(verdict, Remove):
                continue  # its pod went during this pass, so its tags are unread
            if item := self._describe(asset, verdict, survey, now):
                survey.items.append(item)
        empty = None if cluster.node_count else "The cluster has no Nodes"
        if rule.asset_kind == "TaskDefinition" and not len(self._pods):
            empty = empty or "The cluster has no pods"
        # A superseded revision is not compared with the cluster, so it is no sign of a faulty list.
        orphaned = sum(item.matched_since is not None and item.reason != SUPERSEDED for item in survey.items)
        survey.implausible = guard.implausible(orphaned, survey.accounted_for, empty)
        return survey

    async def _completed(self, assets: list[Asset], cluster: Inventory) -> list[Asset]:
        """With the tags and age of each candidate that was listed without them."""
        complete = [asset for asset in assets if not asset.partial]

        async def read(listed: Asset) -> None:
            wanted = isinstance(self._rule.judge(listed, cluster), Remove)
            if asset := await self._cloud.read(listed.kind, listed.id) if wanted else listed:
                complete.append(asset)

        await for_each([asset for asset in assets if asset.partial], read, at_once=AT_ONCE)
        return complete

    def _describe(self, asset: Asset, verdict: Verdict, survey: Survey, now: datetime) -> Item | None:
        if not isinstance(verdict, Remove | Unknown):
            survey.accounted_for += isinstance(verdict, Keep) and verdict.compared
            return None
        item = Item(asset.kind, "", asset.name, asset.id, UNKNOWN, "kept")
        if isinstance(verdict, Unknown):
            item.message = verdict.why
        elif spared := _why_spared(asset):
            item.reason, item.message = spared
        elif asset.created_at and now < (due := after(asset.created_at, self._rule.min_age)):
            item.reason, item.outcome, item.due_at = verdict.reason, "pending", due
            item.message = "It is younger than minAge."
        else:
            item.reason, item.outcome, item.message = verdict.reason, "wouldDelete", verdict.message
            item.matched_since, item.match_for = now, 0 if asset.created_at else self._rule.min_age
        return item

    async def remove(self, item: Item, actor: Actor) -> Result:
        async with gathering_evidence():
            asset = await self._cloud.read(self._rule.asset_kind, item.uid)
            if asset is None:
                return Result("alreadyGone", "A fresh read shows it gone, going, or no longer ours.")
            verdict = self._rule.judge(asset, await self._inventory())
            if isinstance(verdict, Keep | Unknown):
                return Result("kept", f"After a fresh read: {verdict.why}")
            if not isinstance(verdict, Remove) or (
                asset.created_at and utcnow() < after(asset.created_at, self._rule.min_age)
            ):
                return Result("pending", "It is younger than minAge.")
            if spared := _why_spared(asset):
                return Result("kept", spared[1], spared[0])
            for absence in verdict.absent:
                if await live.read_one(
                    self._client, kinds.kind_of(absence.resource), absence.namespace, absence.name
                ):
                    return Result(
                        "kept", f"A live read shows that the {absence.resource.kind} {absence.name} exists."
                    )
        self._client.check_fences()
        try:
            await self._cloud.remove(asset)
        except CloudError as error:
            return Result("failed", f"Could not remove it: {error}"[:400], sent=True)
        return Result("deleted", verdict.message, verdict.reason, sent=True)

    async def _inventory(self) -> Inventory:
        """From a live list that began after this call. Removals that ask together share one."""
        self._require_pods()
        asked_at = time.monotonic()
        async with self._listing:
            if self._nodes[0] < asked_at:
                self._nodes = time.monotonic(), (await live.read_all(self._client, kinds.NODES))[0]
        return Inventory(self._nodes[1], self._cloud.machine_id, self._machines, self._pods)

    def _require_pods(self) -> None:
        if self._rule.asset_kind == "TaskDefinition" and (why := self._pods.staleness):
            raise KubeError(why)


def _why_spared(asset: Asset) -> tuple[str, str] | None:
    if protected := next((each for each in (asset, *asset.machines) if KEEP_TAG in each.tags), None):
        return PROTECTED, f"The tag {KEEP_TAG} on {protected.name} protects it."
    if asset.managed_by:
        return (
            "Managed",
            f"Nothing in the cluster accounts for it, but {asset.managed_by} manages it, so it is only reported.",
        )
    return None
