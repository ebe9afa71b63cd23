"""Why a pod is still there, and whether waiting will help."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from app.cache.records.budgets import Budget
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.cache.records.workloads import Autoscaler
from app.common.text import plural
from app.common.times import after, format_time
from app.drain.cluster import Cluster
from app.drain.health import is_starting
from app.drain.models import Blocker, BlockerReason, listed
from app.drain.scheduler import SchedulerModel
from app.kube.errors import Conflict, KubeError, ObjectMissing, Rejected

KUBELET_SLACK = 5.0  # a kubelet needs a moment beyond the grace period
_MOST_NAMED = 3

# A denial has whatever code the webhook chose, and its name is in the message alone.
_ADMISSION = re.compile(
    r"""(?:admission webhook|failed calling webhook|ValidatingAdmissionPolicy) ["']([^"']+)"""
)
# A 403 names the missing right only in its message.
_CHART_VALUES = {
    'cannot delete resource "pods"': "drains.disableEviction",
    'cannot patch resource "deployments/scale"': "drains.surge",
    'cannot patch resource "horizontalpodautoscalers"': "drains.surge",
}
# A budget with too many unconfirmed evictions answers 403. In Kubernetes 1.34 only the message says so.
_BUDGET_FORBIDS = re.compile(r'poddisruptionbudgets?\.policy "([^"]+)" is forbidden: (?!User )')


def blocked(
    pod: Pod, reason: BlockerReason, message: str, objects: Sequence[str] = (), *, helps: bool
) -> Blocker:
    return Blocker(
        node=pod.node,
        pod=pod.full_name,
        reason=reason,
        objects=list(objects[:10]),
        waiting_helps=helps,
        message=message[:600],
    )


def budget_name(budget: Budget) -> str:
    return f"PodDisruptionBudget {budget.full_name}"


def several_budgets(pod: Pod, budgets: Sequence[Budget]) -> Blocker:
    names = sorted(budget.name for budget in budgets)
    message = (
        f"The budgets {' and '.join(names)} all cover this pod, and Kubernetes evicts no such pod. "
        "Narrow their selectors, or delete all but one."
    )
    return blocked(pod, "MultipleDisruptionBudgets", message, sorted(map(budget_name, budgets)), helps=False)


def closed_budget(pod: Pod, budget: Budget, miscounted: Sequence[str] = ()) -> Blocker:
    """A plain wait. The forecast tells whether it will ever end."""
    until = "This pod goes when enough replacements are Ready."
    if miscounted:
        until = (
            f"Kubernetes still counts {listed([*miscounted])} as evicted, and normally corrects that "
            "within two minutes. This pod goes when the budget has enough healthy pods."
        )
    message = (
        f"The budget {budget.name} needs {plural(budget.desired_healthy, 'healthy pod')} of {budget.expected}. "
        f"{until}"
        if budget.observed
        else f"Kubernetes has not yet computed the budget {budget.name}, and evicts none of its pods until it has."
    )
    return blocked(pod, "DisruptionBudget", message, [budget_name(budget)], helps=True)


class Unplaced(NamedTuple):
    """Why a replacement gets no node."""

    cause: str  # ends a sentence that says what needs the replacement
    objects: list[str]


def try_placing(
    pod: Pod, scheduler: SchedulerModel, cluster: Cluster, *, same_volumes: bool = True
) -> Unplaced | None:
    """Place a pending pod, or a running one's replacement. What the real scheduler said beats the model."""
    refusal = "" if pod.node else cluster.scheduler_refusal(pod)
    fits = scheduler.place(pod, same_volumes=same_volumes)
    if (fits and not refusal) or (not pod.node and pod.nominated):
        return None
    if same_volumes and (pinned := scheduler.volumes_in_the_way(pod)):
        cause = (
            f"the volume {pinned[0].name} of {pod.name} can be mounted only on nodes that are being drained or take "
            "no new pod. Drain those nodes one by one, and uncordon each when its work is done; or move the data."
        )
        return Unplaced(cause, [f"PersistentVolume {pinned[0].name}"])
    names = cluster.volume_names(pod) if same_volumes else []
    if names and cluster.knows_volumes:
        names = [volume.name for volume in cluster.pinned_volumes(pod)]
    objects = [f"PersistentVolume {name}" for name in names[:_MOST_NAMED]]
    hint = f" Its volume {names[0]} may limit it to some nodes." if names else ""
    if fits:  # by the model, so only the scheduler knows the cause
        objects.append(f"Pod {pod.full_name}")
        return Unplaced(f"{pod.name} cannot be scheduled.{hint} The scheduler says: {refusal}", objects)
    if not scheduler.has_open_node(pod):
        cause = (
            "no other node can take one: each is being drained, cordoned or not Ready, or does not match the pod's "
            "node selector, affinity or tolerations. Add a node that it can use, or uncordon one."
        )
        return Unplaced(cause, objects)
    return Unplaced(f"no other node has room for one.{hint} Add a node, or free some room.", objects)


