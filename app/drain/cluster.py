"""The cached kinds that drains look at, and the lookups across them."""

import time
from collections.abc import Container, Iterable

from app.cache import kinds, live
from app.cache.cache import Cache
from app.cache.records.base import Owner
from app.cache.records.budgets import Budget
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.cache.records.storage import Volume
from app.cache.records.workloads import Autoscaler, Workload
from app.cache.store import Store
from app.common.times import utcnow
from app.drain import budgets
from app.drain.scheduler import NodeUsage, OpenNodes, SchedulerModel
from app.kube.client import KubeClient
from app.kube.errors import Rejected
from app.kube.selectors import parse_selector

_READ_HOLDS_FOR = 30.0
_FEW_BUDGETS = 2  # trying each is quicker than the index


class Cluster:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.nodes = cache.watch(kinds.NODES)
        self.pods = cache.watch(kinds.PODS)
        self.budgets = cache.watch(kinds.BUDGETS)
        self.daemon_sets = cache.watch(kinds.DAEMON_SETS)
        self.deployments = cache.watch(kinds.DEPLOYMENTS)
        self.replica_sets = cache.watch(kinds.REPLICA_SETS)
        self.stateful_sets = cache.watch(kinds.STATEFUL_SETS)
        self.autoscalers = cache.watch(kinds.AUTOSCALERS)
        self.claims = cache.watch(kinds.CLAIMS)
        self.volumes = cache.watch_if_allowed(kinds.VOLUMES)
        self.ownership_refusal: str | None = None  # why a surge last failed to give a Deployment's count back
        self.workload_stores = (self.deployments, self.replica_sets, self.stateful_sets)
        self.surge_stores = (*self.workload_stores, self.budgets, self.autoscalers, self.claims)
        self.usage = NodeUsage()
        self.pods.follow(self.usage.on_pod_change)

    def pods_on(self, node: str) -> list[Pod]:
        return sorted(self.pods.indexed("node", node), key=lambda pod: (pod.namespace, pod.name))

    def scheduler_model(
        self, draining: Container[str], open_nodes: OpenNodes | None = None
    ) -> SchedulerModel:
        return SchedulerModel(self.nodes, self.usage, draining, self.pinned_volumes, open_nodes)

    def volume_names(self, pod: Pod) -> list[str]:
        """The volumes that its replacement will use too. An ephemeral one goes with its pod."""
        claims = filter(None, (self.claims.get(pod.namespace, name) for name in pod.claims))
        return [c.volume for c in claims if c.volume and all(owner.uid != pod.uid for owner in c.owners)]

    @property
    def knows_volumes(self) -> bool:
        return self.claims.fresh and self.volumes.store is not None and self.volumes.store.fresh

    def pinned_volumes(self, pod: Pod) -> list[Volume]:
        """Those of them that only some nodes can mount, as far as is known."""
        if not pod.claims or self.volumes.store is None or not self.knows_volumes:
            return []
        volumes = (self.volumes.store.get("", name) for name in self.volume_names(pod))
        return [volume for volume in volumes if volume and volume.node_terms]

    def scheduler_refusal(self, pod: Pod) -> str:
        """Why the scheduler finds no node for a pending pod."""
        return pod.unschedulable if pod.unschedulable and self._is_settled(pod) else ""

    def creation_failure(self, pod: Pod) -> str:
        """Why the pod's controller cannot create another."""
        controller = self.controller_of(pod)
        failure = controller.creation_failure if controller else ""
        return failure if failure and self._is_settled(pod) else ""

    def _is_settled(self, pod: Pod) -> bool:
        """A replica that is stopping still takes up quota and repels others, but soon will not."""
        now = utcnow()
        return not any(each.deleted_at and each.deleted_at > now for each in self.replicas(pod))

    def budgets_of(self, pod: Pod) -> list[Budget]:
        candidates = self.budgets.in_namespace(pod.namespace)
        if len(candidates) > _FEW_BUDGETS:
            labels = (None, *pod.labels.items())
            candidates = [
                b for label in labels for b in self.budgets.indexed("label", (pod.namespace, label))
            ]
        return budgets.covering(pod, candidates)

    def controller_of(self, pod: Pod) -> Workload | None:
        """Its ReplicaSet or StatefulSet."""
        owner = pod.controller
        store = self.stateful_sets if owner and owner.kind == "StatefulSet" else self.replica_sets
        return _owner_in(store, pod.namespace, owner)

    def deployment_of(self, pod: Pod) -> Workload | None:
        controller = self.controller_of(pod)
        return controller and _owner_in(self.deployments, pod.namespace, controller.controller)

    def uncached_owner(self, pod: Pod) -> Owner | None:
        """The ReplicaSet or Deployment above it that the cache lacks, because it is gone or the watch is behind."""
        controller = self.controller_of(pod)
        owner, kind = (controller.controller, "Deployment") if controller else (pod.controller, "ReplicaSet")
        is_named = owner and (owner.api_version, owner.kind) == ("apps/v1", kind)
        return owner if is_named and self.deployment_of(pod) is None else None

    def autoscaler_of(self, deployment: Workload) -> Autoscaler | None:
        target = (deployment.namespace, "Deployment", deployment.name)
        return next(iter(self.autoscalers.indexed("target", target)), None)

    def siblings(self, pod: Pod) -> list[Pod]:
        """The pods of its controller, itself included."""
        return list(self.pods.indexed("owner", pod.controller.uid)) if pod.controller else [pod]

    def replicas(self, pod: Pod) -> list[Pod]:
        """The same, but over every ReplicaSet if it has a Deployment."""
        if (deployment := self.deployment_of(pod)) is None:
            return self.siblings(pod)
        return self.pods_of_deployment(deployment.uid)

    def pods_of_deployment(self, uid: str) -> list[Pod]:
        replica_sets = self.replica_sets.indexed("owner", uid)
        return [each for replica_set in replica_sets for each in self.pods.indexed("owner", replica_set.uid)]

    def workload_name(self, pod: Pod) -> str:
        if deployment := self.deployment_of(pod):
            return f"Deployment {deployment.full_name}"
        owner = pod.controller
        return f"{owner.kind} {pod.namespace}/{owner.name}" if owner else f"Pod {pod.full_name}"

    async def missing_daemon_sets(
        self, pods: Iterable[Pod], client: KubeClient, reads: dict[tuple[str, str], tuple[float, bool]]
    ) -> set[tuple[str, str]]:
        """With `force` their pods are evicted, so only a live read may call one missing.

        `reads` remembers those reads for a while, so that a caller's many passes do not poll.
        """
        keys = set(filter(None, map(daemon_set_of, pods)))
        doubtful = [key for key in keys if not (self.daemon_sets.fresh and self.daemon_sets.get(*key))]
        for key in doubtful:
            if key not in reads or time.monotonic() - reads[key][0] > _READ_HOLDS_FOR:
                reads[key] = time.monotonic(), await live.read_one(client, kinds.DAEMON_SETS, *key) is None
        return {key for key in doubtful if reads[key][1]}


async def read_selected(client: KubeClient, selector: str | None) -> list[Node]:
    """Live, because an operation's nodes are fixed at its start, and the cache may lack a label that was just set."""
    try:
        nodes, _ = await live.read_all(client, kinds.NODES, query={"labelSelector": selector or ""})
    except Rejected as error:
        if error.status != 400:
            raise
        # Our parser takes some odd blanks that the API server's does not.
        nodes, _ = await live.read_all(client, kinds.NODES)
    return selected(nodes, selector)


def selected(nodes: Iterable[Node], selector: str | None) -> list[Node]:
    matches = parse_selector(selector).matches
    return sorted((node for node in nodes if matches(node.labels)), key=lambda node: node.name)


def daemon_set_of(pod: Pod) -> tuple[str, str] | None:
    """The namespace and name of the DaemonSet that runs this pod."""
    owner = pod.controller
    if owner and (owner.api_version, owner.kind) == ("apps/v1", "DaemonSet") and not pod.finished:
        return pod.namespace, owner.name
    return None


def _owner_in(store: Store[Workload], namespace: str, owner: Owner | None) -> Workload | None:
    found = store.get(namespace, owner.name) if owner else None
    return found if found and owner and found.uid == owner.uid else None
