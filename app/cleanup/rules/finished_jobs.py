"""Jobs that completed or failed a while ago. Their pods go with them."""

from datetime import datetime
from typing import Literal

from app.cache.kinds import JOBS, PODS
from app.cache.records.jobs import Job
from app.cleanup.rules.finished import FinishedRule
from app.cleanup.verdicts import Verdict
from app.cleanup.view import KindName, View


class FinishedJobs(FinishedRule):
    type: Literal["finishedJobs"]

    def targets(self) -> list[KindName]:
        return [JOBS]

    def evidence(self) -> list[KindName]:
        return [PODS]  # a protected pod protects its Job

    def judge(self, record: Job, view: View, now: datetime) -> Verdict:
        return self.by_age(record, view[JOBS], now)
