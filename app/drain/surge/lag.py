"""Holding a surge while Kubernetes lags. A controller that has missed an eviction shrinks by removing the new pod."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from app.cache import kinds, live
from app.drain.health import is_active, is_serving
from app.drain.models import Drain, Surge
from app.drain.retries import REFUSED_FOR, NotYet
from app.kube.client import KubeClient
from app.kube.errors import ObjectMissing, Rejected
from app.kube.managed_fields import read_object
from app.kube.resources import DEPLOYMENTS
from app.operations.run import Run

_WARN_AFTER = 5.0
# After an outage, a controller may back off for a minute before it watches again, and for another before it lists.
_PATIENCE = 300.0
_LONGEST_GAP = 10.0  # between two looks; any more is taken for an outage


@dataclass
class _Wait:
    seconds: float = 0.0
    forbidden_at: float | None = None  # the seconds at which an unbroken series of 403s began
    looked_at: float | None = None

    def count(self, now: float, *, forbidden: bool) -> None:
        gap = min(max(now - (self.looked_at or now), 0), _LONGEST_GAP)
        self.seconds, self.looked_at = self.seconds + gap, now
        if not forbidden:
            self.forbidden_at = None
        elif self.forbidden_at is None:
            self.forbidden_at = self.seconds


class ControllerLag:
    def __init__(self, client: KubeClient, run: Run[Drain]) -> None:
        self._client = client
        self._run = run
        self._waits = defaultdict[tuple[str, int], _Wait](_Wait)

    async def may_shrink(self, surge: Surge) -> bool:
        """While an evicted pod has no replacement, raise `NotYet` for five minutes, and then return False."""
        is_lacking = await self._lacks_pods(surge)
        wait = self._waits[surge.uid, surge.generation]
        wait.count(self._run.now().timestamp(), forbidden=is_lacking is None)
        # An API server that has just started forbids everything. But whoever may never look must be able to shrink.
        if wait.forbidden_at is not None and wait.seconds - wait.forbidden_at < REFUSED_FOR:
            raise NotYet
        if not is_lacking:
            return True
        if wait.seconds >= _PATIENCE:
            return False
        if wait.seconds >= _WARN_AFTER:
            self._run.warn(
                f"Kubernetes is slow to create the pods of Deployment {surge.namespace}/{surge.name}. "
                "Its surge waits for up to five minutes, so that no Ready pod is removed by mistake."
            )
        raise NotYet

    async def _lacks_pods(self, surge: Surge) -> bool | None:
        """None if the lists are forbidden. They are live, since an outage may leave the cache behind as well."""
        client, namespace = self._client, surge.namespace
        try:
            spec = (await read_object(client, DEPLOYMENTS.path(namespace, surge.name)))["spec"]
        except ObjectMissing:
            return False
        if spec["replicas"] != surge.surged_to:
            return False
        labels = spec["selector"].get("matchLabels", {})
        query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        try:
            replica_sets, _ = await live.read_all(client, kinds.REPLICA_SETS, namespace, query)
            pods, _ = await live.read_all(client, kinds.PODS, namespace, query)
        except Rejected as error:
            if error.status != 403:
                raise
            return None
        own = {
            each.uid: each for each in replica_sets if each.controller and each.controller.uid == surge.uid
        }
        # With none Ready there is none to lose, and in a namespace that is being deleted none will come.
        if not any(is_serving(pod) and pod.controller and pod.controller.uid in own for pod in pods):
            return False
        active = Counter(pod.controller.uid for pod in pods if pod.controller and is_active(pod))
        # One by one, because in a rollout a new pod of one ReplicaSet would hide the gap in another.
        return any(
            active[uid] < each.replicas and not (each.creation_failure or each.terminating)
            for uid, each in own.items()
        )
