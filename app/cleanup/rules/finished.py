"""What the rules for finished pods and finished Jobs share."""

import itertools
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import Field

from app.cache.records.jobs import Job
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict, remove_at
from app.common.durations import Duration
from app.common.times import after, format_time, is_plausible
from app.kube.selectors import parse_selector

F = TypeVar("F", Pod, Job)


class FinishedRule(KubeRule):
    older_than: Duration
    """Counted from the finish."""
    phases: list[Literal["Succeeded", "Failed"]] = Field(["Succeeded", "Failed"], min_length=1, max_length=2)
    keep_last: int = Field(0, ge=0, le=10_000)
    """How many of each owner's newest stay."""

    def evidence_places(self) -> list[str]:
        return []

    def concerns(self, record: Pod | Job) -> bool:
        return record.phase in self.phases

    def by_age(self, record: F, store: Store[F], now: datetime, absent: tuple[Absence, ...] = ()) -> Verdict:
        if not self.concerns(record):
            return Keep("it has not finished in one of the phases")
        if record.finished_at is None or not is_plausible(record.finished_at):
            return Unknown("It does not say when it finished, or gives a time that cannot be true.")
        if self._is_among_newest(record, store):
            return Keep("it is among its owner's newest")
        message = f"{record.phase} at {format_time(record.finished_at)}."
        return remove_at(after(record.finished_at, self.older_than), now, Remove("Finished", message, absent))

    def _is_among_newest(self, record: F, store: Store[F]) -> bool:
        if not self.keep_last or record.controller is None:
            return False
        selector = parse_selector(self.selector)
        mine = (record.finished_at, record.created_at, record.name)
        siblings = list(store.indexed("owner", record.controller.uid))
        newer = (
            other
            for other in reversed(siblings)
            if other.finished_at and (other.finished_at, other.created_at, other.name) > mine
            if is_plausible(other.finished_at) and not other.unreadable
            if self.concerns(other) and not other.terminating and selector.matches(other.labels)
        )
        return len(list(itertools.islice(newer, self.keep_last))) < self.keep_last
