"""Holding a surge while Kubernetes lags, because a controller that is behind can remove a pod that is needed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from app.cache import kinds, live
from app.cache.records.pods import Pod
from app.cache.records.workloads import Workload
from app.common.times import after
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_serving
from app.drain.models import Blocker, Drain, Surge
from app.drain.retries import REFUSED_FOR, NotYet
from app.kube.client import KubeClient
from app.kube.errors import ObjectMissing, Rejected
from app.kube.managed_fields import read_object
from app.kube.resources import DEPLOYMENTS
from app.operations.run import Run

_WARN_AFTER = 5.0
# After an outage, a controller may back off for a minute before it watches again, and for another before it lists.
_PATIENCE = 300.0
_LONGEST_GAP = 10.0  # between two looks; any more is taken for an outage
_CONFIRM_EVERY = 0.5  # at most, since any change in the namespace starts a pass


@dataclass
class _Wait:
    seconds: float = 0.0
    forbidden_at: float | None = None  # the seconds at which an unbroken series of 403s began
    looked_at: float | None = None

    def count(self, now: float, *, forbidden: bool) -> None:
        gap = min(max(now - (self.looked_at or now), 0), _LONGEST_GAP)
        self.seconds, self.looked_at = self.seconds + gap, now
        if not forbidden:
            self.forbidden_at = None
        elif self.forbidden_at is None:
            self.forbidden_at = self.seconds


class ControllerLag:
    def __init__(self, client: KubeClient, run: Run[Drain]) -> None:
        self._client = client
        self._run = run
        self._waits = defaultdict[tuple[str, int], _Wait](_Wait)

    async def may_shrink(self, surge: Surge) -> bool:
        """While an evicted pod has no replacement, raise `NotYet` for five minutes, and then return False.

        A controller that has missed the eviction would shrink by removing the new pod.
        """
        is_lacking = await self._lacks_pods(surge)
        wait = self._waits[surge.uid, surge.generation]
        wait.count(self._run.now().timestamp(), forbidden=is_lacking is None)
        # An API server that has just started forbids everything. But whoever may never look must be able to shrink.
        if wait.forbidden_at is not None and wait.seconds - wait.forbidden_at < REFUSED_FOR:
            raise NotYet
        if not is_lacking:
            return True
        if wait.seconds >= _PATIENCE:
            return False
        if wait.seconds >= _WARN_AFTER:
            self._run.warn(
                f"Kubernetes is slow to create the pods of Deployment {surge.namespace}/{surge.name}. "
                "Its surge waits for up to five minutes, so that no Ready pod is removed by mistake."
            )
        raise NotYet

    async def _lacks_pods(self, surge: Surge) -> bool | None:
        """None if the lists are forbidden."""
        try:
            deployment = await _read_deployment(self._client, surge)
        except ObjectMissing:
            return False
        if deployment["spec"]["replicas"] != surge.surged_to:
            return False
        try:
            replica_sets, pods = await _read_owned(self._client, surge, deployment)
        except Rejected as error:
            if error.status != 403:
                raise
            return None
        # With none Ready there is none to lose, and in a namespace that is being deleted none will come.
        if not any(map(is_serving, pods)):
            return False
        active = Counter(pod.controller.uid for pod in pods if pod.controller and is_active(pod))
        # One by one, because in a rollout a new pod of one ReplicaSet would hide the gap in another.
        return any(
            active[each.uid] < each.replicas and not (each.creation_failure or each.terminating)
            for each in replica_sets
        )


class Settling:
    """A controller that lags goes through the earlier counts first, and removes a pod for a lower one."""

    def __init__(self, client: KubeClient, cluster: Cluster, run: Run[Drain]) -> None:
        self._client = client
        self._cluster = cluster
        self._run = run
        # Both give a Deployment's generation, by its UID.
        self.to_confirm: dict[str, int] = {}
        self.settled: dict[str, int] = {}
        self._again_at: dict[str, datetime] = {}

    def blocker(self, pod: Pod, deployment: Workload, now: datetime) -> Blocker | None:
        """This also notes what is worth confirming."""
        if self.settled.get(deployment.uid) == deployment.generation:
            return None
        replica_sets = self._cluster.replica_sets.indexed("owner", deployment.uid)
        is_due = now >= self._again_at.get(deployment.uid, now)
        if is_due and deployment.observed and all(each.observed for each in replica_sets):
            self.to_confirm[deployment.uid] = deployment.generation
        name = self._cluster.workload_name(pod)
        message = (
            f"Kubernetes may not have caught up with the count of {name}, and could still remove one of its pods. "
            "This pod goes once it has."
        )
        return explain.blocked(pod, "ReplacementNotReady", message, [name], helps=True)

    async def confirm(self, surge: Surge) -> None:
        generation = self.to_confirm.pop(surge.uid)
        if await self._has_settled(surge, generation):
            self.settled[surge.uid] = generation
        else:
            self._again_at[surge.uid] = after(self._run.now(), _CONFIRM_EVERY)

    async def _has_settled(self, surge: Surge, generation: int) -> bool:
        """The controllers have seen this generation, and the pods that serve in the cache still do."""
        counted_on = {pod.uid for pod in self._cluster.pods_of_deployment(surge.uid) if is_serving(pod)}
        try:
            deployment = await _read_deployment(self._client, surge)
        except ObjectMissing:
            return True
        observed = deployment["status"].get("observedGeneration")
        if not generation == deployment["metadata"]["generation"] == observed:
            return False
        replica_sets, pods = await _read_owned(self._client, surge, deployment)
        serving = {pod.uid for pod in pods if is_serving(pod)}
        return all(each.observed for each in replica_sets) and counted_on <= serving


async def _read_deployment(client: KubeClient, surge: Surge) -> dict[str, Any]:
    return await read_object(client, DEPLOYMENTS.path(surge.namespace, surge.name))


async def _read_owned(
    client: KubeClient, surge: Surge, deployment: dict[str, Any]
) -> tuple[list[Workload], list[Pod]]:
    """Its ReplicaSets and then their pods. They are read live, since an outage may leave the cache behind as well."""
    labels = deployment["spec"]["selector"].get("matchLabels", {})
    query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    replica_sets, _ = await live.read_all(client, kinds.REPLICA_SETS, surge.namespace, query)
    pods, _ = await live.read_all(client, kinds.PODS, surge.namespace, query)
    own = {each.uid: each for each in replica_sets if each.controller and each.controller.uid == surge.uid}
    return list(own.values()), [pod for pod in pods if pod.controller and pod.controller.uid in own]
