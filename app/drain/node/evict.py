"""Sending one eviction, and accounting for it."""

from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.models import DrainRequest
from app.events.event import Actor
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.resources import PODS

RESULTS = ("evicted", "deleted", "alreadyGone", "blocked", "denied", "throttled", "failed", "interrupted")
_RESULT_OF_REASON = {"DisruptionBudget": "blocked", "AdmissionWebhook": "denied", "Throttled": "throttled"}


class Evictor:
    def __init__(self, client: KubeClient, request: DrainRequest, actor: Actor, *, delete: bool) -> None:
        self.bypasses_budgets = delete
        self._client = client
        self._actor = actor
        self._reason = request.reason
        grace = request.grace_period_seconds
        self._options = {} if grace is None or grace < 0 else {"gracePeriodSeconds": grace}

    @property
    def sets_grace(self) -> bool:
        return bool(self._options)

    async def remove(self, pod: Pod) -> KubeError | None:
        """Ask for this UID's removal. A pod's failure is data, so it is returned."""
        result, message = "interrupted", None
        try:
            await self._send(pod)
            result = "deleted" if self.bypasses_budgets else "evicted"
            return None
        except KubeError as error:
            reason = explain.failed_request(pod.node, pod.full_name, error).reason
            gone = explain.seems_gone(error)
            result, message = _RESULT_OF_REASON.get(reason, "alreadyGone" if gone else "failed"), str(error)
            return error
        finally:
            self._actor.report(
                "delete" if self.bypasses_budgets else "evict",
                kind="Pod",
                namespace=pod.namespace,
                name=pod.name,
                uid=pod.uid,
                reason=self._reason or f"draining {pod.node}",
                outcome=result,
                node=pod.node,
                message=message,
            )

    async def _send(self, pod: Pod) -> None:
        path = PODS.path(pod.namespace, pod.name)
        if self.bypasses_budgets:
            await self._client.delete(path, pod.uid, None, **self._options)
            return
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, **self._options},
        }
        await self._client.create(f"{path}/eviction", eviction)
