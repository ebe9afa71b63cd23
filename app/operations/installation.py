"""Whether the Lease belongs to an installation in the cluster, which a replica outside a pod must leave it to.

Such a replica is usually someone's laptop, with another configuration. If it led, the installation's reapers
would stop.
"""

import os

from app.cache import kinds
from app.cache.cache import Cache, staleness
from app.cache.records.base import Record
from app.common.clock import Clock
from app.common.times import after
from app.operations.lease import Lease
from app.settings import Settings

RESTART_PATIENCE = 600.0  # how long a replica that the chart did not make may take to come back


class Installation:
    def __init__(self, cache: Cache, settings: Settings, clock: Clock) -> None:
        self._pods, self._deployments = cache.watch(kinds.PODS), cache.watch(kinds.DEPLOYMENTS)
        self._settings = settings
        self._clock = clock
        self._has_pod_environment = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
        self._term_in_pod: tuple[str, int] | None = None  # a released Lease does not name its last holder

    @property
    def in_pod(self) -> bool:
        return self._has_pod_environment or self._pod_exists(self._settings.pod_name)

    def why_not_lead(self, lease: Lease | None) -> str | None:
        """`lease` is the latest that was seen, or None if it was deleted before this replica started."""
        if self._settings.take_lease or self.in_pod:
            return None
        was_in_pod = lease is not None and self._was_held_in_pod(lease)
        if lease and lease.note and not was_in_pod:
            return None
        renewed_at = lease and lease.renewed_at
        is_recent = renewed_at and self._clock.now() < after(renewed_at, RESTART_PATIENCE)
        if (was_in_pod and is_recent) or self._chart_is_installed():
            cause = f"the Lease belongs to the installation in the namespace {self._settings.namespace}"
        elif why := staleness(self._pods, self._deployments):
            cause = f"it cannot tell whether the Lease belongs to an installation, because {why}"
        else:
            return None
        return f"This replica runs outside a pod, and {cause}. Set CARETAKER_TAKE_LEASE=true to let it lead."

    def _was_held_in_pod(self, lease: Lease) -> bool:
        term = lease.uid, lease.transitions
        pod = lease.note.pod if lease.note else lease.holder.rpartition("_")[0]
        if (lease.note and lease.note.in_pod) or self._pod_exists(pod):
            self._term_in_pod = term
        return self._term_in_pod == term

    def _pod_exists(self, name: str) -> bool:
        return self._pods.get(self._settings.namespace, name) is not None

    def _chart_is_installed(self) -> bool:
        namespace = self._settings.namespace
        wanted: list[Record] = [each for each in self._deployments.in_namespace(namespace) if each.replicas]
        return any(
            each.labels.get("app.kubernetes.io/name") == "caretaker" and not each.terminating
            for each in (*wanted, *self._pods.in_namespace(namespace))
        )
