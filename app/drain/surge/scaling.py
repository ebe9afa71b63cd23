"""The writes of a surge. Each reads first and writes by compare-and-swap, so each can be repeated."""

import asyncio
import contextlib
import functools

from app.cache.records.base import WireObject, revision_of
from app.cache.records.pods import Pod
from app.cache.store import CATCH_UP
from app.common.tasks import uninterrupted
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_serving
from app.drain.models import Drain, Surge
from app.drain.report import left_surged, warn_of_leftover
from app.drain.retries import is_refusal
from app.drain.surge.lag import ControllerLag
from app.drain.surge.ownership import Scaled, give_back, read_owners, scaled_objects
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing, Rejected
from app.kube.managed_fields import read_object, retry_on_conflict
from app.kube.resources import DEPLOYMENTS
from app.operations.run import Run

MOST_FIELD_MANAGERS = 300  # over all of a drain's surges, so that its record stays small
_CONTROLLER_PATIENCE = 5.0
_RECORD_PATIENCE = 3.0


class Scaler:
    def __init__(self, client: KubeClient, cluster: Cluster, run: Run[Drain]) -> None:
        self._client = client
        self._cluster = cluster
        self._run = run
        self._lag = ControllerLag(client, run)

    async def note_owners(self, surge: Surge) -> None:
        """Call it before `raise_count`, which makes us the owner."""
        owners = []
        for scaled in scaled_objects(surge):
            with contextlib.suppress(ObjectMissing):
                owners += await read_owners(self._client, scaled)
        stored = sum(len(each.field_managers or ()) for each in self._run.operation.surges)
        surge.field_managers = owners if stored + len(owners) <= MOST_FIELD_MANAGERS else []

    async def raise_count(self, surge: Surge) -> None:
        await self._scale_all(surge, up=True)

    async def mend(self, surge: Surge) -> bool:
        """Raise the count again if only the autoscaler has undone it, and return whether the surge stands.

        Its controller works from a cache, and may enforce the old bounds for a while after they have changed.
        """
        if surge.autoscaler is None:
            return False
        bounds, count = scaled_objects(surge)
        try:
            deployment, autoscaler = [await read_object(self._client, each.path) for each in (count, bounds)]
        except ObjectMissing:
            return False
        replicas = deployment["spec"]["replicas"]
        if replicas == surge.surged_to:  # the cache is behind
            return True
        is_raised = autoscaler["spec"].get("minReplicas", 1) >= surge.surged_to
        # Where nobody owns the count, the API server names no one who scales it, the autoscaler included.
        if not is_raised or replicas != surge.replicas or count.is_set_by_others(deployment, "replicas"):
            return False
        if surge.autoscaler.raised_at:  # it is still unaware, so the wait for it begins again
            surge.autoscaler.raised_at = self._run.now()
            surge.autoscaler.raised_revision = revision_of(autoscaler["metadata"]["resourceVersion"])
            await self._run.flush()
        await retry_on_conflict(functools.partial(self._scale, surge, count, up=True))
        return True

    async def note_ending(self, surges: list[Surge]) -> None:
        """Call it before `restore` if the drain may go on, or a half-restored count looks like someone else's."""
        if not surges:
            return
        for surge in surges:
            surge.ending = True
        self._run.changed()
        # The count must go back even while the record cannot be written.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECORD_PATIENCE):
                await self._run.flush()

    async def restore(self, surge: Surge) -> bool:
        """Raises `NotYet` while Kubernetes lags. If that lasts, it warns and returns False: the count stays."""
        if not await self._lag.may_shrink(surge):
            why = "First wait until Kubernetes has replaced its evicted pod, or a Ready pod may be removed."
            warn_of_leftover(self._run, left_surged(surge), why)
            return False
        await self._scale_all(surge, up=False)
        for scaled in scaled_objects(surge):
            await self._give_back(surge, scaled)
        await self._until_shrunk(surge)
        return True

    async def _scale_all(self, surge: Surge, *, up: bool) -> None:
        for scaled in scaled_objects(surge):
            await retry_on_conflict(functools.partial(self._scale, surge, scaled, up=up))

    async def _scale(self, surge: Surge, scaled: Scaled, *, up: bool) -> None:
        """A field is left alone if someone else has set it meanwhile, even to the surge's own number."""
        obj = await read_object(self._client, scaled.path)
        metadata, spec, changes = obj["metadata"], obj["spec"], {}
        for field, original in scaled.original.items():
            before, after = (original, surge.surged_to) if up else (surge.surged_to, original)
            if spec.get(field) == before and (up or not scaled.is_set_by_others(obj, field)):
                changes[field] = after
        wanted = spec | changes
        is_deployment = scaled.resource == DEPLOYMENTS
        bounds_cross = wanted.get("maxReplicas", 0) < wanted.get("minReplicas", 0)  # someone moved the other

        def note_raised(resource_version: str) -> None:
            if up and not is_deployment and scaled.original and surge.autoscaler:
                surge.autoscaler.raised_at = self._run.now()
                surge.autoscaler.raised_revision = revision_of(resource_version)

        if metadata["uid"] != scaled.uid or not changes or bounds_cross:
            note_raised(metadata["resourceVersion"])  # an earlier try may have lost its answer
            return

        async def write() -> None:
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "spec": changes}
            answer = await self._client.patch(f"{scaled.path}/scale" if is_deployment else scaled.path, patch)
            note_raised(decode(answer, WireObject).metadata.resource_version)
            self._run.actor.report(
                "scale",
                kind=scaled.resource.kind,
                namespace=surge.namespace,
                name=scaled.name,
                uid=scaled.uid,
                reason=f"surge for {surge.node}" if up else "the surge is over",
                outcome="scaled",
                **changes,
            )

        await uninterrupted(write())
        # The next surge takes its starting point from the cache, and must not mistake ours for the owner's.
        store = self._cluster.deployments if is_deployment else self._cluster.autoscalers

        def is_seen() -> bool:
            cached = store.get(surge.namespace, scaled.name)
            return cached is None or cached.revision > revision_of(metadata["resourceVersion"])

        await store.until(is_seen, CATCH_UP)

    async def _give_back(self, surge: Surge, scaled: Scaled) -> None:
        """The count is right by now, so a refusal is worth a warning and no wait."""
        is_deployment = scaled.resource == DEPLOYMENTS
        try:
            await give_back(self._client, scaled, surge.field_managers or [])
        except Rejected as error:
            if isinstance(error, Conflict) or not is_refusal(error):
                raise
            self._run.warn(
                f"Caretaker still owns {' and '.join(f'spec.{field}' for field in scaled.original)} of "
                f"{scaled.resource.kind} {surge.namespace}/{scaled.name}, so a server-side apply of a new value "
                f"needs --force-conflicts once. It could not patch the managedFields: {error.message}"
            )
            if is_deployment and error.status == 403:
                self._cluster.ownership_refusal = error.message
        else:
            if is_deployment:
                self._cluster.ownership_refusal = None

    async def _until_shrunk(self, surge: Surge) -> None:
        """Until the extra pod is going and the budgets know it, the next eviction would count on that pod."""
        cluster = self._cluster

        def has_shrunk() -> bool:
            deployment = cluster.deployments.get(surge.namespace, surge.name)
            return deployment is None or len(self._active_pods(surge)) <= deployment.replicas

        def budgets_know() -> bool:
            covering = {
                budget.uid: budget for pod in self._active_pods(surge) for budget in cluster.budgets_of(pod)
            }
            serving = (
                [pod for pod in cluster.pods.in_namespace(surge.namespace) if is_serving(pod)]
                if covering
                else []
            )
            return all(budget.healthy <= sum(map(budget.covers, serving)) for budget in covering.values())

        await cluster.pods.until(has_shrunk, _CONTROLLER_PATIENCE)
        await cluster.budgets.until(budgets_know, _CONTROLLER_PATIENCE)

    def _active_pods(self, surge: Surge) -> list[Pod]:
        return [pod for pod in self._cluster.pods_of_deployment(surge.uid) if is_active(pod)]
