"""The guard's pure checks: scope, the keep annotation, how long a match has lasted, and limits."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase

from app.cache.records.base import Record
from app.cleanup.items import Item
from app.cleanup.source import Survey
from app.cleanup.verdicts import Spared
from app.common.problems import ProblemError
from app.common.times import after, format_time, parse_time
from app.kube.resources import GROUP

KEEP = f"{GROUP}/keep"


class Halted(ProblemError):
    status, code, title = 409, "cleanup-halted", "A limit stopped the cleanup before it deleted anything"


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def in_scope(namespace: str, patterns: Iterable[str], own_namespace: str) -> bool:
    """System namespaces and our own must be named in full."""
    globbable = bool(namespace) and not namespace.startswith("kube-") and namespace != own_namespace
    return any(
        namespace == pattern or (globbable and fnmatchcase(namespace, pattern)) for pattern in patterns
    )


def protection(
    markers: Mapping[str, str], now: datetime, key: str = KEEP
) -> tuple[str, datetime | None] | None:
    """Why the object is protected, and until when; or None if it is not."""
    value = markers.get(key)
    if value is None:
        return None
    if value.strip().lower() == "true":
        return f"{key} protects it.", None
    try:
        until = parse_time(value)
    except ValueError:
        return f"{key} is {value!r:.60}, which is neither true nor a time, and so protects it.", None
    return (f"{key} protects it until {format_time(until)}.", until) if now < until else None


def protected_dependent(owner: Record, dependents: Iterable[Record], now: datetime) -> Spared | None:
    for record in (owner, *dependents):
        if found := protection(record.annotations, now):
            owned = "" if record is owner else f"It owns {record.name}, and "
            return Spared(owned + found[0], found[1])
    return None


class Sightings:
    """Since when each object has matched. It is in memory only, so a restart lengthens the wait."""

    def __init__(self) -> None:
        self.since: dict[str, datetime] = {}

    def forget(self, uid: str | None = None) -> None:
        if uid is None:
            self.since.clear()
        else:
            self.since.pop(uid, None)

    def note(self, survey: Survey) -> None:
        self.since = {
            item.uid: self.since.get(item.uid, item.matched_since)
            for item in survey.items
            if item.matched_since
        }


def hold_back(survey: Survey, since: Mapping[str, datetime], match_for: float, now: datetime) -> None:
    """Turn what has not yet matched for long enough into pending items."""
    for item in survey.items:
        if item.matched_since is not None:
            item.matched_since = since.get(item.uid, item.matched_since)
            wait = max(match_for, item.match_for)
            if wait and now < (due := after(item.matched_since, wait)):
                item.outcome, item.due_at = "pending", max(due, item.due_at or due)
                item.message = "It matches, but has not yet done so for long enough."
                survey.look_again(due)


def implausible(orphaned: int, accounted_for: int, empty: str | None) -> str | None:
    """A list that lost its entries makes everything look orphaned. `empty` says so, if it has none at all."""
    if empty:
        return f"{empty}, so everything would look orphaned"
    if orphaned + accounted_for >= 10 and orphaned > accounted_for:
        return f"{orphaned} of {orphaned + accounted_for} look orphaned, which is more than half"
    return None


def halt_reason(survey: Survey, max_deletions: int) -> str | None:
    candidates = survey.matched
    if candidates > max_deletions:
        why = f"{candidates} objects match, which is more than maxDeletions ({max_deletions})"
    elif survey.implausible:
        why = survey.implausible
    else:
        return None
    return f"{why}. Nothing is deleted unless a person applies a preview."


def due(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.outcome == "wouldDelete"]
