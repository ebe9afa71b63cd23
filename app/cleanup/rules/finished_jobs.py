"""Jobs that completed or failed a while ago. Their pods go with them."""

from datetime import datetime
from typing import Literal

from app.cache.kinds import JOBS, PODS
from app.cache.records.jobs import Job
from app.cleanup import guard
from app.cleanup.finished import FinishedRule
from app.cleanup.verdicts import Remove, Verdict
from app.cleanup.view import KindName, View


class FinishedJobs(FinishedRule):
    type: Literal["finishedJobs"]

    def targets(self) -> list[KindName]:
        return [JOBS]

    def evidence(self) -> list[KindName]:
        return [PODS]

    def judge(self, record: Job, view: View, now: datetime) -> Verdict:
        verdict = self.by_age(record, view[JOBS], now)
        pods = view[PODS].indexed("owner", record.uid)
        return (isinstance(verdict, Remove) and guard.protected_dependent(record, pods, now)) or verdict
