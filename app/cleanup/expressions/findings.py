"""What is remembered of each object, in place of the object: what a rule's expressions gave for one version."""

import heapq
from datetime import datetime
from typing import NamedTuple

import msgspec

from app.cache.records.base import Record, share
from app.cache.store import Store
from app.cleanup.expressions.language import Answer
from app.cleanup.verdicts import Witness
from app.common.times import format_time, is_plausible

Group = tuple[str, str]  # a namespace, and the value of groupBy or an owner's UID


class Finding(msgspec.Struct, frozen=True, gc=False):
    version: str
    since: datetime | None = None  # only a match has one
    group: Group | None = None  # only a match has one, and only with keepLast
    error: str = ""


class Judged(NamedTuple):
    """The evidence about one object."""

    finding: Finding | None
    newest: tuple[Witness, ...] = ()  # those of its group that keepLast keeps


class Findings:
    """Of one rule about one kind."""

    def __init__(self, store: Store[Record], keep_last: int) -> None:
        self.store = store
        self._keep_last = keep_last
        self._by_uid: dict[str, Finding] = {}
        self._members: dict[Group, dict[str, str]] = {}  # the name of each UID
        self._newest: dict[Group, tuple[Witness, ...]] = {}

    def get(self, uid: str) -> Finding | None:
        return self._by_uid.get(uid)

    def is_current(self, record: Record) -> bool:
        finding = self._by_uid.get(record.uid)
        return finding is not None and finding.version == record.resource_version

    def about(self, record: Record) -> Judged:
        finding = self._by_uid.get(record.uid)
        return Judged(finding, self._newest_of(finding.group) if finding and finding.group else ())

    def put(self, record: Record, version: str, answer: Answer) -> None:
        """`record` is any version of the object."""
        self.forget(record.uid)
        if version == record.resource_version:
            version = record.resource_version  # one string for both
        since = answer.since or record.created_at
        if not answer.matches:
            finding = Finding(version, error=share(answer.error))
        elif not is_plausible(since):
            finding = Finding(version, error=f"its age would count from {format_time(since)}")
        elif self._keep_last:
            group = share((record.namespace, _owner(record) if answer.group is None else answer.group))
            finding = Finding(version, since, group)
            self._members.setdefault(group, {})[record.uid] = record.name
            self._newest.pop(group, None)
        else:
            finding = Finding(version, since)
        self._by_uid[record.uid] = finding

    def changed(self, uid: str) -> None:
        finding = self._by_uid.get(uid)
        if (
            finding
            and finding.group
            and any(e.record.uid == uid for e in self._newest.get(finding.group, ()))
        ):
            del self._newest[finding.group]

    def forget(self, uid: str) -> None:
        self.changed(uid)
        if (finding := self._by_uid.pop(uid, None)) and finding.group:
            del self._members[finding.group][uid]
            if not self._members[finding.group]:
                del self._members[finding.group]
                self._newest.pop(finding.group, None)

    def _newest_of(self, group: Group) -> tuple[Witness, ...]:
        """A sibling that is unknown or on its way out takes no place, so a doubt keeps one more of the others."""
        if group not in self._newest:
            ranked = (
                (self._by_uid[uid].since, record.created_at, name, record)
                for uid, name in self._members[group].items()
                if (record := self.store.get(group[0], name)) and record.uid == uid
                if not (record.terminating or record.unreadable)
            )
            newest = heapq.nlargest(self._keep_last, ranked)
            self._newest[group] = tuple(Witness(self.store.kind, each[-1]) for each in newest)
        return self._newest[group]


def _owner(record: Record) -> str:
    """Objects that have no owner make one group."""
    owner = record.controller or next(iter(record.owners), None)
    return owner.uid if owner else ""
