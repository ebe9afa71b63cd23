"""Pods that succeeded, failed or were evicted a while ago."""

from datetime import datetime
from typing import Literal

from app.cache.kinds import JOBS, PODS
from app.cache.records.pods import Pod
from app.cleanup.rules.finished import FinishedRule
from app.cleanup.verdicts import Absence, Keep, Unknown, Verdict
from app.cleanup.view import KindName, View


class FinishedPods(FinishedRule):
    type: Literal["finishedPods"]

    def targets(self) -> list[KindName]:
        return [PODS]

    def evidence(self) -> list[KindName]:
        return [JOBS]

    def judge(self, record: Pod, view: View, now: datetime) -> Verdict:
        absent: tuple[Absence, ...] = ()
        owner = record.controller
        if owner and (owner.api_version, owner.kind) == ("batch/v1", "Job"):
            job = view[JOBS].get(record.namespace, owner.name)
            if job is None or job.uid != owner.uid:
                absent = (Absence(JOBS.resource, record.namespace, owner.name, owner.uid),)
            elif job.unreadable:
                return Unknown(view[JOBS].why_unreadable(job))
            elif not job.finished:
                return Keep("its Job is still running")
        return self.by_age(record, view[PODS], now, absent)