def no_capacity(pod: Pod, need: str, objects: Sequence[str], why: Unplaced) -> Blocker:
    return blocked(pod, "NoCapacity", f"{need}, and {why.cause}", [*objects, *why.objects], helps=False)


def not_created(pod: Pod, workload: str, failure: str, objects: Sequence[str] = ()) -> Blocker:
    message = f"This pod waits for a replacement, and {workload} cannot create one: {failure}"
    return blocked(pod, "ReplacementNotReady", message, [*objects, workload], helps=False)


def replacement_not_ready(pod: Pod, workload: str, *, helps: bool = True) -> Blocker:
    advice = "" if helps else " Its new pods do not become Ready, so look at their events and logs."
    message = f"This pod goes when {workload} has a Ready replacement elsewhere.{advice}"
    return blocked(pod, "ReplacementNotReady", message, [workload], helps=helps)


def above_maximum(pod: Pod, budget: Budget, autoscaler: Autoscaler, count: int, *, helps: bool) -> Blocker:
    name = f"HorizontalPodAutoscaler {autoscaler.full_name}"
    advice = (
        "This pod waits for that."
        if helps
        else "It does not act, so look at its conditions. Raise its maximum, or lower the count yourself."
    )
    message = (
        f"{name} is due to lower the count from {count} to its maximum of {autoscaler.maximum}, "
        f"which leaves the budget {budget.name} no pod to spare. {advice}"
    )
    return blocked(pod, "ReplacementNotReady", message, [name], helps=helps)


def awaiting_replacement(pod: Pod, newcomers: list[Pod], cluster: Cluster, now: datetime) -> Blocker:
    """Explain the wait for a pod's replacement, given the pods of its workload that are not Ready yet."""
    name = cluster.workload_name(pod)
    unscheduled = [each for each in newcomers if not each.node]
    if unscheduled and (why := try_placing(unscheduled[0], cluster.scheduler_model({pod.node}), cluster)):
        return no_capacity(pod, "This pod waits for a replacement", [name], why)
    if not newcomers and (failure := cluster.creation_failure(pod)):
        return not_created(pod, name, failure)
    helps = not newcomers or bool(unscheduled) or any(is_starting(each, now) for each in newcomers)
    blocker = replacement_not_ready(pod, name, helps=helps)
    blocker.objects += sorted(f"Pod {each.full_name}" for each in newcomers)[:_MOST_NAMED]
    return blocker


def not_stopping(pod: Pod, node: Node | None, now: datetime) -> Blocker | None:
    """Explain a terminating pod, unless it is simply within its grace period."""
    if pod.deleted_at is None:
        return None
    silent = node is not None and node.readiness == "Unknown"
    # A finalizer such as a Job's waits for the pod to end, which an unreachable node never reports.
    if pod.finalizers and now >= pod.deleted_at and (pod.finished or not silent):
        message = (
            f"The finalizers {', '.join(pod.finalizers)} block this pod's removal. "
            "Look at the controller that owns them; Caretaker never removes a finalizer."
        )
        return blocked(pod, "Finalizer", message, pod.finalizers, helps=False)
    if silent:
        return unreachable(pod)
    if now >= after(pod.deleted_at, KUBELET_SLACK):
        message = (
            f"This pod should have stopped by {format_time(pod.deleted_at)}. Look at the node's kubelet, "
            "or set skipWaitForDeleteTimeout to stop waiting."
        )
        return blocked(pod, "Terminating", message, [f"Node {pod.node}"], helps=True)
    return None


def still_stopping(pod: Pod, due: datetime) -> Blocker:
    message = (
        f"This pod is stopping, and has until {format_time(due)} to do so. "
        "Allow a longer timeout, or set a shorter gracePeriodSeconds."
    )
    return blocked(pod, "Terminating", message, helps=True)


def behind(first: list[Pod], leaving: list[Pod], blockers: list[Blocker]) -> list[Blocker]:
    """Explain the pods that wait for the `first` ones. Each shares the reason of the worst blocker ahead."""
    names = {pod.full_name for pod in first}
    worst = min((b for b in blockers if b.pod in names), key=lambda b: b.waiting_helps, default=None)
    if worst is None:
        return []
    explained = names | {blocker.pod for blocker in blockers}
    message = (
        f"Other pods may need this critical pod in order to stop cleanly, so it goes after {worst.pod}. "
        "See what blocks that pod."
    )
    return [
        blocked(pod, worst.reason, message, [f"Pod {worst.pod}"], helps=worst.waiting_helps)
        for pod in leaving
        if pod.full_name not in explained and not pod.terminating
    ]


