"""One node's surges: bring a replacement up elsewhere first, and put the count back afterwards."""

from datetime import datetime

from app.cache.cache import staleness
from app.cache.pods import Pod
from app.drain import explain
from app.drain.context import DrainContext
from app.drain.health import is_active, is_starting
from app.drain.models import Blocker, SavedAutoscaler, Surge
from app.drain.replacements import awaited
from app.drain.surge_need import Need, surge_need
from app.kube.errors import KubeError

MOST_AT_ONCE = 200  # keeps the drain's record small


class Surges:
    def __init__(self, context: DrainContext, node: str) -> None:
        self._context = context
        self._node = node
        self._drain = context.run.operation
        self._wanted: dict[str, Need] = {}
        self._overruled: set[str] = set()  # Deployments whose count someone else has set meanwhile

    def own(self) -> dict[str, Surge]:
        return {surge.uid: surge for surge in self._drain.surges if surge.node == self._node}

    def hold(self, pod: Pod, now: datetime) -> Blocker | None:
        """Why the pod must not go yet. This also notes the surges that `reconcile` then starts."""
        context, cluster = self._context, self._context.cluster
        if not context.request.surge or pod.controller is None:
            return None
        if why := staleness(*cluster.surge_stores):
            return explain.failed_request(pod.node, pod.full_name, KubeError(why))
        need = surge_need(pod, context.request, cluster, {self._node})
        if need is None:
            return None
        if need.obstacle:
            context.run.warn(need.refusal)
            return None
        coming = [
            each
            for each in cluster.replicas(pod)
            if each.node != self._node and (is_starting(each, now) or (is_active(each) and not each.node))
        ]
        uid, name = need.deployment.uid, cluster.workload_name(pod)
        if uid in self._overruled and not coming:
            message = f"Someone undid the surge of {name}, and their count stands. Add a replica to let this pod go."
            return explain.blocked(pod, "ReplacementNotReady", message, [name], helps=False)
        if uid not in self._overruled and not (need.last_ready and coming):
            self._wanted[uid] = need
        newcomers = [each for each in cluster.replicas(pod) if is_active(each) and not each.ready]
        return awaited(pod, newcomers if uid in self.own() else coming, context, now)

    async def reconcile(self, leaving: list[Pod]) -> bool:
        """End the surges that have done their work and start those that are wanted. Return whether any did."""
        context, cluster = self._context, self._context.cluster
        wanted, self._wanted = self._wanted, {}
        if not context.request.surge or staleness(*cluster.surge_stores):
            return False
        before = list(self.own())
        in_use = {
            deployment.uid
            for pod in leaving
            if not pod.terminating and (deployment := cluster.deployment_of(pod))
        }
        for surge in self.own().values():
            if surge.uid not in in_use or self._is_overruled(surge):
                await context.scaler.restore(surge)
                self._drain.surges.remove(surge)
                context.run.changed()
        for uid, need in wanted.items():
            free = uid not in self._overruled and not context.shared.is_surging(uid)
            if free and len(self._drain.surges) < MOST_AT_ONCE:
                self._drain.surges.append(self._plan(need))
        if starting := [surge for surge in self.own().values() if not surge.raised]:
            await context.run.flush()
            for surge in starting:
                await context.scaler.raise_count(surge)
                context.run.changed()
                surge.raised = True
        return list(self.own()) != before

    def _is_overruled(self, surge: Surge) -> bool:
        deployment = self._context.cluster.deployments.get(surge.namespace, surge.name)
        seen = (
            deployment is None or deployment.generation > surge.generation
        )  # else the cache is merely behind
        if surge.raised and seen and (deployment is None or deployment.replicas != surge.surged_to):
            self._overruled.add(surge.uid)
            self._context.run.warn(
                f"Someone changed the count of Deployment {surge.namespace}/{surge.name}; theirs stands."
            )
        return surge.uid in self._overruled

    def _plan(self, need: Need) -> Surge:
        deployment = (
            self._context.cluster.deployments.get(need.deployment.namespace, need.deployment.name)
            or need.deployment
        )
        autoscaler = self._context.cluster.autoscaler_of(deployment)
        saved = None
        if autoscaler:
            saved = SavedAutoscaler(
                name=autoscaler.name,
                uid=autoscaler.uid,
                min_replicas=autoscaler.minimum,
                max_replicas=autoscaler.maximum,
            )
        return Surge(
            node=self._node,
            namespace=deployment.namespace,
            name=deployment.name,
            uid=deployment.uid,
            generation=deployment.generation,
            replicas=deployment.replicas,
            surged_to=deployment.replicas + need.extra,
            autoscaler=saved,
        )
