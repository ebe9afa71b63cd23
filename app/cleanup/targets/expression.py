"""Objects from the cache, each with what the rule's expressions gave for it.

The watches are the ordinary shared ones. An object's contents come with its watch event, or else from a live read,
and are dropped once they have been evaluated.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from app.cache.records.base import Record
from app.cache.store import Store
from app.cleanup.expressions import reading
from app.cleanup.expressions.evaluator import OVER_LIMIT, Demoted, EvaluatorFailed, GaveUp
from app.cleanup.expressions.findings import Findings, Judged
from app.cleanup.expressions.language import Answer
from app.cleanup.expressions.reading import Body
from app.cleanup.items import Item
from app.cleanup.limits import Survey
from app.cleanup.rules.expression import Expression
from app.cleanup.targets.base import NoEvidence, NotRemoved, ObjectCandidate
from app.cleanup.targets.deletion import is_half_deleted
from app.cleanup.targets.objects import ObjectTarget
from app.common.tasks import in_slices
from app.kube.errors import KubeError, Rejected
from app.kube.resources import SECRETS

# Of watch events that wait for the next pass. An object whose event does not fit is read again.
_MOST_WAITING = 4 << 20
_MOST_WAITING_IN_ALL = 32 << 20


class _Kind:
    """What is known about the objects of one kind, since it was last listed."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.lists = findings.store.lists
        self.events: deque[bytes] = deque()
        self.ranked: set[str] = set()  # the namespaces in which every object has been evaluated once


