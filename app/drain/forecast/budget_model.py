"""One disruption budget, played forward: who may go, and what the replacements give back."""

from collections.abc import Container
from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.common.text import plural
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.forecast.operators import operator_of
from app.drain.health import is_active, is_serving, is_starting
from app.drain.models import Blocker
from app.drain.scheduler import SchedulerModel
from app.drain.surge.need import extra_to_open


class BudgetModel:
    def __init__(self, budget: Budget, leaving: list[Pod], cluster: Cluster) -> None:
        self.budget = budget
        self.expected = budget.expected
        self.desired = budget.desired_healthy
        self.unplaced: explain.Unplaced | None = None  # of the first replacement that gets no node
        self._not_created: tuple[str, str] | None = None  # a workload that cannot create a pod, and why
        self._cluster = cluster
        self._covered = _covered_pods(budget, leaving, cluster)
        # A charge is by name, and can linger on a StatefulSet's replacement, which is not going anywhere.
        self._charged = budget.disrupted & {pod.name for pod in leaving}
        # From the pods, because the budget's status trails them.
        self.healthy = sum(is_serving(pod) and pod.name not in self._charged for pod in self._covered)
        self._unready: list[Pod] = []

    def count_future_pods(self, scheduler: SchedulerModel, leaving: Container[str], now: datetime) -> None:
        """Count the pods that will be Ready without our doing: starting, unscheduled or not yet created."""
        by_controller = {pod.controller.uid: pod for pod in self._covered if pod.controller}
        for pod in by_controller.values():
            self._count_uncreated(pod, scheduler, now)
        for pod in self._covered:
            if pod.ready or not is_active(pod):
                continue
            if not pod.node:
                self._count(explain.try_placing(pod, scheduler, self._cluster))
            elif not is_starting(pod, now):
                self._unready.append(pod)
            elif pod.uid not in leaving:
                self.healthy += 1

    def _count_uncreated(self, pod: Pod, scheduler: SchedulerModel, now: datetime) -> None:
        """Count the pods that this pod's controller has yet to create."""
        cluster = self._cluster
        if pod.controller is None or (controller := cluster.controller_of(pod)) is None:
            return
        siblings = cluster.siblings(pod)
        missing = controller.replicas - sum(is_active(e) and e.name not in self._charged for e in siblings)
        if missing > 0 and (failure := cluster.creation_failure(pod)):
            self._not_created = cluster.workload_name(pod), failure
            return
        is_stateful = pod.controller.kind == "StatefulSet"
        for each in siblings if is_stateful else ():  # such a pod is replaced only once it is gone
            blocker = explain.not_stopping(each, cluster.nodes.get("", each.node), now)
            if blocker and not blocker.waiting_helps:
                self._unready.append(each)
                missing -= 1
        for _ in range(min(missing, 1000)):  # each pod of a StatefulSet has volumes of its own
            self._count(explain.try_placing(pod, scheduler, cluster, same_volumes=not is_stateful))

    def _count(self, unplaced: explain.Unplaced | None) -> None:
        self.healthy += unplaced is None
        self.unplaced = self.unplaced or unplaced

    def admit(self, pod: Pod) -> bool:
        """The API server's own test. A pod that passes it is charged."""
        budget = self.budget
        if not pod.ready and (budget.always_allow_unready or self.healthy >= self.desired > 0):
            return True
        if budget.sync_failure or self.expected <= 0 or self.healthy <= self.desired:
            return False
        self.healthy -= pod.ready
        return True

    def explain(self, pod: Pod, *, surge_helps: bool) -> Blocker:
        """Why waiting will not get this pod past the budget."""
        budget = self.budget
        objects = [explain.budget_name(budget)]
        if budget.sync_failure:
            cause = (
                "cannot be computed, so it allows no eviction. maxUnavailable and percentages need owners that "
                f"exist and can be scaled; a whole number in minAvailable does not. The cause: {budget.sync_failure}"
            )
        elif self.unplaced and self.expected > self.desired:
            need = f"The budget {budget.name} needs a replacement"
            return explain.no_capacity(pod, need, objects, self.unplaced)
        # With a number in minAvailable, `expected` leaves out the pods that do not exist.
        elif self._not_created and (self.expected > self.desired or isinstance(budget.min_available, int)):
            return explain.not_created(pod, *self._not_created, objects)
        elif self.expected <= 0:
            cause = "counts no pod, because none has a controller with a replica count. Use a number in minAvailable."
        elif self.expected <= self.desired:
            cause = (
                f"needs {plural(self.desired, 'healthy pod')} of {self.expected}, so it can never allow a disruption. "
                f"{self._cures(pod, surge_helps)}"
            )
        elif self._unready:
            objects += [f"Pod {each.full_name}" for each in self._unready]
            cause = (  # even a budget that needs none stays closed until one pod is healthy
                f"needs {plural(max(self.desired, 1), 'healthy pod')}, and {len(self._unready)} "
                f"{'is' if len(self._unready) == 1 else 'are'} neither Ready nor starting. "
                f"Repair {'that' if len(self._unready) == 1 else 'those'}"
            )
            may_be_freed = not pod.ready and not budget.always_allow_unready
            cause += ", or set its unhealthyPodEvictionPolicy to AlwaysAllow." if may_be_freed else "."
        else:
            cause = (
                f"needs {plural(self.desired, 'healthy pod')}, and nothing will replace those that go. "
                "Relax the budget."
            )
        return explain.blocked(
            pod, "DisruptionBudget", f"The budget {budget.name} {cause}", objects, helps=False
        )

    def _cures(self, pod: Pod, surge_helps: bool) -> str:
        """What would open a budget that needs every one of its pods."""
        if operator := operator_of(pod, self._cluster):
            return f"An operator may undo a direct change, so make any change in {operator}."
        if pod.controller and pod.controller.kind == "Job":
            return "Relax the budget, or let the Job finish."
        if not self._cluster.controller_of(pod) or not extra_to_open(self.budget):
            return "Relax the budget."
        return (
            "Add a replica, relax the budget, or set surge."
            if surge_helps
            else "Add a replica, or relax the budget."
        )


def _covered_pods(budget: Budget, leaving: list[Pod], cluster: Cluster) -> list[Pod]:
    """Most budgets cover one workload, which an index finds. Only the others need their namespace searched."""
    by_controller = {pod.controller.uid if pod.controller else pod.uid: pod for pod in leaving}
    related = {each.uid: each for pod in by_controller.values() for each in cluster.replicas(pod)}
    covered = [pod for pod in related.values() if budget.covers(pod)]
    if (
        sum(map(is_active, covered)) >= budget.expected > 0
        and sum(map(is_serving, covered)) >= budget.healthy
    ):
        return covered
    return [pod for pod in cluster.pods.in_namespace(budget.namespace) if budget.covers(pod)]
