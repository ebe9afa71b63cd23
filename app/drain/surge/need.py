"""Whether a pod can leave only after its Deployment has grown, by how much, and what forbids that."""

from collections.abc import Container
from typing import NamedTuple

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.cache.records.workloads import Workload
from app.drain import budgets
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_serving
from app.drain.models import DrainRequest

MOST_EXTRA = 10
_SINGLE_WRITER = {"ReadWriteOnce", "ReadWriteOncePod"}


class SurgeNeed(NamedTuple):
    deployment: Workload
    extra: int
    last_ready: bool  # the pod must wait for a Ready one elsewhere, because no budget makes it
    obstacle: str | None

    @property
    def refusal(self) -> str:
        return f"Deployment {self.deployment.full_name} is not surged, because {self.obstacle}."


def would_lose_all(pod: Pod, request: DrainRequest, cluster: Cluster, draining: Container[str]) -> bool:
    """Whether the pod's workload has no Ready pod that stays, and nothing paces its evictions."""
    if not is_serving(pod) or pod.controller is None:
        return False
    if not request.disable_eviction and any(budget.desired_healthy for budget in cluster.budgets_of(pod)):
        return False
    serving = [each for each in cluster.replicas(pod) if is_serving(each)]
    if request.wait_for_replacements and len(serving) > 1:
        return False
    return all(_is_leaving(each, cluster, draining) for each in serving)


def _is_leaving(pod: Pod, cluster: Cluster, draining: Container[str]) -> bool:
    node = cluster.nodes.get("", pod.node)
    return pod.node in draining or node is None or node.cordoned  # someone else may be draining that one


def surge_need(
    pod: Pod, request: DrainRequest, cluster: Cluster, draining: Container[str]
) -> SurgeNeed | None:
    deployment = cluster.deployment_of(pod) if request.surge and is_active(pod) else None
    if deployment is None or deployment.terminating or deployment.replicas == 0:
        return None
    covering = [] if request.disable_eviction else cluster.budgets_of(pod)
    if len(covering) > 1:
        return None
    if covering and _never_opens(pod, covering[0]):
        extra = extra_to_open(covering[0])
        futile = None if extra else f"more replicas would not open the budget {covering[0].name}"
        return SurgeNeed(deployment, extra, False, futile or _obstacle(pod, deployment, cluster))
    if would_lose_all(pod, request, cluster, draining):
        return SurgeNeed(deployment, 1, True, _obstacle(pod, deployment, cluster))
    return None


def surge_rival(deployment: Workload, cluster: Cluster) -> str | None:
    """Name a controller that may put the count or the autoscaler's bounds back, as KEDA does."""
    scaled = ("HorizontalPodAutoscaler", cluster.autoscaler_of(deployment)), ("Deployment", deployment)
    for kind, record in scaled:
        if record and (owner := record.controller):
            return f"{kind} {record.name} is controlled by {owner.kind} {owner.name}"
    return None


def _never_opens(pod: Pod, budget: Budget) -> bool:
    return (
        budget.observed and budget.desired_healthy >= budget.expected > 0 and not budgets.is_free(pod, budget)
    )


def extra_to_open(budget: Budget) -> int:
    """The fewest more replicas with which the budget allows a disruption, or 0 if no few do."""
    sizes = range(budget.expected + 1, budget.expected + MOST_EXTRA + 1)
    return next((size - budget.expected for size in sizes if budgets.desired_healthy(budget, size) < size), 0)


def _obstacle(pod: Pod, deployment: Workload, cluster: Cluster) -> str | None:
    if deployment.strategy == "Recreate":
        return "its strategy is Recreate, which says that two of its pods must not run at once"
    for name in pod.claims:
        claim = cluster.claims.get(pod.namespace, name)
        if claim is None:
            return f"its claim {name} cannot be found, so it may be ReadWriteOnce"
        is_own = any(owner.uid == pod.uid for owner in claim.owners)  # ephemeral: each pod gets one
        if not is_own and (modes := _SINGLE_WRITER.intersection(claim.access_modes)):
            return f"its claim {name} is {min(modes)}, so a second pod could not use it"
    return None