def unreadable(pod: Pod) -> Blocker:
    message = (
        "Caretaker cannot read this pod, so it cannot tell whether evicting it is safe. "
        f"Evict or delete it yourself. The cause: {pod.unreadable}"
    )
    return blocked(pod, "ClusterUnavailable", message, [f"Pod {pod.full_name}"], helps=False)


def unreachable(pod: Pod) -> Blocker:
    message = (
        "The node is unreachable, so its kubelet cannot confirm that this pod stopped. "
        "Set skipWaitForDeleteTimeout to stop waiting, or bring the node back."
    )
    return blocked(pod, "NodeUnreachable", message, [f"Node {pod.node}"], helps=False)


def returning(pod: Pod, owner: str) -> Blocker:
    is_daemon = pod.controller is not None and pod.controller.kind == "DaemonSet"
    cure = "Set ignoreDaemonSets" if is_daemon else "Remove its toleration of the cordon or its nodeName"
    message = (
        f"{owner} keeps putting a pod back on this node, so it is no longer evicted. "
        f"{cure}, or leave it out with podSelector."
    )
    return blocked(pod, "Returning", message, [owner], helps=False)


def misplaced(pod: Pod, owner: str, again_at: datetime | None) -> Blocker:
    message = f"A scheduler keeps putting pods of {owner} on this node, although it is cordoned. " + (
        f"Its cache is probably behind, so this pod is evicted at {format_time(again_at)}."
        if again_at
        else "They are no longer evicted. Find out why it ignores the cordon, and drain again."
    )
    return blocked(pod, "Returning", message, [owner], helps=again_at is not None)


def uncounted(pod: Pod, owner: str, until: datetime) -> Blocker:
    message = (
        f"{owner} may not have counted this new pod yet, and then might not replace it. "
        f"This pod goes once it has, or at {format_time(until)}."
    )
    return blocked(pod, "ReplacementNotReady", message, [owner], helps=True)


def never_stays_drained(node: str) -> Blocker:
    message = "Each time it is checked again, it has been uncordoned or has a new pod. Find what does that."
    return Blocker(node=node, pod=None, reason="Returning", waiting_helps=False, message=message)


def rejected_by_budget(error: KubeError) -> bool:
    """Whether a budget allows no disruption, which only a change to that budget can alter."""
    return isinstance(error, Rejected) and error.status == 429 and "DisruptionBudget" in error.causes


def seems_gone(error: KubeError) -> bool:
    """Whether the answer says that this UID is no more. A webhook may deny with the same codes."""
    return isinstance(error, ObjectMissing | Conflict) and not _ADMISSION.search(error.message)


def failed_request(node: str, pod: str | None, error: KubeError) -> Blocker:
    reason: BlockerReason = "ClusterUnavailable"
    message, objects, helps = f"Retrying, because {error}", [], True
    if isinstance(error, Rejected):
        if admission := _ADMISSION.search(error.message):
            reason, objects = "AdmissionWebhook", [admission[1]]
            message = f"Retrying until {admission[1]} allows it; ask its owner if this lasts. {error.message}"
        elif "DisruptionBudget" in error.causes or _BUDGET_FORBIDS.match(error.message):
            if pod and (named := _BUDGET_FORBIDS.match(error.message)):
                objects = [f"PodDisruptionBudget {pod.partition('/')[0]}/{named[1]}"]
            reason, message = "DisruptionBudget", f"Retrying until its budget allows it. {error.message}"
        elif "NamespaceTerminating" in error.causes:
            reason, message = "Terminating", "Its namespace is being deleted, which will remove this pod."
        elif error.status == 429:
            reason, message = (
                "Throttled",
                "The API server is throttling Caretaker, which retries more slowly.",
            )
        elif not error.passing:
            reason, helps = "Forbidden", False
            advice = "; check the service's RBAC" if error.status == 403 else ""
            message = f"The API server refuses Caretaker's request{advice}. {error.message}"
            if value := next(
                (value for right, value in _CHART_VALUES.items() if right in error.message), None
            ):
                message += f". An installed service gets that right from the chart's value {value}."
    return Blocker(
        node=node, pod=pod, reason=reason, objects=objects, waiting_helps=helps, message=message[:600]
    )