class ExpressionTarget(ObjectTarget):
    rule: Expression

    async def open(self) -> None:
        self._kinds: dict[Store[Record], _Kind] = {}
        self._waiting_bytes = 0
        self._catching_up = asyncio.Lock()
        evaluator, clock = self.dependencies.evaluator, self.dependencies.clock
        session = evaluator.session(self.rule.program, clock, self.dependencies.namespace)
        self._session = self.exit_stack.enter_context(session)
        self.exit_stack.callback(lambda: self._count_waiting(-self._waiting_bytes))
        await super().open()
        for store in self.removable.values():
            if store.kind.resource != SECRETS:  # their watch must not carry their data
                self.exit_stack.enter_context(store.feed.reading())

    async def candidates(self, survey: Survey) -> AsyncIterator[list[ObjectCandidate]]:
        """An object that changes during the pass keeps its last verdict, so that a match is not broken for it."""
        found: dict[Store[Record], list[Record]] = {}
        async for candidates in super().candidates(survey):
            for each in candidates:
                found.setdefault(each.store, []).append(each.subject)
        for store, records in found.items():
            kind = self._kind(store)
            if not await self._catch_up(kind, records):
                survey.warnings.append(
                    f"Some {store.kind.resource.name} were left out, because on one after another {OVER_LIMIT}."
                )
            kind.ranked.update(record.namespace for record in records)
            async for some in in_slices(records):
                yield [
                    ObjectCandidate(store, record, kind.findings.about(record))
                    for record in self._latest(store, some)
                ]

    async def read(self, item: Item, *, changed: bool = False) -> ObjectCandidate:
        """The verdict is that of this very version, and so are those of the siblings that stay in its place."""
        candidate = await super().read(item, changed=changed)
        store, record = candidate.store, candidate.subject
        kind = self._kind(store)
        if record.terminating and not is_half_deleted(record, self.dependencies.clock.now()):
            return ObjectCandidate(store, record, Judged(None))
        if self.rule.keep_last and record.namespace not in kind.ranked:  # as when a preview is applied
            await self._catch_up(kind, filter(self.selects, list(store.in_namespace(record.namespace))))
            kind.ranked.add(record.namespace)
        if kind.events or self._catching_up.locked():
            await self._catch_up(kind, ())

        def involved() -> list[Record]:
            return [record, *(each.record for each in kind.findings.about(record).newest)]

        await self._attempt(lambda: self._evaluate_live(kind, involved()))
        if not all(map(kind.findings.is_current, involved())):
            raise NotRemoved("pending", "It or a newer sibling has just changed.", retry=True)
        return ObjectCandidate(store, record, kind.findings.about(record))

    def would_remove(self, store: Store[Record], record: Record) -> bool:
        """Asked at each change. A version that will never be evaluated counts as a break in the match."""
        kind = self._kind(store)
        is_waiting = bool(kind.events) and kind.events[-1] is store.feed.event
        candidate = ObjectCandidate(store, record, kind.findings.about(record))
        return is_waiting and self.selects(record) and self.observer.would_remove(candidate)

    def _on_change(self, store: Store[Record], old: Record | None, new: Record | None) -> None:
        if store.kind.resource.name in self.removable:
            kind = self._kind(store)
            if new and self.selects(new):
                kind.findings.changed(new.uid)
                if (event := store.feed.event) and self._has_room_for(len(event)):
                    kind.events.append(event)
                    self._count_waiting(len(event))
            elif old:
                kind.findings.forget(old.uid)
        super()._on_change(store, old, new)

    def _kind(self, store: Store[Record]) -> _Kind:
        """A new list voids what was found, because a restored etcd gives the same versions to other contents."""
        kind = self._kinds.get(store)
        if kind is None or kind.lists != store.lists:
            while kind and kind.events:
                self._count_waiting(-len(kind.events.pop()))
            kind = self._kinds[store] = _Kind(Findings(store, self.rule.keep_last))
        return kind

    def _has_room_for(self, size: int) -> bool:
        in_all = self.dependencies.evaluator.waiting_bytes
        return self._waiting_bytes + size <= _MOST_WAITING and in_all + size <= _MOST_WAITING_IN_ALL

    def _count_waiting(self, size: int) -> None:
        self._waiting_bytes += size
        self.dependencies.evaluator.waiting_bytes += size

    def _latest(self, store: Store[Record], records: Iterable[Record]) -> Iterable[Record]:
        for record in records:
            latest = store.get(record.namespace, record.name)
            if latest is record or (latest and latest.uid == record.uid and self.selects(latest)):
                yield latest

    async def _catch_up(self, kind: _Kind, records: Iterable[Record]) -> bool:
        """Evaluate the events that wait, and then those of these objects that are still without a verdict."""
        async with self._catching_up:
            unjudged: list[Record] = []
            async for some in in_slices(records, 5000):
                unjudged += (each for each in some if not kind.findings.is_current(each))

            async def work() -> None:
                await self._evaluate_events(kind)
                await self._evaluate_live(kind, self._latest(kind.findings.store, unjudged))

            return await self._attempt(work)

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> bool:
        """Return whether the work was completed."""
        while True:
            try:
                await work()
                return True
            except Demoted:
                continue
            except GaveUp:
                return False
            except EvaluatorFailed as error:
                raise NoEvidence(
                    f"Nothing is deleted, because the evaluating process failed: {error}."
                ) from error
            except KubeError as error:
                # The error of a list can name an object that whoever reads this may not see.
                why = f"status {error.status}" if isinstance(error, Rejected) else error
                raise NoEvidence(
                    f"Nothing is deleted while {', '.join(self.removable)} cannot be read: {why}."
                ) from error

    async def _evaluate_events(self, kind: _Kind) -> None:
        events, kind.events = kind.events, deque()
        self._count_waiting(-sum(map(len, events)))
        bodies = [reading.from_event(kind.findings.store.kind.resource, each) for each in events]
        try:
            await self._evaluate(kind, bodies)
        except BaseException:
            for body in bodies if self.rule.match_for else ():  # any of them may have been a break
                self.observer.sightings.interrupt(body.uid)
            raise

    async def _evaluate_live(self, kind: _Kind, records: Iterable[Record]) -> None:
        wanted = {each.uid: each for each in records if not kind.findings.is_current(each)}
        client, store = self.dependencies.client.bulk(), kind.findings.store
        lane, team = self._session.lane, self.dependencies.namespace if wanted else None
        pages = reading.read(client, store, wanted.values(), self.rule.selector, lane)
        async with lane.place(team, "lists"), contextlib.aclosing(pages):
            async for bodies in pages:
                await self._evaluate(kind, [body for body in bodies if body.uid in wanted])

    async def _evaluate(self, kind: _Kind, bodies: list[Body]) -> None:
        resource = kind.findings.store.kind.resource
        if why := reading.blind_spot(self.rule.program, resource):
            for body in bodies:
                self._note(kind, body, Answer(error=why))
            return
        waiting = iter(bodies)
        async for answer in self._session.answers(resource, [body.json for body in bodies]):
            self._note(kind, next(waiting), answer)

    def _note(self, kind: _Kind, body: Body, answer: Answer) -> None:
        result = "error" if answer.error else "true" if answer.matches else "false"
        self.dependencies.metrics.evaluations.labels(result).inc()
        store = kind.findings.store
        record = store.get(body.namespace, body.name)
        if record is None or record.uid != body.uid or not self.selects(record):
            return
        kind.findings.put(record, body.version, answer)
        if self.rule.match_for and body.uid in self.observer.sightings.since:
            candidate = ObjectCandidate(store, record, kind.findings.about(record))
            if not self.observer.would_remove(candidate):
                self.observer.sightings.interrupt(body.uid)
