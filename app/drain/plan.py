"""What a drain would do, from the cache, with nothing changed."""

from collections.abc import Container
from datetime import datetime

from app.cache.records.nodes import Node
from app.drain.cluster import Cluster
from app.drain.forecast.simulation import Forecast
from app.drain.models import DrainRequest, Plan, PlannedPod
from app.drain.node.classify import classify


def make_plan(
    request: DrainRequest,
    nodes: list[Node],
    cluster: Cluster,
    missing_daemon_sets: Container[tuple[str, str]],
    now: datetime,
) -> Plan:
    plan, leaving = Plan(verdict="ready", pods=[], blockers=[], warnings=[]), []
    for node in nodes:
        for pod in cluster.pods_on(node.name):
            decision = classify(pod, request, missing_daemon_sets, now)
            plan.pods.append(
                PlannedPod(
                    node=node.name, pod=pod.full_name, action=decision.action, reasons=list(decision.reasons)
                )
            )
            plan.blockers += decision.blockers(pod)
            plan.warnings += decision.warnings
            if decision.action == "evict":
                leaving.append(pod)
    forecast = Forecast(request, leaving, cluster, {node.name for node in nodes}, now)
    foreseen = sorted(forecast.blockers.values(), key=lambda blocker: blocker.waiting_helps)
    if plan.blockers:
        plan.verdict = "refused"
    elif foreseen:
        plan.verdict = "paced" if foreseen[0].waiting_helps else "blocked"
    plan.blockers += foreseen
    plan.warnings += forecast.warnings
    return plan
