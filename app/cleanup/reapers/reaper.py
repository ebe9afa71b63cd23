"""One rule, kept running. Every replica surveys, so all can answer; only the leader deletes."""

import asyncio
import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime

import structlog

from app.cleanup import limits
from app.cleanup.items import Item, Outcome, in_order
from app.cleanup.limits import Sightings, Survey
from app.cleanup.models import CleanupItem, PolicyReference, ReaperConfig, ReaperTotals, ReaperView
from app.cleanup.pipeline import Pipeline
from app.cleanup.reapers.hourly import HourlyLimit
from app.cleanup.reapers.notices import Notices, Stores
from app.cleanup.reapers.records import ReaperRecord, ReaperRecords
from app.cleanup.targets.base import NoEvidence, NotSaved, Result, RuleDependencies
from app.cleanup.targets.deletion import ClusterTarget
from app.cleanup.targets.idle import release_leases
from app.common.tasks import Backoff, Signal, unless
from app.common.times import after
from app.events.event import Actor
from app.kube.client import until_done
from app.kube.errors import KubeError, WriteRefused
from app.operations.leadership import Leadership

log = structlog.get_logger()

MAX_CANDIDATES = 100
_STARTING = "Its first lists are under way."
_SHORTEST_REST = 0.05
_REST_PER_CPU_SECOND = 10  # a busy cluster wakes a reaper all the time; this bounds its share of the core
_MOST_CHARGED = 0.5  # CPU seconds for one pass, since the clock also counts other tasks' work


