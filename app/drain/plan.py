"""What a drain would do, from the cache, with nothing changed."""

from collections.abc import Container
from datetime import datetime

from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.cluster import Cluster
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
    forecast = Forecast(request, readable, cluster, leaving, now)
    foreseen = [blocker for pods in leaving.values() for blocker in _on_one_node(pods, forecast, cluster)]
    foreseen.sort(key=lambda blocker: blocker.waiting_helps)
    if plan.blockers:
        plan.verdict = "refused"
    elif foreseen:
        plan.verdict = "paced" if foreseen[0].waiting_helps else "blocked"
    plan.blockers += foreseen
    plan.warnings += forecast.warnings
    return plan


def _on_one_node(leaving: list[Pod], forecast: Forecast, cluster: Cluster) -> list[Blocker]:
    blockers = [explain.unreadable(pod) for pod in leaving if pod.unreadable]
    for pod in leaving:
        if blocker := forecast.blockers.get(pod.uid):
            blockers.append(allow_for_operator(blocker, pod, cluster))
    first = [pod for pod in leaving if not is_critical(pod)]
    ahead = {pod.full_name for pod in first}
    later = {pod.full_name for pod in leaving if is_critical(pod) and not pod.terminating}
    if any(not each.waiting_helps and each.pod in ahead for each in blockers):
        # Their turn never comes, so a wait of their own would be a false promise.
        blockers = [each for each in blockers if each.pod not in later or not each.waiting_helps]
    return blockers + explain.behind(first, leaving, blockers)
