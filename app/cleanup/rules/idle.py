"""What a caller registered in an idle lease, and then stopped using."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from app.cache.kinds import DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS
from app.cache.records.base import Record
from app.cache.records.workloads import Workload
from app.cleanup.idle.records import IDLE_LEASES, IdleLease
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.times import after, format_time
from app.kube.discovery import Discovery
from app.kube.reviews import API_GROUP, Right

LONGEST_REPRIEVE = 300.0


def leases_over(top: Record, view: View) -> list[IdleLease]:
    """Those that pin the object, what it owns, or anything inside one of these that is a Namespace."""
    records = [top, *(entry.record for entry in view.graph.dependents(top))]
    keys = [("object", record.uid) for record in records]
    keys += [("namespace", record.name) for record in records if not record.namespace]
    return list({lease.uid: lease for key in keys for lease in view[IDLE_LEASES].indexed(*key)}.values())


def _doubt_about(top: Record, view: View, now: datetime) -> Unknown | None:
    """An object that cannot be listed may be one that `top` owns, so its lease must not object either."""
    for resource in view.graph.forbidden:
        for lease in view[IDLE_LEASES].indexed("resource", resource):
            pins = (each for each in lease.spec.objects if each.resource.name == resource)
            near = any(top.namespace in ("", each.namespace) for each in pins)
            lasting = lease.spec.exempt or lease.spec.action == "scale"
            if near and (lasting or now < lease.status.expires_at):
                why = (
                    f"It may own the {resource} of the idle lease {lease.name}, which Caretaker may not list."
                )
                return Unknown(why, None if lasting else lease.status.expires_at)
    return None


class Idle(KubeRule):
    type: Literal["idle"]

    def targets(self) -> list[KindName]:
        return []  # whatever the leases pin

    def evidence(self) -> list[KindName]:
        return [IDLE_LEASES, REPLICA_SETS, PODS]

    def service_rights(self) -> dict[str, Sequence[KindName]]:
        return {"read": self.evidence(), "scale": [DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS]}

    async def rights(self, discovery: Discovery) -> list[Right]:
        """Leases may pin any kind, so sending this rule takes the right to delete and scale any kind."""
        writes = [
            Right(verb, "*", "*", namespace=place) for place in self.places() for verb in ("delete", "patch")
        ]
        return [*writes, Right("get", API_GROUP, "idleleases")]

    def heeds(self, dependent: Record, view: View) -> bool:
        return True  # a lease may pin it at any moment

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        leases = leases_over(record, view)  # all that would be affected must agree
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
        idle = f"The idle lease {leases[0].name} has been idle since {format_time(due)}"
        floors = [lease.spec.min_replicas for lease in leases if lease.spec.action == "scale"]
        if not floors:
            return _doubt_about(record, view, now) or remove_at(due, now, Remove("Idle", f"{idle}."))
        if not isinstance(record, Workload) or record.replicas <= max(floors):
            return Keep("its lease only scales down, and there is nothing to scale")
        message = f"{idle}, so it is scaled from {record.replicas} to {max(floors)} replicas, not deleted."
        scale_down = Remove("IdleScaleDown", message, scale_to=max(floors))
        return _doubt_about(record, view, now) or remove_at(due, now, scale_down)