class Reaper:
    def __init__(
        self,
        config: ReaperConfig,
        dependencies: RuleDependencies,
        records: ReaperRecords,
        leadership: Leadership,
        policy: PolicyReference | None = None,
    ) -> None:
        self.config = config
        self.policy = policy
        self.on_result: Callable[[], object] = lambda: None  # called when it may have something new to show
        self.sightings = Sightings()
        self.halt_reason: str | None = None
        self._dependencies = dependencies
        self._clock = dependencies.clock
        self._records = records
        self._leadership = leadership
        if policy is None:  # every replica reads the same policies, but each has its own configuration file
            described = f"{config.model_dump_json(exclude_defaults=True)} {dependencies.read_only}"
            leadership.reapers[config.name] = hashlib.sha256(described.encode()).hexdigest()[:8]
        self._actor = Actor(dependencies.events, f"reaper:{config.name}", config.rule.type)
        name, wait = config.name, config.warn_before if config.armed and not dependencies.read_only else 0
        self._notices = Notices(name, wait, dependencies, records, self._actor)
        self._hourly = HourlyLimit(name, config.max_deletions_per_hour, dependencies, records)
        label = policy.kind if policy else config.name  # the series of a policy would outlast it
        self._pass_seconds = dependencies.metrics.reaper_pass_seconds.labels(label)
        self._last_success = dependencies.metrics.reaper_last_success.labels(label)
        self._woken, self._totals_changed = Signal(), Signal()
        self._unstored = ReaperTotals()
        self._backoff = Backoff(0.5, config.period if config.rule.polls else min(10, config.period))
        self._unsaved: str | None = None  # it stays halted for this until a try works
        self._failed: dict[str, Item] = {}
        self._retry_at = self._clock.now()
        self._counts: Counter[Outcome] = Counter()
        self._candidates: list[Item] = []
        self._warnings: list[str] = []
        self._last_pass: tuple[datetime, float] | tuple[None, None] = (None, None)
        self._last_success_at: datetime | None = None
        self._next_pass_at: datetime | None = None

    def on_record_change(self, old: ReaperRecord | None, new: ReaperRecord | None) -> None:
        if (record := new or old) and record.name == self.config.name:
            before, now = (r and (r.paused_by, r.unreadable, r.hourly, r.notices) for r in (old, new))
            if before != now:
                self._woken()

    @property
    def why_halted(self) -> str | None:
        """For callers: `halt_reason` is only what this replica's own passes found."""
        name = self.config.name
        not_run = None if self.policy else self._leadership.why_not_run(name)
        unsaved = None if self._leadership.leading else self._records.why_unsaved(name)
        return not_run or self._records.why_unreadable(name) or self.halt_reason or unsaved

    @property
    def view_bytes(self) -> int:
        """Roughly, so that a page of reapers can be cut before their views are made."""
        return 600 + 350 * len(self._candidates) + sum(map(len, self._warnings))

    @property
    def is_starting(self) -> bool:
        """It has not found out yet whether it can work."""
        return self.halt_reason == _STARTING or (self.halt_reason is None and self._last_pass[0] is None)

    def view(self) -> ReaperView:
        config = self.config
        paused_by = self._records.paused_by(config.name)
        return ReaperView(
            name=config.name,
            policy=self.policy,
            rule=config.rule,
            every=config.period,
            armed=config.armed,
            paused=paused_by is not None,
            paused_by=paused_by,
            halted=self.why_halted is not None,
            halt_reason=self.why_halted,
            last_pass_at=self._last_pass[0],
            last_pass_seconds=self._last_pass[1],
            last_success_at=self._last_success_at,
            next_pass_at=self._next_pass_at,
            counts=self._counts,
            candidates=[CleanupItem.of(item) for item in self._candidates],
            warnings=self._warnings,
            totals=self._records.totals(config.name),
        )

    async def run(self) -> None:
        # The marks of any other count as abandoned, so they go even if it is halted.
        noticing = Counter([self.config.name] if self._notices.are_given else [])
        self._records.noticing += noticing
        try:
            await self._run()
        finally:
            self._records.noticing -= noticing

    async def _run(self) -> None:
        while True:
            try:
                pipeline = Pipeline(
                    self.config.rule, self._dependencies, self.sightings, self._woken, self.config.period
                )
                pipeline.why_wait = lambda each: self._notices.why_wait(each) or self._hourly.why_wait()
                pipeline.on_send = self._hourly.spend
                async with pipeline.opened():
                    self._halt(_STARTING, quietly=True)
                    await pipeline.target.ready()
                    await self._run_passes(pipeline)
            except NoEvidence as error:
                self._halt(str(error))
            except KubeError as error:
                self._halt(f"Nothing is deleted, because {error}.")
            except Exception as error:
                self._halt(f"An unexpected {type(error).__name__} stopped it; the log has the details.")
                raise
            await self._clock.sleep(self._backoff.next())

    async def on_duty(self) -> None:
        """The leader's part: act on what waited for a leader, and store the totals."""
        self._woken()
        client = self._dependencies.client

        async def store_totals() -> None:
            await self._records.store.until(lambda: self._records.store.fresh)
            storing = self._unstored.model_copy()
            await self._records.add_totals(client, self.config.name, storing)
            self._unstored.deleted -= storing.deleted
            self._unstored.failed -= storing.failed

        while True:
            await self._totals_changed.wait()
            await until_done(
                store_totals, lambda error: log.warning("could not store totals", why=str(error))
            )
            await asyncio.sleep(1)

    async def _run_passes(self, pipeline: Pipeline) -> None:
        while True:
            began, started, cpu = self._clock.now(), time.monotonic(), time.thread_time()
            try:
                survey = await pipeline.survey()
                # A rule that polls awaits the network, so the clock would count other tasks' work as its own.
                spent = 0 if self.config.rule.polls else time.thread_time() - cpu
                rest = max(min(spent, _MOST_CHARGED) * _REST_PER_CPU_SECOND, self._charge_team(spent))
                cpu = time.thread_time()
                await self._act(pipeline, survey)
            except (NoEvidence, KubeError) as error:
                rest = self._charge_team(time.thread_time() - cpu)  # or a broken policy would have no limit
                self.sightings.since.clear()
                self._halt(str(error))
                if await pipeline.target.is_outdated():
                    return
                survey = Survey(look_again_at=after(self._clock.now(), self._backoff.next()))
                self._show(survey)
            elapsed = time.monotonic() - started
            self._pass_seconds.observe(elapsed)
            self._last_pass = began, round(elapsed, 4)
            survey.look_again(after(self._clock.now(), self.config.period))
            # Each pass that deletes lists the unwatched kinds, and in a busy cluster something is always due.
            rest = max(
                rest, _SHORTEST_REST, min(pipeline.listing_time.rest(time.monotonic()), self.config.period)
            )
            self._next_pass_at = max(survey.look_again_at or began, after(self._clock.now(), rest))
            del survey  # it can be large, and the wait long
            await self._clock.sleep(rest)
            await self._clock.wait(self._woken, self._clock.seconds_until(self._next_pass_at))

    def _charge_team(self, cpu_seconds: float) -> float:
        """Return how long a policy must rest."""
        scope = self._dependencies.scope
        return scope.rest_after(min(cpu_seconds, _MOST_CHARGED)) if scope else 0

    async def _act(self, pipeline: Pipeline, survey: Survey) -> None:
        self.sightings.note(survey)
        stores = pipeline.target.removable if isinstance(pipeline.target, ClusterTarget) else {}
        self._notices.note(survey, stores)
        over_limit = pipeline.limit(survey, self.sightings.since, self.config.match_for)
        unnoticed = self._notices.postpone(survey)
        due = self._due(survey)
        limited = over_limit or (self._hourly.why_full(survey) if due else None)
        self._unsaved = self._unsaved if due and self._leadership.leading else None
        self._halt(limited or self._unsaved)
        self._show(survey)
        try:
            if self._hourly.unsettled and self._leadership.leading:
                await self._perform(self._hourly.settle)
            await self._update_notices(survey, [] if over_limit else unnoticed, stores)
            if limited is None and (due or survey.needs_tidying) and self._may_delete():
                await self._perform(lambda: self._remove(pipeline, due))
                self._after_removal(survey, due)
                self._unsaved = None
                self._halt(None)
        except NotSaved as error:
            self._unsaved = str(error)
            self._halt(self._unsaved)
            self._show(survey)
            await self._share_unsaved()
            await self._clock.sleep(self._backoff.next())  # however often it is woken, since a try reads much
            survey.look_again(self._clock.now())
        except WriteRefused:
            return
        await self._share_unsaved()
        if self.halt_reason is None:
            self._last_success_at = self._clock.now()
            self._last_success.set_to_current_time()
            if not self._failed:
                self._backoff.reset()

    async def _share_unsaved(self) -> None:
        """So that every replica shows the halt. If this fails, the next pass tries again."""
        name, client = self.config.name, self._dependencies.client
        if self._leadership.leading and self._records.why_unsaved(name) != self._unsaved:
            with contextlib.suppress(KubeError):
                await self._records.update(client, name, lambda _: {"unsaved": self._unsaved})

    async def _perform(self, work: Callable[[], Awaitable[object]]) -> None:
        await self._leadership.perform(f"reaper {self.config.name}", work)

    async def _update_notices(self, survey: Survey, unnoticed: list[Item], stores: Stores) -> None:
        """A reaper that is paused, unarmed or over a limit gives no notice, but withdraws what is untrue."""
        may_write = self._leadership.leading and not self._dependencies.read_only
        if may_write and (outdated := self._notices.outdated(survey.items)):
            await self._perform(lambda: self._notices.withdraw(outdated, stores))
        if unnoticed and self._may_delete():
            await self._perform(lambda: self._notices.give(unnoticed, stores))
            self._woken()

    def _due(self, survey: Survey) -> list[Item]:
        """What just failed is left alone for a while, however often the reaper is woken."""
        self._failed = {item.uid: self._failed[item.uid] for item in survey.items if item.uid in self._failed}
        if self._failed and self._clock.now() < self._retry_at:
            survey.items = [self._failed.get(item.uid, item) for item in survey.items]
            survey.look_again(self._retry_at)
        for item in limits.due(survey.items):
            if item.due_at and item.due_at > self._clock.now():
                item.outcome = "pending"
                survey.look_again(item.due_at)
        return limits.due(survey.items)

    def _after_removal(self, survey: Survey, tried: list[Item]) -> None:
        for item in tried:
            if item.due_at:
                survey.look_again(item.due_at)
        if failed := {item.uid: item for item in tried if item.outcome == "failed"}:
            self._failed |= failed
            self._retry_at = after(self._clock.now(), self._backoff.next())
            survey.look_again(self._retry_at)
        self._show(survey)

    def _may_delete(self) -> bool:
        if not self.config.armed or self._dependencies.read_only or not self._leadership.leading:
            return False
        if why := self._records.store.staleness:
            raise NoEvidence(f"It cannot tell whether it is paused, because {why}.")
        return self._records.paused_by(self.config.name) is None

    async def _remove(self, pipeline: Pipeline, due: list[Item]) -> None:
        """Work through the items, and stop at once if someone pauses the reaper."""
        paused = self._records.store.until(lambda: self._records.paused_by(self.config.name))
        removal = self._hourly.remove(due, lambda some: pipeline.remove(some, self._actor, self._count))
        await unless(paused, removal)
        await pipeline.target.tidy()
        if self._records.paused_by(self.config.name):
            await release_leases(self.config.rule, self._dependencies)

    def _count(self, item: Item, result: Result) -> None:
        def add_deleted(_: object = None) -> None:
            self._unstored.deleted += 1
            self._totals_changed()

        self._hourly.note(item, result)
        if result.outcome == "failed":
            self._unstored.failed += 1
            self._totals_changed()
        elif result.sent and result.gone:
            item.outcome = "pending"
            result.gone.add_done_callback(add_deleted)
        elif result.outcome == "deleted":
            add_deleted()

    def _show(self, survey: Survey) -> None:
        self._counts = Counter(item.outcome for item in survey.items)
        self._candidates = in_order(survey.items)[:MAX_CANDIDATES]
        self._warnings = survey.warnings[:MAX_CANDIDATES]
        self.on_result()

    def _halt(self, why: str | None, *, quietly: bool = False) -> None:
        if why and why != self.halt_reason and not quietly:
            log.warning("reaper halted", reaper=self.config.name, why=why)
        is_news, self.halt_reason = why != self.halt_reason, why
        if is_news and not quietly:
            self.on_result()
