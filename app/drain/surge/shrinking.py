"""A budget's status may count pods that a Deployment is about to lose, as after a surge, and so allow too much."""

from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.cache.records.workloads import Workload
from app.common.times import after
from app.drain import budgets, explain
from app.drain.cluster import Cluster
from app.drain.health import is_serving
from app.drain.models import Blocker, Surge

# Kubernetes looks at each autoscaler every 15 s, so one that has not acted by then probably cannot.
STUCK_AFTER = 60.0


class Shrinking:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # By a Deployment's UID and revision, so that any change of it begins the wait anew.
        self._too_many_since: dict[tuple[str, int], datetime] = {}

    def blocker(self, pod: Pod, deployment: Workload, surge: Surge | None, now: datetime) -> Blocker | None:
        """Why the pod's budget cannot spare it, going by the pods that will stay. `surge` is its own node's."""
        cluster = self._cluster
        covering = cluster.budgets_of(pod) if pod.ready else []
        if len(covering) != 1:
            return None
        (budget,) = covering

        # Its controllers may not have caught up with a lower count.
        sizes = [
            each.replicas for each in cluster.replica_sets.indexed("owner", deployment.uid) if each.replicas
        ]
        wanted = sum(sizes) if deployment.observed else deployment.replicas
        if not self._can_spare(pod, budget, wanted, budget.desired_healthy):
            return explain.closed_budget(pod, budget)

        # An autoscaler can enforce a surge's bounds after its end, and takes that pod away again at its next look.
        autoscaler = None if surge else cluster.autoscaler_of(deployment)
        # A rollout's extra pods do not count towards the maximum.
        count = deployment.replicas if len(sizes) > 1 else wanted
        if autoscaler is None or autoscaler.unreadable or count <= autoscaler.maximum:
            return None
        excess = count - autoscaler.maximum
        needed = budgets.desired_healthy(budget, max(budget.expected - excess, autoscaler.maximum))
        if self._can_spare(pod, budget, autoscaler.maximum, needed):
            return None
        since = self._too_many_since.setdefault((deployment.uid, deployment.revision), now)
        return explain.above_maximum(pod, budget, autoscaler, count, helps=now < after(since, STUCK_AFTER))

    def _can_spare(self, pod: Pod, budget: Budget, count: int, needed: int) -> bool:
        """Whether more than the needed pods serve, once the pod's Deployment has come down to this count."""
        replicas = self._cluster.replicas(pod)
        going = max(sum(map(is_serving, replicas)) - count, 0)
        # Most budgets cover one workload, so the namespace is searched only if that is not enough.
        return any(
            sum(is_serving(each) and budget.covers(each) for each in pods) - going > needed
            for pods in (replicas, self._cluster.pods.in_namespace(pod.namespace))
        )
