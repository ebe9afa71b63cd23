"""The guard that every removal by a rule passes, in a cluster or a cloud.

The steps are: evidence, judge, protect, limit, archive, confirm, remove, report. `survey` takes everything in
scope through the first three, and `limit` says what is due. `remove` then takes each due item through all the
steps from the start, because the survey is old by then.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from datetime import datetime

import structlog

from app.cache.graph import Entry
from app.cleanup import limits, protection
from app.cleanup.items import Item
from app.cleanup.limits import Sightings, Survey
from app.cleanup.rule import Rule
from app.cleanup.targets import target_for
from app.cleanup.targets.base import (
    AssetCandidate,
    Candidate,
    NotRemoved,
    ObjectCandidate,
    Observer,
    Result,
    RuleDependencies,
)
from app.cleanup.targets.consequences import Consequences, may_name
from app.cleanup.targets.deletion import ClusterTarget, confirm_others, going_since
from app.cleanup.targets.dependents import Dependents
from app.cleanup.targets.reporting import describe, next_change, report, report_vanished
from app.cleanup.targets.saving import Saver, effects
from app.cleanup.verdicts import Keep, LookAgain, Protected, Remove, Unknown, Verdict
from app.common.tasks import Backoff, Moment, for_each, in_slices
from app.common.times import after
from app.events.event import Actor
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError, WriteRefused

log = structlog.get_logger()

_ATTEMPTS = 5  # at one object whose requests fail, or which keeps changing
_READS_AT_ONCE = 8
# How old the check of a policy's rights may be.
_RIGHTS_TO_WATCH, _RIGHTS_TO_SHOW, _RIGHTS_TO_REMOVE = 600.0, 10.0, 1.0
_NO_WAIT = 0.2  # evidence this young counts as just read


class Pipeline:
    def __init__(
        self,
        rule: Rule,
        dependencies: RuleDependencies,
        sightings: Sightings,
        wake: Callable[[], object] = lambda: None,
        period: float | None = None,
    ) -> None:
        """`wake` and `period` are a reaper's, which surveys again and again."""
        self._rule = rule
        self._period = period
        self._dependencies = dependencies
        self._bulk_client = dependencies.client.bulk()
        self._clock = dependencies.clock
        self._sightings = sightings
        self._settling = limits.Settling(rule.settles_for)
        self._flow = limits.Flow(self._clock.monotonic)
        self._has_logged_error = False
        self.listing_time = limits.TimeShare()
        observer = Observer(wake, sightings, self._would_remove, period, self.listing_time)
        self.target = target_for(rule, dependencies, observer)
        self._saver = saver = Saver(rule, self.target.graph, dependencies)
        self._dependents = Dependents(
            self.target.graph,
            dependencies,
            lambda record: saver.undo_for > 0 or rule.heeds(record, self.target.evidence),
            self.listing_time,
        )
        self._surveyed_at = self._clock.monotonic()
        self._chosen: set[str] = set()  # by a cleanup
        self.why_wait: Callable[[Candidate], str | None] = lambda _: None  # a reaper's own limits
        self.on_send: Callable[[str], None] = lambda _: None  # with the UID, once nothing stands in the way
        self.on_wait: Callable[[str | None], None] = lambda _: None  # with the reason, and None at its end

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator["Pipeline"]:
        with self.target.exit_stack:
            await self._require_rights(_RIGHTS_TO_WATCH)
            await self.target.open()
            yield self
        # So that any replica can restore a cleanup that has ended.
        if not self._period and self._dependencies.archive:
            await self._dependencies.archive.flush()

    async def _require_rights(self, max_age: float) -> None:
        if scope := self._dependencies.scope:
            await scope.require_rights(max_age)

    # Evidence

    async def survey(self) -> Survey:
        """Judge everything in scope, or raise `NoEvidence`."""
        await self._require_rights(_RIGHTS_TO_WATCH)
        await self.target.ready()
        self.target.require_evidence()
        self._sightings.interrupted, self._sightings.resting_on = set(), {}
        survey, orphaned, accounted_for = Survey(), 0, set[str]()
        async for candidate, verdict, now in self._verdicts(survey):
            if isinstance(verdict, Keep):
                if verdict.compared:
                    accounted_for.add(candidate.uid)
            elif (item := describe(self._rule, candidate, verdict, now)).reason:
                survey.items.append(item)
                if isinstance(verdict, Remove) and item.matched_since:
                    orphaned += verdict.compared
                    for absence in verdict.absent if self._rule.match_for else ():
                        key = (absence.resource.name, absence.namespace, absence.name)
                        self._sightings.resting_on.setdefault(key, set()).add(item.uid)
            if wake_at := next_change(candidate, verdict, now):
                survey.look_again(wake_at)
        if survey.items:
            await self._require_rights(_RIGHTS_TO_SHOW)
        self.target.require_evidence()
        if self._period or self._rule.doubts_halt_cleanups:
            survey.implausible = self._rule.implausible(orphaned, len(accounted_for), self.target.evidence)
        self._settling.note(survey, accounted_for, self._clock.now())
        return survey

    async def _verdicts(self, survey: Survey) -> AsyncIterator[tuple[Candidate, Verdict, datetime]]:
        """What would be removed is judged a second time, once the graph has all that would go with it."""
        self._dependents.withdraw()
        matches: list[tuple[ObjectCandidate, Remove]] = []
        async for candidates in self.target.candidates(survey):
            now = self._clock.now()  # after the last read, or a slow pass would count as two
            for candidate in candidates:
                verdict = self._judge(candidate, now)
                is_going = going_since(candidate, now)
                if isinstance(verdict, Remove) and isinstance(candidate, ObjectCandidate) and not is_going:
                    matches.append((candidate, verdict))
                else:
                    yield candidate, verdict, now
        self._surveyed_at = self._clock.monotonic()
        if not matches:
            return
        self.target.require_evidence()
        await self._dependents.cover(each.item() for each, _ in matches)
        consequences = Consequences(self.target, [each for each, _ in matches])
        await consequences.ask_what_may_be_named()
        async for some in in_slices(matches):
            now = self._clock.now()
            for match, first in some:
                # What a marker says does not depend on the graph, which can only add a protection.
                verdict = self._judge(match, now, first if self._rule.rests_on_own_marker else None)
                if isinstance(verdict, Remove) and verdict.scale_to is None:
                    consequences.add(match, verdict)
                yield match, verdict, now
        survey.warnings += await consequences.warnings(self._dependents, self._saver)
        survey.warnings += consequences.note_taken_along(survey.items)

    # Judge

    def _judge(self, candidate: Candidate, now: datetime, by_rule: Remove | None = None) -> Verdict:
        """`by_rule` is what the rule has already said of this version."""
        subject = candidate.subject
        if isinstance(candidate, ObjectCandidate):
            if candidate.subject.unreadable:
                return Unknown(candidate.store.why_unreadable(candidate.subject))
            if self._rule.rests_on_own_marker and protection.is_derived(
                Entry(candidate.store, candidate.subject)
            ):
                return Keep("its marker is a copy of its controller's")
        try:
            if not (by_rule or self._rule.selects(subject)):
                return Keep("the rule no longer selects it")
            verdict = by_rule or self._rule.judge(subject, candidate.evidence, now)
            if isinstance(verdict, Remove | LookAgain) and not going_since(candidate, now):
                return self._protect(candidate, verdict, now) or verdict
        except Exception as error:  # one odd object must not stop the others
            if not self._has_logged_error:
                self._has_logged_error = True
                log.exception("a rule failed on an object", rule=self._rule.type, name=subject.name)
            return Unknown(f"The rule failed on it with {type(error).__name__}; the log has the details.")
        return verdict

    def _would_remove(self, candidate: Candidate) -> bool:
        return isinstance(self._judge(candidate, self._clock.now()), Remove)

    # Protect

    def _protect(self, candidate: Candidate, verdict: Remove | LookAgain, now: datetime) -> Unknown | None:
        if isinstance(candidate, AssetCandidate):
            return protection.of_asset(candidate.subject)
        graph = self.target.graph
        # Marks against pruning say nothing against scaling down.
        marks = not (isinstance(verdict, Remove) and verdict.scale_to is not None)
        own_marks = marks and not self._rule.asks_to_go(candidate.subject)
        if own := protection.of_object(candidate.subject, now, graph, prune_marks=own_marks):
            return own
        dependents = (
            graph.dependents(candidate.subject, orphan=verdict.orphan) if isinstance(verdict, Remove) else []
        )
        found = protection.of_dependents(dependents, now, graph, prune_marks=marks)
        if found and self._dependencies.namespace:
            named = [each for each in dependents if may_name(self.target, each.resource)]
            found = protection.of_dependents(named, now, graph, prune_marks=marks) or Protected(
                "A protected object would go with it. That object's kind is not shown to this account."
            )
        return found or self._dependents.doubt_about(candidate.item, dependents)

    # Limit

    def limit(self, survey: Survey, since: Mapping[str, datetime], match_for: float) -> str | None:
        """Postpone what has not matched for long enough, and return why nothing at all may go, if that is so."""
        limits.await_match_for(survey, since, match_for, self._clock.now())
        others_work = self._period and (self._dependencies.taken or self._dependencies.being_saved)
        for item in limits.due(survey.items) if others_work else ():
            if why := self._why_taken(item) or self._saver.why_postpone(item.uid):
                item.outcome, item.message = "pending", why
                survey.look_again(after(self._clock.now(), 1))
        if not self._period:
            self._chosen.update(item.uid for item in limits.due(survey.items))
        # A counter that first appears at one would hide that deletion from `rate()`.
        for kind, reason in {(item.kind, item.reason) for item in survey.items if item.outcome != "kept"}:
            self._dependencies.metrics.deleted.labels(kind, self._rule.type, reason)
        return limits.halt_reason(survey, self._rule.max_deletions)

    def _why_taken(self, item: Item) -> str | None:
        """A reaper leaves alone what a running cleanup has chosen, so that the cleanup's record tells the story."""
        cleanup = self._dependencies.taken_by(item.uid) if self._period else None
        return cleanup and f"The cleanup {cleanup} has taken it."

    def _require_due(self, item: Item, candidate: Candidate) -> Remove:
        now = self._clock.now()
        match verdict := self._judge(candidate, now):
            case Keep():
                raise NotRemoved("kept", f"It no longer matches: {verdict.why}.")
            case Unknown():
                raise NotRemoved("kept", verdict.why, verdict.reason)
            case LookAgain():
                raise NotRemoved("pending", verdict.why)
        if why := self._why_taken(item) or self._saver.why_wait(item.uid) or self.why_wait(candidate):
            raise NotRemoved("pending", why, retry_at=after(now, 1))
        if item.uid in self._sightings.interrupted:
            raise NotRemoved("pending", "Its match was interrupted, so matchFor starts again.")
        if verdict.not_before and now < verdict.not_before:
            raise NotRemoved("pending", "It is in its grace.", retry_at=verdict.not_before)
        return verdict

    # Archive

    async def _save_ahead(self, items: list[Item], actor: Actor) -> None:
        due: list[tuple[ObjectCandidate, Remove]] = []

        async def consider(item: Item) -> None:
            with contextlib.suppress(NotRemoved, KubeError):  # its removal meets the same, and reports it
                candidate = await self.target.read(item)
                verdict = self._require_due(item, candidate)
                if verdict.scale_to is None and not candidate.subject.terminating:
                    due.append((candidate, verdict))

        await for_each(items, consider, at_once=min(len(items), _READS_AT_ONCE))
        await self._saver.save_ahead(due, actor)

    # Confirm

    @contextlib.asynccontextmanager
    async def _confirmed(
        self, item: Item, candidate: Candidate, verdict: Remove, judged: Moment, actor: Actor
    ) -> AsyncIterator[KubeClient]:
        """Wait for a request slot first, so that no queue lies between the last checks and the removal."""
        if isinstance(candidate, AssetCandidate):  # the cloud's requests need no slot
            yield self._dependencies.client
            return
        asked_at, requests = self._clock.monotonic(), len(verdict.witnesses) + len(verdict.absent) + 1
        async with self._bulk_client.reserved(requests) as client:
            paced = client.paced()
            await self._dependents.refresh(paced)
            copy = await self._saver.saved(candidate, verdict, actor, paced)
            if self.target.graph.is_namespace(candidate.subject):
                await self._dependents.confirm_contents(paced, candidate.subject.name)
            await self.target.renew_lists(paced)
            if self._clock.monotonic() - asked_at > _NO_WAIT:
                candidate = await self.target.after_wait(candidate)
            self.target.require_evidence()
            if judged.has_passed:
                self._require_due(item, candidate)
            try:
                await confirm_others(verdict, client)
            except KubeError as error:
                # It may be this one read that is refused, and that must not stop the other objects.
                self.target.require_evidence()
                why = f"It stays, because a live read to confirm the reason failed: {error}"
                raise NotRemoved("failed", why[:300], retry=error.passing) from error
            self.on_send(item.uid)
            with self._saver.deleting(copy):
                yield client.fenced(self.target.require_evidence, self.target.require_recent_lists)

    # Remove and report

    async def remove(self, items: list[Item], actor: Actor, done: Callable[[Item, Result], None]) -> None:
        """Update each item with its outcome. Raises `NoEvidence` as soon as the evidence is lost."""

        async def remove_one(item: Item) -> None:
            result = await self._remove_with_retries(item, actor)
            item.outcome, item.message = result.outcome, result.message
            item.reason, item.due_at = result.reason or item.reason, result.retry_at
            self._flow.sent += result.sent
            if result.sent and result.gone:
                result.gone.add_done_callback(functools.partial(report_vanished, actor, item))
            if result.outcome in ("kept", "alreadyGone"):
                self._saver.release(item.uid)
            done(item, result)

        if cleanup := actor.operation:
            self._chosen.update(item.uid for item in items)
            self._dependencies.taken[cleanup] = self._chosen
            self.target.exit_stack.callback(self._dependencies.taken.pop, cleanup, None)
        if items and isinstance(self.target, ClusterTarget):
            await self._require_rights(0)
            self.target.require_evidence()
            await self._dependents.cover(items, since=self._surveyed_at)
        for stage in self._saver.in_turns(items):
            async with self._saver.holding(stage, self.on_wait):
                if self._saver.undo_for:
                    await self._save_ahead(stage, actor)
                if width := self.target.own_width:
                    await for_each(stage, remove_one, at_once=width)
                else:
                    with self._flow.measured():
                        await self._in_shared_slots(stage, remove_one)

    async def _in_shared_slots(self, items: list[Item], work: Callable[[Item], Awaitable[None]]) -> None:
        for done, item in enumerate(items):
            wanted, is_quick = len(items) - done, self._flow.is_quick
            async with self._dependencies.share_of_slots(wanted, is_quick=is_quick) as share:
                if share > 1:
                    await for_each(items[done:], work, at_once=share)
                    return
                await work(item)  # and then it asks again, since more slots may have come free
                await asyncio.sleep(0)  # an object that is already gone has made it wait for nothing

    async def _remove_with_retries(self, item: Item, actor: Actor) -> Result:
        backoff, in_doubt = Backoff(0.2, 2), False
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                result = await self._remove(item, actor)
            except NotRemoved as ending:
                result = ending.result
            except WriteRefused:
                raise
            except KubeError as error:
                result = Result("failed", f"Could not delete it: {error}"[:300], retry=error.passing)
            except asyncio.CancelledError:
                report(actor, item, Result("failed", "A delete may have been on its way."), "interrupted")
                raise
            result.in_doubt = in_doubt = in_doubt or (
                result.outcome == "failed" and result.sent and result.retry
            )
            if result.sent:
                report(actor, item, result, "accepted" if result.gone else result.outcome)
            if not (result.retry and attempts_left):
                break
            await self._clock.sleep(backoff.next())
        return result

    async def _remove(self, item: Item, actor: Actor) -> Result:
        target = self.target
        for attempt in range(_ATTEMPTS):
            await self._require_rights(_RIGHTS_TO_REMOVE)
            target.require_evidence()
            candidate = await target.read(item, changed=attempt > 0)
            target.require_evidence()
            if isinstance(target, ClusterTarget) and going_since(candidate, self._clock.now()):
                return target.under_way(candidate.store, candidate.subject)
            verdict, judged = self._require_due(item, candidate), Moment()
            if scope := target.scope_witnesses(candidate):
                verdict = dataclasses.replace(verdict, witnesses=verdict.witnesses + scope)
            node, freed = effects(target.graph, candidate, verdict)
            with contextlib.suppress(Conflict):
                confirmed = functools.partial(self._confirmed, item, candidate, verdict, judged, actor)
                result = await target.remove(candidate, verdict, confirmed)
                result.reason, result.details = verdict.reason, verdict.details
                result.node, result.freed = node, freed
                result.message = result.message or verdict.message
                return result
        return Result("failed", "It kept changing between the decision and the delete.", retry=True)
