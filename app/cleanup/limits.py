"""What a pass found, and the limits on acting on it: how long a match must last, and how much may go."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from app.cleanup.items import Item
from app.common.problems import ProblemError
from app.common.times import after

OVERRIDE = "Nothing is deleted unless a person applies a preview."


class Halted(ProblemError):
    status, code, title = 409, "cleanup-halted", "A limit stopped the cleanup before it deleted anything"


@dataclass
class Survey:
    items: list[Item] = field(default_factory=list)
    look_again_at: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    implausible: str | None = None  # why the result looks like a mistake
    needs_tidying: bool = False
    noticed: dict[str, bool] = field(default_factory=dict)  # by UID: whether its notice has run out

    def look_again(self, at: datetime) -> None:
        self.look_again_at = min(at, self.look_again_at or at)


class Sightings:
    """Since when each object has matched. It is in memory only, so a restart lengthens the wait."""

    def __init__(self) -> None:
        self.since: dict[str, datetime] = {}
        self.interrupted: set[str] = set()  # UIDs that have stopped matching for a moment since the survey
        self.resting_on: dict[Hashable, set[str]] = {}  # an absent object, and the UIDs that match for that

    def interrupt(self, uid: str) -> None:
        self.interrupted.add(uid)
        self.since.pop(uid, None)

    def note(self, survey: Survey) -> None:
        self.since = {
            item.uid: self.since.get(item.uid, item.matched_since)
            for item in survey.items
            if item.matched_since
        }


class Settling:
    """Halts a reaper while objects that were accounted for begin to match, since the rest may follow."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._accounted_for: set[str] = set()
        self._until: datetime | None = None

    def note(self, survey: Survey, accounted_for: set[str], now: datetime) -> None:
        if any(item.matched_since and item.uid in self._accounted_for for item in survey.items):
            self._until = after(now, self._seconds)
        self._accounted_for = accounted_for if self._seconds else set()
        if self._until and now < self._until:
            survey.look_again(self._until)
            survey.implausible = (
                survey.implausible or "Objects that were in use a moment ago have begun to match"
            )


class TimeShare:
    """Holds repeated work to a tenth of the time, once it has used up what a quiet minute saves."""

    def __init__(self) -> None:
        self._paid_at = float("-inf")

    def spend(self, began: float, ended: float) -> None:
        self._paid_at = max(self._paid_at, began - 60) + 10 * (ended - began)

    def rest(self, now: float) -> float:
        return max(self._paid_at - now, 0)


class Flow:
    """Tells whether many removals have just been answered quickly, so that the next are unlikely to hang."""

    _MANY, _LEAST_RATE, _GOOD_FOR = 200, 20, 10.0  # requests, requests a second, and seconds

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self.sent = 0
        self._monotonic = monotonic
        self._quick_until = float("-inf")

    @property
    def is_quick(self) -> bool:
        return self._monotonic() < self._quick_until

    @contextlib.contextmanager
    def measured(self) -> Iterator[None]:
        self.sent, began = 0, self._monotonic()
        yield
        ended = self._monotonic()
        was_quick = self.sent >= max(self._MANY, self._LEAST_RATE * (ended - began))
        self._quick_until = ended + self._GOOD_FOR if was_quick else float("-inf")


def await_match_for(survey: Survey, since: Mapping[str, datetime], match_for: float, now: datetime) -> None:
    """Turn what has not yet matched for long enough into pending items."""
    for item in survey.items:
        if item.matched_since is not None:
            item.matched_since = since.get(item.uid, item.matched_since)
            wait = max(match_for, item.match_for)
            if wait and now < (due := after(item.matched_since, wait)):
                item.outcome, item.due_at = "pending", max(due, item.due_at or due)
                item.message = "It matches, but has not yet done so for long enough."
                survey.look_again(due)


def mostly_orphaned(orphaned: int, accounted_for: int, empty: str | None) -> str | None:
    """A list that lost its entries makes everything look orphaned. `empty` says so, if it has none at all."""
    if empty:
        return f"{empty}, so everything would look orphaned"
    if orphaned + accounted_for >= 10 and orphaned > accounted_for:
        return f"{orphaned} of {orphaned + accounted_for} look orphaned, which is more than half"
    return None


def halt_reason(survey: Survey, max_deletions: int) -> str | None:
    """What waits out its notice is not counted, or a week of ordinary matches would halt a reaper for good."""
    why = survey.implausible
    matches = Counter(survey.noticed.get(item.uid) for item in survey.items if item.matched_since)
    for matched, which in (
        (matches[True], " at the end of a notice"),
        (matches[None], " without a notice" if survey.noticed else ""),
    ):
        if matched > max_deletions:
            count = "1 object matches" if matched == 1 else f"{matched} objects match"
            why = f"{count}{which}, which is more than maxDeletions ({max_deletions})"
    return why and f"{why}. {OVERRIDE}"


def due(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.outcome == "wouldDelete"]
