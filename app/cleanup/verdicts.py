"""What a rule can say about one object. Only `Remove` ever deletes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from app.cache.kinds import Kind
from app.cache.records.base import Record
from app.cleanup.items import PROTECTED, UNKNOWN
from app.common.times import EARLIEST, LATEST
from app.kube.resources import Resource


class Absence(NamedTuple):
    """An object that the verdict takes to be gone. The pipeline confirms that with a live read."""

    resource: Resource
    namespace: str
    name: str
    uid: str | None = None  # if given, a namesake with another UID does not count
    or_terminating: bool = False


class Witness(NamedTuple):
    """Another object that the verdict rests on. The pipeline confirms that the cache has its latest version."""

    kind: Kind[Record]
    record: Record


@dataclass(frozen=True, slots=True)
class Keep:
    why: str
    compared: bool = False  # it was found in the list that the rule compares against


@dataclass(frozen=True, slots=True)
class Unknown:
    """The evidence cannot be read. The object stays, and is reported."""

    why: str
    until: datetime | None = None
    reason: str = UNKNOWN


@dataclass(frozen=True, slots=True)
class Protected(Unknown):
    """It matches, but it is protected, or would take something protected along."""

    reason: str = PROTECTED


@dataclass(frozen=True, slots=True)
class LookAgain:
    at: datetime
    reason: str = ""  # what it will be removed for if nothing changes; with one, it is listed as pending
    why: str = "It is not due yet."


@dataclass(frozen=True, slots=True)
class Remove:
    reason: str
    message: str = ""
    absent: tuple[Absence, ...] = ()
    witnesses: tuple[Witness, ...] = ()
    orphan: bool = False  # what it owns stays
    scale_to: int | None = None  # scale it instead of deleting it
    not_before: datetime | None = None  # a grace, which even a cleanup waits through
    match_for: float = 0  # how long this one must have matched, if longer than the rule asks of all
    compared: bool = True  # it is missing from the list that the rule compares against
    mark: str = ""  # for the children that it leaves behind
    details: Mapping[str, object] = field(default_factory=dict)  # for the audit line


Verdict = Keep | Unknown | LookAgain | Remove


def remove_at(due: datetime, now: datetime, verdict: Remove) -> Verdict:
    if due in (EARLIEST, LATEST):
        return Unknown("The time at which it would be due is out of range.")
    return verdict if now >= due else LookAgain(due, verdict.reason)
