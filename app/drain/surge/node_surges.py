"""One node's surges: bring a replacement up elsewhere first, and put the count back afterwards."""

import contextlib
from collections.abc import Awaitable, Callable, Container
from datetime import datetime

from app.cache import kinds, live
from app.cache.cache import staleness
from app.cache.records.base import Owner
from app.cache.records.pods import Pod
from app.common.tasks import Backoff, for_each
from app.common.times import after
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_serving, is_starting
from app.drain.models import Blocker, Drain, SavedAutoscaler, Surge
from app.drain.retries import NotYet
from app.drain.scheduler import CORDON, tolerates
from app.drain.surge.lag import Settling
from app.drain.surge.need import SurgeNeed, surge_need
from app.drain.surge.scaling import Scaler
from app.drain.surge.shrinking import Shrinking
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.run import Run

MOST_AT_ONCE = 200  # keeps the drain's record small
_WRITERS = 8
# Kubernetes looks at each autoscaler every 15 s, and writes its status only if that has changed.
AUTOSCALER_PATIENCE = 20.0


class NodeSurges:
    def __init__(
        self,
        node: str,
        run: Run[Drain],
        cluster: Cluster,
        client: KubeClient,
        scaler: Scaler,
        shrinking: Shrinking,
        is_surging: Callable[[str], bool],  # whether any drain has surged the Deployment with this UID
        evicted: Container[str],  # UIDs of pods whose eviction the cache may not show yet
    ) -> None:
        self._node = node
        self._run = run
        self._drain = run.operation
        self._cluster = cluster
        self._client = client
        self._scaler = scaler
        self._shrinking = shrinking
        self._is_surging = is_surging
        self._evicted = evicted
        self._wanted: dict[str, SurgeNeed] = {}
        self._overruled: set[str] = set()  # Deployments whose count someone else has set meanwhile
        self._doubted_owners: dict[str, tuple[str, Owner]] = {}  # by UID, each with its namespace
        self._gone_owners: set[str] = set()
        self._settling = Settling(client, cluster, run)

    def own(self) -> dict[str, Surge]:
        return {surge.uid: surge for surge in self._drain.surges if surge.node == self._node}

    def blocker(self, pod: Pod, now: datetime, is_given_up: Callable[[Pod], bool]) -> Blocker | None:
        """Why the pod must not go yet. This also notes the surges that `reconcile` then starts."""
        if lack := self._lack_of_replacement(pod, now, is_given_up):
            return lack
        deployment = self._cluster.deployment_of(pod) if self._drain.surges and pod.ready else None
        if deployment and (surge := self.own().get(deployment.uid)):
            return self._unaware_autoscaler(pod, surge, now) or self._settling.blocker(pod, deployment, now)
        return None

    def _unaware_autoscaler(self, pod: Pod, surge: Surge, now: datetime) -> Blocker | None:
        """Going by its old bounds, it could remove the extra pod while the eviction is on its way."""
        if not ((saved := surge.autoscaler) and saved.raised_at):
            return None
        cached = self._cluster.autoscalers.get(surge.namespace, saved.name)
        if cached is None:
            return None
        name = f"HorizontalPodAutoscaler {surge.namespace}/{saved.name}"
        if cached.revision >= saved.raised_revision and cached.maximum < surge.surged_to:
            message = (
                f"Someone lowered the maximum of {name} to {cached.maximum}, so it will undo the surge. "
                "If a GitOps tool did it, have the tool ignore the bounds, or suspend it, and drain again."
            )
            return explain.blocked(pod, "ReplacementNotReady", message, [name], helps=False)
        has_answered = cached.revision > saved.raised_revision and cached.seen_count >= surge.surged_to
        if has_answered or now >= after(saved.raised_at, AUTOSCALER_PATIENCE):
            return None
        message = (
            f"{name} may not have seen the surge yet, and could undo it. "
            f"This pod goes once it has, or has left the count alone for {AUTOSCALER_PATIENCE:g} seconds."
        )
        return explain.blocked(pod, "ReplacementNotReady", message, [name], helps=True)

    def _lack_of_replacement(
        self, pod: Pod, now: datetime, is_given_up: Callable[[Pod], bool]
    ) -> Blocker | None:
        request, cluster = self._drain.request, self._cluster
        if not request.surge or pod.controller is None:
            return None
        if why := staleness(*cluster.surge_stores):
            return explain.failed_request(pod.node, pod.full_name, KubeError(why))
        deployment = cluster.deployment_of(pod)
        if deployment is None:
            return self._owner_in_doubt(pod)
        uid, own = deployment.uid, self.own().get(deployment.uid)
        # Another node's surge may shrink at any moment, and take the very pod that this one counts on.
        behind_another = own is None and pod.ready and self._is_surging(uid)
        need = surge_need(pod, request, cluster, {self._node})
        # The extra pod may be about to go.
        if own and (own.ending or (own.raised and deployment.replicas < own.surged_to)):
            return explain.awaiting_replacement(pod, [], cluster, now)
        if need is None and not behind_another:
            return None if request.disable_eviction else self._shrinking.blocker(pod, deployment, own, now)
        active = [each for each in cluster.replicas(pod) if is_active(each)]
        unready = [each for each in active if not each.ready]
        if need is None or behind_another:
            return explain.awaiting_replacement(pod, unready, cluster, now)
        if need.obstacle:
            self._run.warn(need.refusal)
            return None
        if own and len(active) >= own.surged_to and all(each.node == self._node for each in active):
            if tolerates(pod.placement, CORDON) or any(map(is_given_up, active)):
                return explain.returning(pod, cluster.workload_name(pod))
            # The extra pod may have landed here by mistake. It can go, while all the others serve.
            others_stay = not unready and not any(each.uid in self._evicted for each in active if each != pod)
            is_extra = pod.uid == max(active, key=lambda each: (each.created_at, each.uid)).uid
            return (
                None if is_extra and others_stay else explain.awaiting_replacement(pod, unready, cluster, now)
            )
        if own:
            return (
                None
                if need.last_ready and self._has_arrived(own, active)
                else explain.awaiting_replacement(pod, unready, cluster, now)
            )
        coming = [
            each for each in unready if each.node != self._node and (not each.node or is_starting(each, now))
        ]
        on_its_way = bool(coming) or len(active) < deployment.replicas
        if uid in self._overruled and not on_its_way:
            name = cluster.workload_name(pod)
            message = (
                f"Someone undid the surge of {name}, and their count stands. Add a replica to let this pod go. "
                "If a GitOps tool did it, have the tool ignore the count, or suspend it, and drain again."
            )
            return explain.blocked(pod, "ReplacementNotReady", message, [name], helps=False)
        if uid not in self._overruled and not (need.last_ready and on_its_way):
            self._wanted[uid] = need
        return explain.awaiting_replacement(pod, coming, cluster, now)

    def _owner_in_doubt(self, pod: Pod) -> Blocker | None:
        """Only a live read may show that a pod has no Deployment, and so goes without a surge."""
        owner = self._cluster.uncached_owner(pod)
        if owner is None or owner.uid in self._gone_owners:
            return None
        self._doubted_owners[owner.uid] = pod.namespace, owner
        why = f"the cache does not show the {owner.kind} {pod.namespace}/{owner.name} yet"
        return explain.failed_request(pod.node, pod.full_name, KubeError(why))

    async def _confirm_owners(self) -> bool:
        """Return whether any is gone. A read that finds one has the cache verified."""
        doubted, self._doubted_owners = self._doubted_owners, {}
        for uid, (namespace, owner) in doubted.items():
            kind = kinds.REPLICA_SETS if owner.kind == "ReplicaSet" else kinds.DEPLOYMENTS
            found = await live.list_one(self._client, kind, namespace, owner.name)
            if found is None or found.uid != uid:
                self._gone_owners.add(uid)
        return not self._gone_owners.isdisjoint(doubted)

    def _has_arrived(self, surge: Surge, active: list[Pod]) -> bool:
        """All are Ready, one of them elsewhere. If that node is cordoned by now, it surges after this one."""
        serving = [
            pod
            for pod in active
            if is_serving(pod) and (pod.node == self._node or pod.uid not in self._evicted)
        ]
        return len(serving) >= surge.surged_to and any(pod.node != self._node for pod in serving)

    async def reconcile(self, leaving: list[Pod]) -> bool:
        """End the surges that have done their work and start those that are wanted. Return whether anything changed."""
        request, cluster = self._drain.request, self._cluster
        wanted, self._wanted = self._wanted, {}
        if not request.surge or staleness(*cluster.surge_stores):
            return False
        before = list(self.own()), dict(self._settling.settled)
        in_use = {
            deployment.uid
            for pod in leaving
            if not pod.terminating and (deployment := cluster.deployment_of(pod))
        }
        needed = {uid: surge for uid, surge in self.own().items() if uid in in_use and not surge.ending}
        failures = await _try_each(list(filter(self._has_changed, needed.values())), self._mend_or_give_way)
        over = [surge for uid, surge in self.own().items() if uid not in needed or uid in self._overruled]
        failures += await self._end_all(over)
        for uid, need in wanted.items():
            free = uid not in self._overruled and not self._is_surging(uid)
            if free and len(self._drain.surges) < MOST_AT_ONCE:
                self._drain.surges.append(self._plan(need))
        if starting := [surge for surge in self.own().values() if not surge.raised and surge not in over]:
            unread = [surge for surge in starting if surge.field_managers is None]
            failures += await _try_each(unread, self._scaler.note_owners)
            await self._run.flush()
            failures += await _try_each([s for s in starting if s.field_managers is not None], self._start)
        unconfirmed = [surge for surge in self.own().values() if surge.uid in self._settling.to_confirm]
        failures += await _try_each(unconfirmed, self._settling.confirm)
        any_owner_gone = await self._confirm_owners()
        if failures:
            raise failures[0]
        return any_owner_gone or (list(self.own()), self._settling.settled) != before

    async def _start(self, surge: Surge) -> None:
        await self._scaler.raise_count(surge)
        surge.raised = True
        self._run.changed()

    async def _end_all(self, surges: list[Surge]) -> list[KubeError]:
        await self._scaler.note_ending(surges)
        backoff = Backoff(0.1, 2)
        while not (failures := await _try_each(surges, self._end)):
            if not (surges := [surge for surge in surges if surge in self._drain.surges]):
                break
            await backoff.wait()
        return failures

    async def _end(self, surge: Surge) -> None:
        with contextlib.suppress(NotYet):
            await self._scaler.restore(surge)
            self._drain.surges.remove(surge)
            self._run.changed()

    def _has_changed(self, surge: Surge) -> bool:
        deployment = self._cluster.deployments.get(surge.namespace, surge.name)
        # Without a newer generation, the cache is merely behind.
        seen = deployment is None or deployment.generation > surge.generation
        return surge.raised and seen and (deployment is None or deployment.replicas != surge.surged_to)

    async def _mend_or_give_way(self, surge: Surge) -> None:
        if surge.uid not in self._overruled and not await self._scaler.mend(surge):
            self._overruled.add(surge.uid)
            self._run.warn(
                f"Someone changed the count of Deployment {surge.namespace}/{surge.name}; theirs stands."
            )

    def _plan(self, need: SurgeNeed) -> Surge:
        deployment = (
            self._cluster.deployments.get(need.deployment.namespace, need.deployment.name) or need.deployment
        )
        autoscaler = self._cluster.autoscaler_of(deployment)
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


async def _try_each(surges: list[Surge], step: Callable[[Surge], Awaitable[None]]) -> list[KubeError]:
    """A Deployment that cannot be scaled must not hold up the others."""
    failures: list[KubeError] = []

    async def attempt(surge: Surge) -> None:
        try:
            await step(surge)
        except KubeError as error:
            failures.append(error)

    await for_each(surges, attempt, at_once=min(_WRITERS, len(surges)))
    return failures
