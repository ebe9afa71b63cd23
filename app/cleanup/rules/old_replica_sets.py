"""A Deployment's empty ReplicaSets, beyond those kept for rollback."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.cache.kinds import DEPLOYMENTS, REPLICA_SETS
from app.cache.records.workloads import REVISION, Workload
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, Witness
from app.cleanup.view import KindName, View


class OldReplicaSets(KubeRule):
    type: Literal["oldReplicaSets"]
    keep_last: int = Field(2, ge=0, le=10_000)
    """How many of each Deployment's newest old revisions stay."""

    def targets(self) -> list[KindName]:
        return [REPLICA_SETS]

    def evidence(self) -> list[KindName]:
        return [DEPLOYMENTS]

    def evidence_places(self) -> list[str]:
        return []

    def concerns(self, record: Workload) -> bool:
        return record.replicas == 0 and record.present == 0

    def judge(self, record: Workload, view: View, now: datetime) -> Verdict:
        owner = record.controller
        deployment = view[DEPLOYMENTS].get(record.namespace, owner.name) if owner else None
        if owner is None or deployment is None or deployment.uid != owner.uid:
            return Keep("no Deployment owns it")
        if deployment.unreadable:
            return Unknown(view[DEPLOYMENTS].why_unreadable(deployment))
        if not deployment.observed:
            return Keep("its Deployment has just changed, and may be rolling back to it")
        revision, current = _revision(record), _revision(deployment)
        if revision is None or current is None:
            return Unknown(f"It or its Deployment has no readable {REVISION}.")
        if revision >= current:
            return Keep("it is the current revision")
        newer = [
            other
            for other in view[REPLICA_SETS].indexed("owner", deployment.uid)
            if self.concerns(other) and not (other.terminating or other.unreadable)
            if revision < (_revision(other) or 0) < current
        ]
        if len(newer) < self.keep_last:
            return Keep("it is kept for rollback")
        message = f"It is revision {revision} of {deployment.name}, which is at {current}."
        # A rollback changes the Deployment first, so the ReplicaSet's own version does not show it.
        return Remove("OldRevision", message, witnesses=(Witness(DEPLOYMENTS, deployment),))


def _revision(workload: Workload) -> int | None:
    text = workload.annotations.get(REVISION, "")
    return int(text) if text.isdecimal() else None
