"""Operators, which no forecast can model: many open a budget only in answer to a cordon or an eviction."""

from app.cache.records.pods import Pod
from app.common.durations import format_duration
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.models import Blocker

OPERATOR_ACTS_WITHIN = 600.0
_BUILT_IN_GROUPS = ("", "apps", "batch")


def operator_of(pod: Pod, cluster: Cluster) -> str | None:
    """Name the custom resource that owns the pod, its workload or its budget."""
    for record in (pod, cluster.controller_of(pod), cluster.deployment_of(pod), *cluster.budgets_of(pod)):
        for owner in record.owners if record else ():
            if owner.api_version.rpartition("/")[0] not in _BUILT_IN_GROUPS:
                return f"{owner.kind} {pod.namespace}/{owner.name}"
    return None


def allow_for_operator(blocker: Blocker, pod: Pod, cluster: Cluster, waited: float = 0) -> Blocker:
    """Name the operator in a budget's blocker, and for a while expect it to lift even a dead end."""
    of_budget = any(explain.budget_name(budget) in blocker.objects for budget in cluster.budgets_of(pod))
    if not of_budget or (operator := operator_of(pod, cluster)) is None:
        return blocker
    in_time = waited < OPERATOR_ACTS_WITHIN
    if blocker.waiting_helps or in_time:
        outlook = "may move this pod, or open its budget, in answer to the cordon or the eviction"
    else:
        outlook = f"has not let this pod go in {format_duration(OPERATOR_ACTS_WITHIN)}, so look at its status"
    return explain.blocked(
        pod,
        blocker.reason,
        f"The operator of {operator} {outlook}. {blocker.message}",
        [*blocker.objects[:9], operator],
        helps=blocker.waiting_helps or in_time,
    )
