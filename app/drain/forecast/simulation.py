"""Playing a drain forward on the cache. The plan and a running drain both explain themselves with this."""

from collections.abc import Container, Iterable, Iterator
from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.drain import budgets, explain
from app.drain.cluster import Cluster
from app.drain.forecast.budget_model import BudgetModel
from app.drain.forecast.operators import operator_of
from app.drain.forecast.waits import wait_for
from app.drain.health import is_active, is_serving, is_starting
from app.drain.models import Blocker, DrainRequest
from app.drain.scheduler import CORDON, SchedulerModel, tolerates
from app.drain.surge.need import surge_need, surge_rival, would_lose_all

_MODELLED = "requests, node selectors, required node affinity, volumes and taints"


class Forecast:
    """`blockers` is by pod UID: those that wait their turn, and those for which waiting will not help."""

    def __init__(
        self,
        request: DrainRequest,
        leaving: list[Pod],
        cluster: Cluster,
        draining: Container[str],
        now: datetime,
        surging: Container[str] = (),
        *,
        scheduler: SchedulerModel | None = None,
        warns: bool = True,
    ) -> None:
        self.blockers: dict[str, Blocker] = {}
        self.warnings: list[str] = []
        self._request = request
        self._with_surge = request.model_copy(update={"surge": True})
        self._cluster = cluster
        self._draining = draining
        self._now = now
        self._scheduler = scheduler or cluster.scheduler_model(draining)
        self._models: dict[str, BudgetModel] = {}  # by pod UID, for budgets that cannot let all go now
        self._surged: set[str] = set()  # UIDs of pods whose replacement is made beforehand
        self._unplaced: dict[str, list[explain.Unplaced]] = {}  # by workload
        # Controllers whose replacement will not be Ready, and why if that is for lack of a node.
        self._stalled: dict[str, explain.Unplaced | None] = {}

        self.waits = {pod.uid: wait for pod in leaving if (wait := wait_for(pod, request, now))}

        movable = [pod for pod in leaving if self._can_be_evicted(pod)]
        self._model_budgets(movable)
        if warns or request.surge or request.wait_for_replacements:
            replaced = (
                (cluster.workload_name(pod), pod) for pod in movable if pod.controller and is_active(pod)
            )
            for name, pods in _grouped(replaced).items():
                self._look_at_workload(name, pods, surging)
        turns = _turns([pod for pod in movable if not self._is_stuck(pod)], request.max_parallel_nodes)
        set_aside = [pod for pods in turns for pod in self._evict_in_waves(pods)]
        self.blockers |= {pod.uid: self._explain(pod) for pod in self._evict_in_waves(set_aside)}
        self.blockers |= {
            pod.uid: wait.blocker
            for pod in movable
            if (wait := self.waits.get(pod.uid)) and not self._is_stuck(pod)
        }
        self._check_node_is_reachable(leaving)
        for name, unplaced in self._unplaced.items():
            look = f" Look at {objects[0]}." if (objects := unplaced[0].objects) else ""
            self.warnings.append(
                f"{len(unplaced)} of the pods of {name} would fit on no other node, judging by {_MODELLED}.{look}"
            )

    def _is_stuck(self, pod: Pod) -> bool:
        return pod.uid in self.blockers and not self.blockers[pod.uid].waiting_helps

    def _budgets(self, pod: Pod) -> list[Budget]:
        return [] if self._request.disable_eviction else self._cluster.budgets_of(pod)

    def _can_be_evicted(self, pod: Pod) -> bool:
        if pod.terminating:
            blocker = explain.not_stopping(pod, self._cluster.nodes.get("", pod.node), self._now)
            if blocker and not self._request.skip_wait_for_delete_timeout:
                self.blockers[pod.uid] = blocker
        elif (wait := self.waits.get(pod.uid)) and wait.until is None:
            self.blockers[pod.uid] = wait.blocker
        elif len(covering := self._budgets(pod)) > 1:
            self.blockers[pod.uid] = explain.several_budgets(pod, covering)
        else:
            return True
        return False

    def _model_budgets(self, pods: list[Pod]) -> None:
        found = [(budget, pod) for pod in pods for budget in self._budgets(pod)]
        by_uid = {budget.uid: budget for budget, _ in found}
        leaving = {pod.uid for pod in pods}
        for uid, covered in _grouped((budget.uid, pod) for budget, pod in found).items():
            budget = by_uid[uid]
            charged = [pod for pod in covered if not budgets.is_free(pod, budget)]
            waiting = charged[budget.allowed if budget.observed else 0 :]
            self.blockers |= {pod.uid: explain.closed_budget(pod, budget) for pod in waiting}
            if waiting and (budget.observed or budget.sync_failure):
                model = BudgetModel(budget, covered, self._cluster)
                model.count_future_pods(self._scheduler, leaving, self._now)
                self._models |= dict.fromkeys((pod.uid for pod in covered), model)

    def _look_at_workload(self, name: str, pods: list[Pod], surging: Container[str]) -> None:
        pod = max(pods, key=is_serving)
        if tolerates(pod.placement, CORDON):
            self.warnings.append(f"The pods of {name} tolerate the cordon, so they may come straight back.")
        unknown_volumes = ["volume topology"] if pod.claims and not self._cluster.knows_volumes else []
        if unmodelled := [*pod.placement.other_constraints, *unknown_volumes]:
            self.warnings.append(f"The forecast does not model the {' and '.join(unmodelled)} of {name}.")
        if self._request.wait_for_replacements:
            for later in pods[1:]:
                self.blockers.setdefault(later.uid, explain.replacement_not_ready(later, name))
        need = surge_need(pod, self._request, self._cluster, self._draining)
        if need and not need.obstacle:
            if rival := surge_rival(need.deployment, self._cluster):
                self.warnings.append(
                    f"The surge of {name} may be undone, and its pods then stay, because {rival}. "
                    "To be sure, raise the replica count there before the drain."
                )
            if need.deployment.uid not in surging:
                self._surge(name, pods, need.extra)
            return
        if need:
            self.warnings.append(need.refusal)
        if would_lose_all(pod, self._request, self._cluster, self._draining):
            remedy = " Set surge to avoid that." if self._surge_would_help(pod) else ""
            self.warnings.append(f"{name} would lose all its replicas at once.{remedy}")

    def _surge_would_help(self, pod: Pod) -> bool:
        """An operator would put its own count back."""
        if self._request.surge or operator_of(pod, self._cluster):
            return False
        need = surge_need(pod, self._with_surge, self._cluster, self._draining)
        return need is not None and not need.obstacle and not surge_rival(need.deployment, self._cluster)

    def _surge(self, name: str, pods: list[Pod], extra: int) -> None:
        why = next(filter(None, (self._try_placing(pods[0]) for _ in range(extra))), None)
        for pod in pods:
            waits = explain.replacement_not_ready(pod, name)
            self.blockers[pod.uid] = (
                explain.no_capacity(pod, "The surge needs a replacement", [name], why) if why else waits
            )
        self._surged.update(pod.uid for pod in pods[-extra:])
        if not why and (model := next(filter(None, (self._models.get(pod.uid) for pod in pods)), None)):
            model.healthy += extra
            model.expected += extra
            model.desired = budgets.desired_healthy(model.budget, model.expected)

    def _try_placing(self, pod: Pod) -> explain.Unplaced | None:
        return explain.try_placing(pod, self._scheduler, self._cluster)

    def _evict_in_waves(self, waiting: list[Pod]) -> list[Pod]:
        """Evict in waves, and return the pods that stay. Those with no budget to wait for take the room first."""
        waiting.sort(key=lambda pod: pod.uid in self._models)
        while waiting:
            left = []
            for pod in waiting:
                model = self._models.get(pod.uid)
                stalled = pod.controller and pod.controller.uid in self._stalled
                if stalled or (model and not model.admit(pod)):
                    left.append(pod)
                elif pod.controller and is_active(pod) and pod.uid not in self._surged:
                    self._replace(pod, pod.controller.uid, model)
            if len(left) == len(waiting):
                break
            waiting = left
        return waiting

    def _replace(self, pod: Pod, controller: str, model: BudgetModel | None) -> None:
        why = self._try_placing(pod)
        # A replacement is only as good as its template, and a Ready sibling is the evidence for that.
        sound = pod.ready or is_starting(pod, self._now) or any(map(is_serving, self._cluster.siblings(pod)))
        if why:
            self._unplaced.setdefault(self._cluster.workload_name(pod), []).append(why)
        if model:
            model.healthy += sound and not why
            model.unplaced = model.unplaced or why
        if self._request.wait_for_replacements and (why or not sound):
            self._stalled[controller] = why

    def _explain(self, pod: Pod) -> Blocker:
        name = self._cluster.workload_name(pod)
        if pod.controller is None or pod.controller.uid not in self._stalled:
            return self._models[pod.uid].explain(pod, surge_helps=self._surge_would_help(pod))
        if why := self._stalled[pod.controller.uid]:
            return explain.no_capacity(pod, "waitForReplacements needs a replacement", [name], why)
        return explain.replacement_not_ready(pod, name, helps=False)

    def _check_node_is_reachable(self, leaving: list[Pod]) -> None:
        for pod in [] if self._request.skip_wait_for_delete_timeout else leaving:
            node = self._cluster.nodes.get("", pod.node)
            at_once = pod.finished or self._request.grace_period_seconds == 0  # these need no kubelet
            gets_this_far = not self._is_stuck(pod) or (self._request.deadline and not pod.terminating)
            if node and node.readiness == "Unknown" and not at_once and gets_this_far:
                self.blockers[pod.uid] = explain.unreachable(pod)


def _turns(pods: list[Pod], nodes_at_once: int) -> Iterator[list[Pod]]:
    """The pods of the nodes that are emptied together. Earlier turns take the room first."""
    by_node = list(_grouped((pod.node, pod) for pod in pods).values())
    for start in range(0, len(by_node), nodes_at_once):
        yield [pod for on_node in by_node[start : start + nodes_at_once] for pod in on_node]


def _grouped(entries: Iterable[tuple[str, Pod]]) -> dict[str, list[Pod]]:
    groups: dict[str, list[Pod]] = {}
    for key, pod in entries:
        groups.setdefault(key, []).append(pod)
    return groups
