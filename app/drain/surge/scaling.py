"""The writes of a surge. Each reads first and writes by compare-and-swap, so each can be repeated."""

from collections.abc import Awaitable, Callable

from app.cache import kinds, live
from app.cache.records.base import Managed, Wire
from app.cache.records.pods import Pod
from app.cache.store import CATCH_UP
from app.common.tasks import uninterrupted
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_serving
from app.drain.models import Surge
from app.events.event import Actor
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import AUTOSCALERS, DEPLOYMENTS
from app.kube.transport import FIELD_MANAGER

_AUTOSCALER_MANAGER = "kube-controller-manager"
_CONTROLLER_PATIENCE = 5.0


class _Spec(Wire, frozen=True):
    replicas: int = 1


class _Deployment(Wire, frozen=True):
    metadata: Managed
    spec: _Spec


class Scaler:
    def __init__(self, client: KubeClient, cluster: Cluster, actor: Actor) -> None:
        self._client = client
        self._cluster = cluster
        self._actor = actor

    async def raise_count(self, surge: Surge) -> None:
        # The autoscaler's minimum first, or it would undo the count. It acts only every 15 s, so we do not wait.
        await _repeating(lambda: self._bound(surge, up=True))
        await _repeating(lambda: self._scale(surge, up=True))

    async def restore(self, surge: Surge) -> None:
        await self._until_evictions_are_replaced(surge)
        await _repeating(lambda: self._bound(surge, up=False))
        await _repeating(lambda: self._scale(surge, up=False))
        await self._until_shrunk(surge)

    async def _scale(self, surge: Surge, *, up: bool) -> None:
        path = DEPLOYMENTS.path(surge.namespace, surge.name)
        deployment = decode(await self._client.get(path), _Deployment)
        meta = deployment.metadata
        before, after = (surge.replicas, surge.surged_to) if up else (surge.surged_to, surge.replicas)
        if meta.uid != surge.uid or deployment.spec.replicas != before:
            return
        ours = {FIELD_MANAGER, _AUTOSCALER_MANAGER} if surge.autoscaler else {FIELD_MANAGER}
        setters = meta.managers_of("spec", "replicas")
        if not up and setters and not setters & ours:
            return  # someone else chose the same number, and theirs stands
        patch = {"metadata": {"resourceVersion": meta.resource_version}, "spec": {"replicas": after}}

        async def write() -> None:
            await self._client.patch(f"{path}/scale", patch)
            self._audit(surge, DEPLOYMENTS.kind, surge.name, surge.uid, up, replicas=after)

        await uninterrupted(write())
        # The next surge takes its starting point from the cache, and must not mistake ours for the owner's.
        deployments = self._cluster.deployments
        await deployments.until(
            lambda: (
                (held := deployments.get(surge.namespace, surge.name)) is None
                or held.generation > meta.generation
            ),
            CATCH_UP,
        )

    async def _bound(self, surge: Surge, *, up: bool) -> None:
        if (saved := surge.autoscaler) is None:
            return
        autoscaler = await live.read_one(self._client, kinds.AUTOSCALERS, surge.namespace, saved.name)
        if autoscaler is None or autoscaler.uid != saved.uid:
            return
        spec = {}
        for key, now, own in (
            ("minReplicas", autoscaler.minimum, saved.min_replicas),
            ("maxReplicas", autoscaler.maximum, saved.max_replicas),
        ):
            before, after = (own, surge.surged_to) if up else (surge.surged_to, own)
            if own < surge.surged_to and now == before:
                spec[key] = after
        if spec.get("maxReplicas", autoscaler.maximum) < spec.get("minReplicas", autoscaler.minimum):
            return  # someone has moved the other bound, and theirs stands
        if not spec:
            return
        patch = {"metadata": {"resourceVersion": autoscaler.resource_version}, "spec": spec}

        async def write() -> bytes:
            body = await self._client.patch(AUTOSCALERS.path(surge.namespace, saved.name), patch)
            self._audit(surge, AUTOSCALERS.kind, saved.name, saved.uid, up, **spec)
            return body

        written = live.record_from(kinds.AUTOSCALERS, await uninterrupted(write()))
        await self._cluster.autoscalers.until_seen(written)

    async def _until_evictions_are_replaced(self, surge: Surge) -> None:
        """A ReplicaSet controller that has not yet seen an eviction would shrink by removing the new pod."""
        deployment = self._cluster.deployments.get(surge.namespace, surge.name)
        if deployment is None or deployment.replicas != surge.surged_to:
            return
        owners = {replica_set.uid for replica_set in self._cluster.replica_sets.indexed("owner", surge.uid)}
        selector = ",".join(f"{key}={value}" for key, value in deployment.template_labels.items())
        listed, _ = await live.read_all(
            self._client, kinds.PODS, surge.namespace, {"labelSelector": selector}
        )
        known = {
            pod.uid for pod in listed if is_active(pod) and pod.controller and pod.controller.uid in owners
        }
        newest = max((pod.revision for pod in listed), default=0)

        def is_whole() -> bool:
            # The cache may still show a pod that the list no longer has.
            newer = {pod.uid for pod in self._active_pods(surge) if pod.revision > newest}
            return len(known | newer) >= surge.surged_to

        await self._cluster.pods.until(is_whole, _CONTROLLER_PATIENCE)

    async def _until_shrunk(self, surge: Surge) -> None:
        """Until the extra pod is going and the budgets know it, the next eviction would count on that pod."""
        cluster = self._cluster

        def has_shrunk() -> bool:
            deployment = cluster.deployments.get(surge.namespace, surge.name)
            return deployment is None or len(self._active_pods(surge)) <= deployment.replicas

        def budgets_know() -> bool:
            covering = {
                budget.uid: budget for pod in self._active_pods(surge) for budget in cluster.budgets_of(pod)
            }
            serving = (
                [pod for pod in cluster.pods.in_namespace(surge.namespace) if is_serving(pod)]
                if covering
                else []
            )
            return all(budget.healthy <= sum(map(budget.covers, serving)) for budget in covering.values())

        await cluster.pods.until(has_shrunk, _CONTROLLER_PATIENCE)
        await cluster.budgets.until(budgets_know, _CONTROLLER_PATIENCE)

    def _active_pods(self, surge: Surge) -> list[Pod]:
        return [pod for pod in self._cluster.pods_of_deployment(surge.uid) if is_active(pod)]

    def _audit(self, surge: Surge, kind: str, name: str, uid: str, up: bool, **counts: int) -> None:
        reason = f"surge for {surge.node}" if up else "the surge is over"
        self._actor.report(
            "scale",
            kind=kind,
            namespace=surge.namespace,
            name=name,
            uid=uid,
            reason=reason,
            outcome="scaled",
            **counts,
        )


async def _repeating(step: Callable[[], Awaitable[None]]) -> None:
    for conflicts_left in reversed(range(10)):
        try:
            return await step()
        except ObjectMissing:
            return None
        except Conflict:  # controllers write these objects' status all the time
            if not conflicts_left:
                raise
    return None
