"""`warnBefore`. A notice counts only if the reaper's record has it and the object still shows its mark.

Anyone can write a mark, and tools copy it from one object to another, so a mark alone never starts a wait.
"""

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from app.cache import live
from app.cache.graph import Entry
from app.cache.records.base import Record
from app.cache.records.keep import DUE, keep_in_force
from app.cache.store import Store
from app.cleanup import limits
from app.cleanup.items import Item
from app.cleanup.limits import Survey
from app.cleanup.reapers.records import Notice, ReaperRecord, ReaperRecords, pack_notices
from app.cleanup.targets.base import Candidate, ObjectCandidate, RuleDependencies
from app.cleanup.view import resolve
from app.common.tasks import for_each
from app.common.times import after, format_time, parse_time
from app.events.event import Actor
from app.kube.discovery import UnknownKind
from app.kube.errors import Conflict, KubeError, ObjectMissing, WriteRefused
from app.records.cap import MOST_BYTES

log = structlog.get_logger()

MOST_NOTICES = 10_000
MOST_NOTICE_BYTES = 600_000
_IN_ONE_PASS = 500
_AT_ONCE = 4
# Between two notices for one object. It grows with each, so that a tool which strips the mark starts no fight.
_REST, _LONGEST_REST = 60.0, 86400.0
_NOT_GIVEN = "It waits for notice to be given, and then for warnBefore."
_STRIPPED = f"Something keeps removing {DUE}, and without that mark it stays. Notice is given again at {{}}."
_FULL = "The record of notices is full, so further objects get their notice when earlier ones have gone."

Stores = Mapping[str, Store[Record]]  # by the resource's name


class _Attempt(NamedTuple):
    again_at: datetime
    failure: str = ""
    rest: float = 0  # that followed its last mark


