"""Jobs that completed or failed a while ago. Their pods go with them."""

from datetime import datetime
from typing import Literal

from app.cache.jobs import Job
from app.cache.kinds import JOBS
from app.cleanup.finished import FinishedRule
from app.cleanup.verdicts import Verdict
from app.cleanup.view import KindName, View


class FinishedJobs(FinishedRule):
    type: Literal["finishedJobs"]

    def targets(self) -> list[KindName]:
        return [JOBS]

    def judge(self, record: Job, view: View, now: datetime) -> Verdict:
        return self.by_age(record, view[JOBS], now)
