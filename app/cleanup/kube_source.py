"""A Kubernetes rule at work: surveys from the cache, and deletes that pass the guard."""

import contextlib
import functools
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from app.cache import live
from app.cache.cache import staleness
from app.cache.kinds import kind_of
from app.cache.records.base import Record
from app.cache.store import Store
from app.cleanup import guard
from app.cleanup.deletion import Deletions, is_half_deleted, why_still_there
from app.cleanup.items import PROTECTED, UNKNOWN, Item
from app.cleanup.source import NoEvidence, Observer, Result, Source, Surroundings, Survey
from app.cleanup.verdicts import Absence, Keep, LookAgain, Remove, Spared, Unknown, Verdict, Witness
from app.cleanup.view import View
from app.common.tasks import in_slices
from app.common.times import after, utcnow
from app.events.event import Actor
from app.kube.errors import Conflict, KubeError
from app.kube.selectors import parse_selector

if TYPE_CHECKING:
    from app.cleanup.kube_rule import KubeRule

_JUDGEMENTS = 5  # of one object that keeps changing under us
_STUCK_AFTER = 3.0


class KubeSource(Source):
    def __init__(self, rule: "KubeRule", view: View, surroundings: Surroundings, observer: Observer) -> None:
        self.view = view
        self.client = surroundings.client
        self.deletions = Deletions(surroundings.client)
        self.held = contextlib.ExitStack()  # released when the rule is closed
        self._rule = rule
        self._observer = observer
        self.targets = {view[name].kind.resource.name: view[name] for name in rule.targets()}
        self._evidence = [view[name] for name in rule.evidence()]
        self._selector = parse_selector(rule.selector)
        self.covers = functools.lru_cache(4096)(
            lambda namespace: guard.in_scope(namespace, rule.namespaces, surroundings.own_namespace)
        )
        self._discovery = surroundings.discovery
        self._broken: set[str] = set()  # UIDs whose match has been interrupted since the survey
        self._resting_on: dict[tuple[str, str, str], set[str]] = {}  # an absence, and the UIDs it condemns

    def listen_to(self, store: Store[Record]) -> None:
        self.held.enter_context(
            store.subscribed(functools.partial(self._on_change, store), self._on_freshness)
        )

    async def ready(self) -> None:
        for store in self.view.stores:
            await store.settled()

    async def survey(self) -> Survey:
        self._require_evidence()
        lists = [store.lists for store in self.view.stores]
        survey = Survey()
        self._resting_on, self._broken = {}, set()
        for store in list(self.targets.values()):
            async for records in in_slices(self.in_scope(store)):
                now = utcnow()
                for record in records:
                    if self.selects(store, record) and (item := self._describe(store, record, survey, now)):
                        survey.items.append(item)
        self._require_evidence()
        if lists != [store.lists for store in self.view.stores]:
            raise NoEvidence("The cache was listed again in the middle of a pass.")
        survey.implausible = self._rule.implausible(survey.matched, survey.accounted_for, self.view)
        return survey

    def in_scope(self, store: Store[Record]) -> Iterator[Record]:
        for namespace in store.table.namespaces():
            if not namespace or self.covers(namespace):
                yield from store.in_namespace(namespace)

    def selects(self, store: Store[Record], record: Record) -> bool:
        place = record.namespace if store.kind.resource.namespaced else record.name
        return self._rule.concerns(record) and self.covers(place) and self.selected_by_labels(record)

    def selected_by_labels(self, record: Record) -> bool:
        return self._selector.matches(record.labels)

    def _judge(self, store: Store[Record], record: Record, now: datetime) -> Verdict:
        if not self.selects(store, record):
            return Keep("the rule no longer selects it")
        return self._rule.judge(record, self.view, now)

    def _describe(self, store: Store[Record], record: Record, survey: Survey, now: datetime) -> Item | None:
        verdict = self._rule.judge(record, self.view, now)
        if isinstance(verdict, Keep):
            survey.accounted_for += verdict.compared
            return None
        resource = store.kind.resource
        item = Item(resource.kind, record.namespace, record.name, record.uid, UNKNOWN, "kept")
        item.resource, item.stage = resource.name, self._rule.stage(store.kind)
        if isinstance(verdict, Spared):
            item.reason, item.message, item.due_at = PROTECTED, verdict.why, verdict.until
            if verdict.until:
                survey.look_again(verdict.until)
        elif isinstance(verdict, Unknown):
            item.message = verdict.why
        elif record.deleted_at is not None and not is_half_deleted(record, after(now, -_STUCK_AFTER)):
            stuck_at = after(record.deleted_at, _STUCK_AFTER)
            item.reason, item.message = verdict.reason or "Terminating", why_still_there(record, resource)
            item.outcome = "stuck" if now >= stuck_at else "pending"
            if now < stuck_at:
                survey.look_again(stuck_at)
        elif protected := guard.protection(record.annotations, now):
            item.reason, (item.message, item.due_at) = PROTECTED, protected
            if item.due_at:
                survey.look_again(item.due_at)
        elif isinstance(verdict, LookAgain):
            item.reason, item.outcome, item.due_at = verdict.reason, "pending", verdict.at
            item.message = "It is not due yet."
            survey.look_again(verdict.at)
        else:
            item.reason, item.outcome, item.message = verdict.reason, "wouldDelete", verdict.message
            item.matched_since, item.due_at = now, verdict.not_before
            for absence in verdict.absent if self._rule.match_for else ():
                key = (absence.resource.name, absence.namespace, absence.name)
                self._resting_on.setdefault(key, set()).add(record.uid)
        return item if item.reason else None

    async def remove(self, item: Item, actor: Actor) -> Result:
        self._require_evidence()
        store = self.targets.get(item.resource)
        if store is None:
            return Result("kept", f"The rule cannot see {item.resource} now.", UNKNOWN)
        record = store.get(item.namespace, item.name)
        for _ in range(_JUDGEMENTS):
            if record is None or record.uid != item.uid:
                return Result("alreadyGone", "Another object has its name now." if record else "")
            try:
                return await self._remove(store, record, actor)
            except Conflict:
                record = await live.read_one(self.client, store.kind, item.namespace, item.name)
                if record and self._rule.match_for:  # the versions in between may hold a break in the match
                    await store.until_seen(record)
        return Result("failed", "It kept changing between the decision and the delete.", retry=True)

    async def _remove(self, store: Store[Record], record: Record, actor: Actor) -> Result:
        self._require_evidence()
        now = utcnow()
        if record.terminating and not is_half_deleted(record, now):
            return self.deletions.under_way(store, record)
        if protected := guard.protection(record.annotations, now):
            return Result("kept", protected[0], PROTECTED)
        match verdict := self._judge(store, record, now):
            case Keep(why):
                return Result("kept", f"It no longer matches: {why}.")
            case Unknown(why):
                return Result("kept", why, PROTECTED if isinstance(verdict, Spared) else UNKNOWN)
            case LookAgain():
                return Result("pending", "It is not due yet.")
        if record.uid in self._broken:
            return Result("pending", "Its match was interrupted, so matchFor starts again.")
        if verdict.not_before and now < verdict.not_before:
            return Result("pending", "It is in its grace.", retry_at=verdict.not_before)
        if objection := await self._objection(verdict):
            return objection
        result = await self.delete(store, record, verdict, actor)
        result.reason, result.details = verdict.reason, verdict.details
        return result

    async def delete(self, store: Store[Record], record: Record, verdict: Remove, actor: Actor) -> Result:
        """The last step, for a record that has passed every check."""
        result = await self.deletions.delete(
            store, record, self._require_evidence, "Orphan" if verdict.orphan else "Background"
        )
        result.message = result.message or verdict.message
        return result

    async def _objection(self, verdict: Remove) -> Result | None:
        """Check by live reads what the verdict says of other objects."""
        try:
            for witness in verdict.witnesses:
                if not await self._is_current(witness):
                    kind = witness.kind.resource.kind
                    return Result("pending", f"The {kind} has just changed.", retry=True)
            for absence in verdict.absent:
                if present := await self._contradiction(absence):
                    return present
        except KubeError as error:
            # It may be this one read that is refused, and that must not stop the other objects.
            self._require_evidence()
            why = f"It stays, because a live read to confirm the reason failed: {error}"
            return Result("failed", why[:300], retry=error.passing)
        return None

    async def _is_current(self, witness: Witness) -> bool:
        found = await live.read_one(self.client, witness.kind, witness.record.namespace, witness.record.name)
        return found is not None and found.resource_version == witness.record.resource_version

    async def _contradiction(self, absence: Absence) -> Result | None:
        what = f"{absence.resource.kind} {absence.name}"
        found = await live.read_one(self.client, kind_of(absence.resource), absence.namespace, absence.name)
        if (
            found is None
            or absence.uid not in (None, found.uid)
            or (absence.or_terminating and found.terminating)
        ):
            return None
        return Result("kept", f"A live read shows that the {what} exists.")

    async def is_outdated(self) -> bool:
        for name in (*self._rule.targets(), *self._rule.evidence()):
            if isinstance(name, str) and not self.view[name].fresh:
                with contextlib.suppress(KubeError):
                    if await self._discovery.resolve(name) != self.view[name].kind.resource:
                        return True
        return False

    async def why_stuck(self, item: Item) -> str:
        if (store := self.targets.get(item.resource)) is None:
            return item.message
        record = store.get(item.namespace, item.name)
        return why_still_there(record, store.kind.resource) if record and record.terminating else item.message

    def _require_evidence(self) -> None:
        if why := staleness(*self.view.stores, *self.targets.values()):
            raise NoEvidence(f"Nothing is deleted while {why}.")

    def _on_freshness(self) -> None:
        self._observer.forget()
        self._observer.wake()

    def _on_change(self, store: Store[Record], old: Record | None, new: Record | None) -> None:
        if new is None and old is not None:
            self.deletions.saw_gone(old.uid)
        name = store.kind.resource.name
        if new is not None and not new.terminating:
            for uid in self._resting_on.pop((name, new.namespace, new.name), ()):
                self._note_break(uid)
        if self.wakes_for(store):
            self._observer.wake()
        if name in self.targets and any(record and self.selects(store, record) for record in (old, new)):
            self._observer.wake()
            if self._rule.match_for and old is not None and not (new and self.would_remove(new, store)):
                self._note_break(old.uid)
            if new is None and old is not None:
                self._broken.discard(old.uid)

    def _note_break(self, uid: str) -> None:
        self._broken.add(uid)
        self._observer.forget(uid)

    def wakes_for(self, store: Store[Record]) -> bool:
        """Whether any change of this kind may change a verdict."""
        return store in self._evidence

    def would_remove(self, record: Record, store: Store[Record]) -> bool:
        now = utcnow()
        return not guard.protection(record.annotations, now) and isinstance(
            self._judge(store, record, now), Remove
        )
