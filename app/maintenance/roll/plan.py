"""What a maintenance would do, from the cache, with nothing changed."""

import asyncio
from typing import get_args

from app.cache.cache import require_fresh
from app.cache.records.nodes import Node
from app.drain.models import MAX_BLOCKERS, Blocker, listed
from app.maintenance.models import (
    Maintenance,
    MaintenanceNode,
    MaintenancePlan,
    MaintenanceRequest,
    PlannedNode,
)
from app.maintenance.roll.fleet import Fleet
from app.maintenance.roll.limits import is_control_plane, why_unavailable
from app.maintenance.roll.node import why_not_back
from app.maintenance.roll.order import Candidate, Verdict, in_order
from app.operations.models import MAX_WARNINGS


async def plan_roll(request: MaintenanceRequest, nodes: list[Node], fleet: Fleet) -> MaintenancePlan:
    """Each node is judged alone, since the others are back or not yet out when its turn comes."""
    cluster = fleet.cluster
    await require_fresh(cluster.nodes, cluster.pods, fleet.drains.store.documents)
    if not cluster.cache.blind_spot:  # each node's forecast warns of it
        await require_fresh(
            *(cluster.surge_stores if request.drain.surge else (cluster.budgets, *cluster.workload_stores))
        )
    candidates: list[Candidate] = []
    blockers: dict[str, list[Blocker]] = {}
    of_drains: dict[str, None] = {}
    unfit: list[str] = []
    for node in nodes:
        forecast = await fleet.forecast(request, node)
        candidates.append(fleet.candidate(request, node)._replace(verdict=forecast.verdict))
        blockers[node.name] = forecast.blockers[:MAX_BLOCKERS]
        staying = {pod.pod for pod in forecast.pods if "DaemonSet" in pod.reasons}  # true of every node
        of_drains |= dict.fromkeys(each for each in forecast.warnings if each.split()[0] not in staying)
        if request.action != "none" and (why := why_not_back(node, cluster.pods_on(node.name))):
            unfit.append(f"{node.name} would not return as it is now, and so would fail. {why}")
        await asyncio.sleep(0)

    entries = [MaintenanceNode(name=node.name, uid=node.uid) for node in nodes]
    imagined = Maintenance(id="this maintenance", requested_by="", request=request, nodes=entries)
    limits, most = fleet.limits(imagined), fleet.pool(imagined).most
    order = in_order(candidates)
    # The roll begins with the best node that the limits allow, and then stays in that node's group.
    first = next((each for each in order if not limits.why_not(each.name)), order[0])
    order.sort(key=lambda each: (each is not first, each.group != first.group))
    return MaintenancePlan(
        verdict=max((each.verdict for each in order), key=get_args(Verdict).index),
        max_unavailable=most,
        waiting_for=fleet.why_resting(imagined)
        or limits.why_not(first.name)
        or await fleet.why_alerting(request),
        nodes=[
            PlannedNode(
                name=each.name,
                group=each.group if request.by else None,
                verdict=each.verdict,
                blockers=blockers[each.name],
            )
            for each in order
        ],
        warnings=[*_warnings(request, nodes, most), *unfit, *of_drains][:MAX_WARNINGS],
    )


def _warnings(request: MaintenanceRequest, nodes: list[Node], most: int) -> list[str]:
    warnings = []
    if cordoned := [node.name for node in nodes if node.cordoned]:
        warnings.append(f"These nodes are cordoned already, and will stay so: {listed(cordoned)}.")
    out = [node.name for node in nodes if why_unavailable(node)]
    if most <= len(out) < len(nodes):
        warnings.append(f"No other node can start while {listed(out)} use up maxUnavailable.")
    if request.action == "none" and len(nodes) > most:
        warnings.append(
            f"With the action none, nodes stay cordoned. After {most} of them, "
            "each next one waits until one is deleted or uncordoned."
        )
    if request.by and (bare := [node.name for node in nodes if request.by not in node.labels]):
        warnings.append(f"These nodes lack the label {request.by}, so they form one group: {listed(bare)}.")
    if control_plane := [node.name for node in nodes if is_control_plane(node)]:
        warnings.append(f"These are control-plane nodes, which go one at a time: {listed(control_plane)}.")
    return warnings