class Notices:
    def __init__(
        self, reaper: str, wait: float, dependencies: RuleDependencies, records: ReaperRecords, actor: Actor
    ) -> None:
        """`wait` is 0 for a reaper that gives no notices, which then only withdraws its earlier ones."""
        self._reaper = reaper
        self._wait = wait
        self._dependencies = dependencies
        self._clock = dependencies.clock
        self._records = records
        self._actor = actor
        self._attempts: dict[str, _Attempt] = {}
        self._due: dict[str, datetime] = {}  # as of the last survey
        self._lapsed: set[str] = set()  # as of the last survey: matches whose notice no longer counts
        self._seen: set[str] = set()  # only of these does a gap in the cache mean that they are gone
        self._full_until = self._clock.now()

    @property
    def are_given(self) -> bool:
        return self._wait > 0

    @property
    def _stored(self) -> Mapping[str, Notice]:
        record = self._records.get(self._reaper)
        return record.notices if record else {}

    def note(self, survey: Survey, stores: Stores) -> None:
        """Find out which of the matches have a notice."""
        now, self._due = self._clock.now(), {}
        matches = {item.uid: item for item in survey.items if item.matched_since} if self._wait else {}
        for uid, item in matches.items():
            found = _find(stores, item.resource, item.namespace, item.name, uid)
            if found and (due_at := self._due_at(found.record)):
                self._due[uid], survey.noticed[uid] = due_at, due_at <= now
        stored = self._stored
        self._seen = {uid for uid in stored if uid in matches or uid in self._seen}
        self._lapsed = {
            uid for uid in stored if uid in matches and stored[uid].given and uid not in self._due
        }
        self._attempts = {
            uid: each for uid, each in self._attempts.items() if uid in matches or now < each.again_at
        }

    def postpone(self, survey: Survey) -> list[Item]:
        """Turn what must still wait into pending items, and return those that need a notice now."""
        now, unnoticed = self._clock.now(), []
        for item in limits.due(survey.items) if self._wait else ():
            if due_at := self._due.get(item.uid):
                if not survey.noticed[item.uid]:
                    item.outcome, item.due_at = "pending", max(due_at, item.due_at or due_at)
                    item.message = f"Notice has been given. {item.message}".strip()
                    survey.look_again(due_at)
                continue
            attempt = self._attempts.get(item.uid, _Attempt(now))
            if now < attempt.again_at:
                survey.look_again(attempt.again_at)
            else:
                unnoticed.append(copy.copy(item))
            item.outcome, item.message = "pending", _NOT_GIVEN
            if attempt.failure:
                item.outcome, item.message = "failed", attempt.failure
            elif attempt.rest > _REST:
                item.message = _STRIPPED.format(format_time(attempt.again_at))
        if unnoticed and now < self._full_until:
            survey.warnings.append(_FULL)
            survey.look_again(self._full_until)
            return []
        return unnoticed[:_IN_ONE_PASS]

    def why_wait(self, candidate: Candidate) -> str | None:
        if not (self._wait and isinstance(candidate, ObjectCandidate)):
            return None
        due_at = self._due_at(candidate.subject)
        return None if due_at and due_at <= self._clock.now() else _NOT_GIVEN

    def _due_at(self, record: Record) -> datetime | None:
        """None without a notice that counts."""
        notice = self._stored.get(record.uid)
        if notice is None or not notice.given or not _is_shown(notice, record):
            return None
        keep = keep_in_force(record.annotations, _time(notice.given))
        if keep and keep.until and keep.until <= self._clock.now():  # no pass saw that it was protected
            return None
        return _time(max(notice.due, notice.given + self._wait))

    def outdated(self, items: Iterable[Item]) -> set[str]:
        """The UIDs whose notices must go, if these are the items of a survey."""
        if not (stored := self._stored):
            return set()
        matching = {item.uid for item in items if item.matched_since and self._wait} - self._lapsed
        return {uid for uid, notice in stored.items() if uid not in matching or not notice.due}

    async def give(self, items: list[Item], stores: Stores) -> None:
        """Each notice is stored before its mark, so that no mark is forgotten, and counts only afterwards."""
        now = self._clock.now()
        due = math.ceil(now.timestamp() + self._wait)
        planned = {item.uid: Notice(item.resource, item.namespace, item.name, due) for item in items}
        while planned and not self._has_room({**self._stored, **planned}):
            planned = dict(list(planned.items())[: len(planned) // 2])
        if not planned:
            self._full_until = after(now, _REST)
            return
        if not (await self._void_unshown(planned, stores) and await self._store(planned)):
            return
        marked: list[str] = []

        async def mark(item: Item) -> None:
            found = _find(stores, item.resource, item.namespace, item.name, item.uid)
            if found and await self._mark(found):
                marked.append(item.uid)
                self._report(item, found, due)

        await for_each((item for item in items if item.uid in planned), mark, at_once=_AT_ONCE)
        if marked:
            await self._dependencies.events.stored()
            given = math.ceil(self._clock.now().timestamp())
            await self._store({uid: planned[uid]._replace(given=given) for uid in marked})

    def _has_room(self, notices: Mapping[str, Notice]) -> bool:
        others = sum(each.notice_bytes for each in self._records.store if each.name != self._reaper)
        room = min(MOST_NOTICE_BYTES, MOST_BYTES // 2 - others)
        return len(notices) <= MOST_NOTICES and len(pack_notices(notices)) <= room

    async def _mark(self, found: Entry) -> bool:
        store, record = found
        now, rest = self._clock.now(), min(_REST, self._wait)
        again_at = after(now, rest)
        patch = self._patch(record.uid, resourceVersion=record.resource_version)
        try:
            path = found.resource.path(record.namespace, record.name)
            written = live.record_from(store.kind, await self._dependencies.client.bulk().patch(path, patch))
        except (Conflict, ObjectMissing):
            return False  # the change wakes the reaper, which judges it again
        except WriteRefused:
            raise
        except KubeError as error:
            why = f"It stays, because it could not be marked with {DUE}: {error}"
            self._attempts[record.uid] = _Attempt(again_at, why[:300])
            return False
        if DUE not in written.annotations:
            why = f"It stays, because the API server did not keep the annotation {DUE}."
            self._attempts[record.uid] = _Attempt(again_at, why)
            return False
        if earlier := self._attempts.get(record.uid):
            rest = min(max(4 * earlier.rest, rest), _LONGEST_REST)
        self._attempts[record.uid] = _Attempt(after(now, rest), rest=rest)
        await store.until_seen(written)
        return True

    def _report(self, item: Item, found: Entry, due: int) -> None:
        self._actor.report(
            "warn",
            kind=item.kind,
            namespace=item.namespace,
            name=item.name,
            uid=item.uid,
            reason=item.reason,
            outcome="due",
            message=item.message,
            due_at=format_time(_time(due)),
            api_version=found.resource.api_version,
        )

    async def withdraw(self, uids: set[str], stores: Stores) -> None:
        """A notice stops counting first, so that a mark which cannot be taken off means nothing."""
        notices = {uid: self._stored[uid] for uid in uids if uid in self._stored}
        to_unmark = {uid: each for uid, each in notices.items() if self._may_be_marked(stores, uid, each)}
        standing = {uid: _void(each) for uid, each in to_unmark.items() if each.due}
        if (standing and not await self._store(standing)) or not await self._void_unshown(to_unmark, stores):
            return

        async def unmark(uid: str) -> None:
            resource, namespace, name, *_ = notices[uid]
            try:
                path = (await self._dependencies.discovery.resolve(resource)).path(namespace, name)
                sent = None
                # Another reaper may withdraw its own notice meanwhile, and its patch may land before this one.
                while (patch := self._patch(uid)) != sent:
                    await self._dependencies.client.bulk().patch(path, sent := patch)
            except (Conflict, ObjectMissing):
                pass
            except KubeError as error:
                if error.passing and not isinstance(error, UnknownKind):
                    del notices[uid]  # for the next pass
                else:
                    log.warning("could not take off a mark", kind=resource, name=name, why=str(error))

        await for_each(to_unmark, unmark, at_once=_AT_ONCE)
        if notices:
            await self._store(dict.fromkeys(notices))

    def _may_be_marked(self, stores: Stores, uid: str, notice: Notice) -> bool:
        found = _find(stores, notice.resource, notice.namespace, notice.name, uid)
        return (
            not found.record.terminating if found else uid not in self._seen or notice.resource not in stores
        )

    async def _void_unshown(self, uids: Iterable[str], stores: Stores) -> bool:
        """Any reaper's notices that have lost their mark. A new mark would otherwise make them count again."""
        unshown = defaultdict[str, dict[str, Notice]](dict)
        for uid in uids:
            for reaper, notice in self._records.notices_of(uid).items():
                if notice.given and not await self._shows(stores, uid, notice):
                    unshown[reaper][uid] = notice

        def voided(these: Mapping[str, Notice], stored: Mapping[str, Notice]) -> dict[str, Notice]:
            return {uid: _void(each) for uid, each in these.items() if stored.get(uid) == each}

        return all(
            [await self._change(name, functools.partial(voided, some)) for name, some in unshown.items()]
        )

    async def _shows(self, stores: Stores, uid: str, notice: Notice) -> bool:
        """In doubt it does not, which only costs a new wait."""
        if found := _find(stores, notice.resource, notice.namespace, notice.name, uid):
            return _is_shown(notice, found.record)
        try:
            kind = await resolve(notice.resource, self._dependencies.discovery)
            record = await live.read_one(self._dependencies.client, kind, notice.namespace, notice.name)
        except KubeError:
            return False
        return record is not None and record.uid == uid and _is_shown(notice, record)

    def _patch(self, uid: str, **precondition: str) -> object:
        """Where several reapers have given notice, the mark shows the earliest time."""
        due = min((each.due for each in self._records.notices_of(uid).values() if each.due), default=None)
        mark = format_time(_time(due)) if due else None
        return {"metadata": {"uid": uid, "annotations": {DUE: mark}, **precondition}}

    async def _store(self, changes: Mapping[str, Notice | None]) -> bool:
        return await self._change(self._reaper, lambda _: changes)

    async def _change(
        self, reaper: str, changes: Callable[[Mapping[str, Notice]], Mapping[str, Notice | None]]
    ) -> bool:
        """Return whether the cache shows the change. Marks are worked out from it, so they wait until it does."""

        def change(record: ReaperRecord | None) -> dict[str, object]:
            stored = record.notices if record else {}
            notices = {**stored, **changes(stored)}
            return {"notices": pack_notices({uid: each for uid, each in notices.items() if each}) or None}

        written = await self._records.update(self._dependencies.client, reaper, change)
        cached = self._records.get(reaper)
        return cached is not None and cached.revision >= written.revision


async def withdraw_abandoned(dependencies: RuleDependencies, records: ReaperRecords) -> None:
    """A leader's duty: take off the marks of reapers that give no notices now. A restart is waited for."""
    missed: set[str] = set()
    while True:
        missing = {each.name for each in records.store if each.notices and not records.noticing[each.name]}
        for name in missing & missed:
            notices = Notices(name, 0, dependencies, records, Actor(dependencies.events, "", ""))
            try:
                await notices.withdraw(notices.outdated([]), {})
            except KubeError as error:
                log.warning("could not withdraw notices", reaper=name, why=str(error))
        missed = missing
        await dependencies.clock.sleep(_REST)


def _find(stores: Stores, resource: str, namespace: str, name: str, uid: str) -> Entry | None:
    store = stores.get(resource)
    record = None if store is None else store.get(namespace, name)
    return Entry(store, record) if store is not None and record and record.uid == uid else None


def _is_shown(notice: Notice, record: Record) -> bool:
    """A mark that says a later time than the notice misleads, as a missing one does."""
    try:
        return parse_time(record.annotations.get(DUE, "")) <= _time(notice.due)
    except ValueError:
        return False


def _void(notice: Notice) -> Notice:
    return notice._replace(due=0, given=0)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
