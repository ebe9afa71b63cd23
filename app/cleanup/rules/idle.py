"""What a caller registered in an idle lease, and then stopped using."""

from datetime import datetime
from typing import Literal

from app.cache.kinds import PODS, REPLICA_SETS
from app.cache.records.base import Record
from app.cache.records.workloads import Workload
from app.cleanup import guard
from app.cleanup.idle.records import IDLE_LEASES
from app.cleanup.idle.source import IdleSource, descendants, leases_over
from app.cleanup.kube_rule import KubeRule
from app.cleanup.kube_source import KubeSource
from app.cleanup.source import Observer, Surroundings
from app.cleanup.verdicts import Keep, Remove, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.times import after, format_time
from app.kube.discovery import Discovery
from app.kube.reviews import Right

LONGEST_REPRIEVE = 300.0


class Idle(KubeRule):
    type: Literal["idle"]

    def targets(self) -> list[KindName]:
        return []  # whatever the leases pin

    def evidence(self) -> list[KindName]:
        return [IDLE_LEASES, REPLICA_SETS, PODS]

    def source(self, view: View, surroundings: Surroundings, observer: Observer) -> KubeSource:
        return IdleSource(self, view, surroundings, observer)

    async def rights(self, discovery: Discovery) -> list[Right]:
        """Leases may pin any kind, so sending this rule takes the right to delete and scale any kind."""
        return [
            Right(verb, "*", "*", namespace=place) for place in self.places() for verb in ("delete", "patch")
        ]

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        children = descendants(record, view)
        leases = leases_over([record, *children], view)  # all that would be affected must agree
        if not leases or any(lease.spec.exempt for lease in leases):
            return Keep("it has no lease, or one that exempts it")
        if all(lease.status.scaled_at for lease in leases):
            return Keep("it has been scaled down already")
        # Callers may have been touching in vain while we were down or cut off, so they get time to be heard.
        heard_since = view[IDLE_LEASES].fresh_since
        due = max(
            max(lease.status.expires_at, after(heard_since, min(lease.spec.idle_after, LONGEST_REPRIEVE)))
            for lease in leases
        )
        if now >= due and (spared := guard.protected_dependent(record, children, now)):
            return spared
        idle = f"The idle lease {leases[0].name} has been idle since {format_time(due)}"
        floors = [lease.spec.min_replicas for lease in leases if lease.spec.action == "scale"]
        if not floors:
            return remove_at(due, now, Remove("Idle", f"{idle}."))
        if not isinstance(record, Workload) or record.replicas <= max(floors):
            return Keep("its lease only scales down, and there is nothing to scale")
        message = f"{idle}, so it is scaled from {record.replicas} to {max(floors)} replicas, not deleted."
        return remove_at(due, now, Remove("IdleScaleDown", message, scale_to=max(floors)))
