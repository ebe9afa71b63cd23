"""Blocker reports on request, and the gauge that keeps watch in between."""

import asyncio
import math
from collections import Counter
from typing import Any, get_args

from app.cache import kinds, live
from app.cache.cache import require_fresh, staleness
from app.cache.store import Store
from app.common.clock import Clock
from app.common.metrics import Metrics, Samples
from app.common.problems import Unavailable
from app.drain.blockers.models import Finding
from app.drain.blockers.survey import Survey
from app.drain.cluster import Cluster
from app.drain.models import BlockerReason
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.resources import NAMESPACES

_PAGES_WITHIN = 60.0
_SHORTEST_PAUSE = 5.0
_SHARE_OF_TIME = 0.01  # that the gauge may cost


class BlockerReports:
    def __init__(self, cluster: Cluster, client: KubeClient, clock: Clock) -> None:
        self._cluster = cluster
        self._client = client
        self._clock = clock
        self._one_at_a_time = asyncio.Lock()
        self._latest: list[Finding] = []  # of the whole cluster
        self._latest_began = -math.inf
        self._counts: Counter[str] | None = None
        self._keeps_watch = False

    async def find(self, tenant: str | None = None, *, later_page: bool = False) -> list[Finding]:
        """A first page is never older than its request. Callers who wait together share one survey."""
        oldest = self._clock.monotonic() - (_PAGES_WITHIN if later_page else 0)
        await require_fresh(*self._stores())
        async with self._one_at_a_time:
            began = self._clock.monotonic()
            if self._latest_began > oldest:
                return [each for each in self._latest if tenant in (None, each.tenant)]
            findings = await Survey(self._cluster, self._client, self._clock.now()).run(tenant)
            if why := staleness(*self._stores()):
                raise Unavailable(f"Cannot answer now, because {why}.")
            if tenant is None:
                self._latest, self._latest_began = findings, began
                self._counts = Counter(each.reason for each in findings)
            return findings

    async def groups(self, label: str, tenant: str | None) -> dict[str, str | None]:
        """The label's value for each namespace. It is read live, so that no watch is needed for it."""
        query = {"labelSelector": label} | ({"fieldSelector": f"metadata.name={tenant}"} if tenant else {})
        namespaces, _ = await live.read_all(self._client, kinds.kind_of(NAMESPACES), query=query)
        return {each.name: each.labels.get(label) for each in namespaces}

    def expose(self, metrics: Metrics) -> None:
        help_text = "Workloads that would block a drain, however long it waited."
        metrics.computed("undrainable_workloads", help_text, ["reason"], self._samples)

    async def keep_watch(self) -> None:
        """The leader's duty."""
        self._keeps_watch, self._counts = True, None
        try:
            while True:
                for store in self._stores():
                    await store.until(lambda: store.fresh)  # noqa: B023
                began = self._clock.monotonic()
                try:
                    await self.find()
                except (Unavailable, KubeError):
                    self._counts = None
                taken = self._clock.monotonic() - began
                await self._clock.sleep(min(max(_SHORTEST_PAUSE, taken / _SHARE_OF_TIME), 600))
        finally:
            self._keeps_watch = False

    def _samples(self) -> Samples:
        """None at all while the count is not known: a zero would say that all is well."""
        if not self._keeps_watch or self._counts is None or staleness(*self._stores()):
            return []
        return [([reason], self._counts[reason]) for reason in get_args(BlockerReason)]

    def _stores(self) -> list[Store[Any]]:
        cluster = self._cluster
        volumes: list[Store[Any]] = (
            [] if cluster.volumes.store is None else [cluster.claims, cluster.volumes.store]
        )
        return [
            cluster.nodes,
            cluster.pods,
            cluster.budgets,
            cluster.daemon_sets,
            *cluster.workload_stores,
            *volumes,
        ]
