"""What a drain would do, from the cache, with nothing changed."""

from collections.abc import Container
from datetime import datetime

from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.forecast.deadline import Deadline
from app.drain.forecast.operators import allow_for_operator
from app.drain.forecast.simulation import Forecast
from app.drain.models import Blocker, DrainRequest, Plan, PlannedPod
from app.drain.node.classify import UNREADABLE, classify, is_critical, left_out, left_out_warning


def make_plan(
    request: DrainRequest,
    nodes: list[Node],
    cluster: Cluster,
    missing_daemon_sets: Container[tuple[str, str]],
    now: datetime,
) -> Plan:
    plan = Plan(verdict="ready", pods=[], blockers=[], warnings=[])
    leaving: dict[str, list[Pod]] = {node.name: [] for node in nodes}
    for node in nodes:
        pods = cluster.pods_on(node.name)
        for pod in pods:
            decision = classify(pod, request, missing_daemon_sets, now)
            plan.pods.append(
                PlannedPod(
                    node=node.name, pod=pod.full_name, action=decision.action, reasons=list(decision.reasons)
                )
            )
            plan.blockers += decision.blockers(pod)
            plan.warnings += decision.warnings
            if decision.action == "evict" or decision.reasons == UNREADABLE:
                leaving[node.name].append(pod)
        if staying := left_out(pods, request):
            plan.warnings.append(left_out_warning(node.name, staying))
    readable = [pod for pods in leaving.values() for pod in pods if not pod.unreadable]
    if blind_spot := cluster.cache.blind_spot:
        plan.warnings.append(blind_spot)
        readable = []
    forecast = Forecast(request, readable, cluster, leaving, now)
    deadline = Deadline.of(request, now)
    foreseen = [each for pods in leaving.values() for each in _on_one_node(pods, forecast, cluster, deadline)]
    foreseen.sort(key=lambda blocker: blocker.waiting_helps)
    if plan.blockers:
        plan.verdict = "refused"
    elif foreseen:
        plan.verdict = "paced" if foreseen[0].waiting_helps else "blocked"
    plan.blockers += foreseen
    plan.warnings += forecast.warnings
    for pod in readable:
        if deadline and (why := _why_deleted(pod, forecast, deadline)):
            plan.deleted_at_deadline.append(pod.full_name)
            plan.warnings.append(f"{pod.full_name} would be deleted to meet the deadline, {why}.")
    return plan


def _why_deleted(pod: Pod, forecast: Forecast, deadline: Deadline) -> str | None:
    """A pod that only waits its turn is expected to have it in time, if there is any time."""
    due, blocker, wait = deadline.due(pod), forecast.blockers.get(pod.uid), forecast.waits.get(pod.uid)
    if due and pod.terminating:
        return "unless it stops before its grace period ends"
    if due is None or blocker is None or blocker.reason == "NodeUnreachable":
        return None
    if not blocker.waiting_helps:  # an operator may move the pod, but nothing promises that
        return f"because of {blocker.reason}"
    if wait and (wait.until is None or wait.until > due):
        return f"in spite of {blocker.reason}" + (", unless it finishes first" if pod.can_finish else "")
    return f"with no time to wait for {blocker.reason}" if due <= deadline.began else None


def _on_one_node(
    leaving: list[Pod], forecast: Forecast, cluster: Cluster, deadline: Deadline | None
) -> list[Blocker]:
    blockers = [explain.unreadable(pod) for pod in leaving if pod.unreadable]
    for pod in leaving:
        if blocker := forecast.blockers.get(pod.uid):
            blocker = allow_for_operator(blocker, pod, cluster)
            blockers.append(deadline.allow_for(blocker, pod) if deadline else blocker)
    first = [pod for pod in leaving if not is_critical(pod)]
    ahead = {pod.full_name for pod in first}
    later = {pod.full_name for pod in leaving if is_critical(pod) and not pod.terminating}
    if any(not each.waiting_helps and each.pod in ahead for each in blockers):
        # Their turn never comes, so a wait of their own would be a false promise.
        blockers = [each for each in blockers if each.pod not in later or not each.waiting_helps]
    return blockers + explain.behind(first, leaving, blockers)
