"""One disruption budget, played forward: who may go, and what the replacements give back."""

from collections.abc import Container
from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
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
        self.lacks_room = False  # a replacement that it needs has no room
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
            if controller := self._cluster.controller_of(pod):
                siblings = self._cluster.siblings(pod)
                present = sum(is_active(each) and each.name not in self._charged for each in siblings)
                for _ in range(min(controller.replicas - present, 1000)):
                    self.replace(pod, scheduler)
        for pod in self._covered:
            if pod.ready or not is_active(pod):
                continue
            if not pod.node:
                self.replace(pod, scheduler)
            elif not is_starting(pod, now):
                self._unready.append(pod)
            elif pod.uid not in leaving:
                self.healthy += 1

    def replace(self, pod: Pod, scheduler: SchedulerModel) -> None:
        fits = scheduler.place(pod)
        self.healthy += fits
        self.lacks_room |= not fits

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
        elif self.lacks_room and self.expected > self.desired:
            return explain.no_capacity(pod, f"The budget {budget.name} needs a replacement", objects)
        elif self.expected <= 0:
            cause = "counts no pod, because none has a controller with a replica count. Use a number in minAvailable."
        elif self.expected <= self.desired:
            cause = (
                f"needs {self.desired} healthy pods of {self.expected}, so it can never allow a disruption. "
                f"{self._cures(pod, surge_helps)}"
            )
        elif self._unready:
            objects += [f"Pod {each.full_name}" for each in self._unready]
            cause = (  # even a budget that needs none stays closed until one pod is healthy
                f"needs {max(self.desired, 1)} healthy pods, and {len(self._unready)} are neither Ready nor starting. "
                "Repair those"
            )
            may_be_freed = not pod.ready and not budget.always_allow_unready
            cause += ", or set its unhealthyPodEvictionPolicy to AlwaysAllow." if may_be_freed else "."
        else:
            cause = f"needs {self.desired} healthy pods, and nothing will replace those that go. Relax the budget."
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
