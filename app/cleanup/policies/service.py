"""Starts, changes and stops a reaper for each policy. Every replica does, so that all can answer."""

import asyncio
import functools
import time
from collections import Counter
from collections.abc import Iterator

import structlog

from app.cache import live
from app.cache.store import Store
from app.cleanup.limits import TimeShare
from app.cleanup.models import PolicyReference, ReaperConfig
from app.cleanup.policies.account import Account, RightsChecker
from app.cleanup.policies.admission import install_admission
from app.cleanup.policies.models import KINDS, Policy, Refusal
from app.cleanup.policies.status import Applied, StatusWriter
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.reapers.records import ReaperRecord, ReaperRecords
from app.cleanup.targets.base import RuleDependencies
from app.common.metrics import Samples
from app.common.tasks import Signal, Tasks, in_slices
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.leadership import Leadership
from app.settings import Settings

log = structlog.get_logger()

_LAST_TOTALS = 3.0  # how long a stopped reaper has to store its totals
_SWEEP_AGAIN_AFTER = 30.0
_COST_OF_A_START = 0.1  # it may list a kind anew, so a team that keeps changing its policies must be slowed


class Policies:
    def __init__(
        self,
        reapers: dict[str, Reaper],
        dependencies: RuleDependencies,
        records: ReaperRecords,
        leadership: Leadership,
        client: KubeClient,
        settings: Settings,
    ) -> None:
        """`reapers` has the configured ones, and gets those of the policies added."""
        self._reapers = reapers
        self._configured = set(reapers)
        self._dependencies = dependencies
        self._records = records
        self._leadership = leadership
        self._client = client
        self._settings = settings
        self._clock = clock = dependencies.clock
        self._checker = RightsChecker(client, dependencies.discovery, settings, clock)
        self._statuses = StatusWriter(dependencies.client, records, settings.namespace, clock)
        self._watches = {each: dependencies.cache.watch_if_allowed(kind) for each, kind in KINDS.items()}
        self._applied: dict[str, Applied] = {}  # by the name of its reaper, like the two below
        self._passes: dict[str, asyncio.Task[None]] = {}
        self._duties: dict[str, asyncio.Task[None]] = {}
        self._shares: dict[str, TimeShare] = {}  # of the core, by team
        self._term: Tasks | None = None
        self._changed, self._may_have_leftovers = Signal(), Signal()
        for watch in self._watches.values():
            watch.eventual.follow(self._on_change)
        records.store.follow(self._on_record_change)
        dependencies.metrics.computed(
            "policies", "Policies, by their state.", ["kind", "state"], self._states
        )

    def disabled_features(self) -> dict[str, str]:
        why = next((watch.refusal for watch in self._watches.values() if watch.refusal), None)
        advice = "The chart grants the rights with policies.enabled."
        return (
            {"policies": f"ReaperPolicies or ClusterReaperPolicies are not run: {why}. {advice}"}
            if why
            else {}
        )

    async def install(self) -> None:
        if self._settings.check_policy_authors and not self._settings.read_only:
            try:
                await install_admission(self._client)
            except KubeError as error:  # each policy's status says so too
                log.info("could not look for the policies' admission policies", why=str(error))

    async def run(self) -> None:
        try:
            async with Tasks() as tasks:
                while True:
                    began = time.monotonic()
                    await self._admit(tasks)
                    # Many are often applied at once.
                    await self._clock.sleep(min(0.2 + 10 * (time.monotonic() - began), 2))
                    await self._changed.wait()
        finally:
            for name in list(self._applied):
                self._stop(name)

    async def on_duty(self) -> None:
        """The leader's part: each reaper's duty, the statuses, and the records of policies that are gone."""
        async with Tasks() as self._term:
            try:
                for applied in self._applied.values():
                    self._begin_duty(applied)
                    self._statuses.look_at(applied)
                self._term.supervise("records of policies", self._sweep)
                await self._statuses.run()
            finally:
                self._term, self._duties = None, {}

    def _is_ours(self, policy: Policy) -> bool:
        return not policy.terminating and policy.installation in ("", self._settings.namespace)

    def _on_change(self, old: Policy | None, new: Policy | None) -> None:
        applied = self._applied.get(policy.reaper) if (policy := new or old) else None
        if applied and new and new.generation == applied.policy.generation and self._is_ours(new):
            applied.policy = new
            self._statuses.look_at(applied)
            return
        if applied:  # at once, since the change may be what disarms it
            self._stop(applied.policy.reaper)
        if new is None:
            self._may_have_leftovers()
        self._changed()

    def _on_record_change(self, old: ReaperRecord | None, new: ReaperRecord | None) -> None:
        if (record := new or old) and (applied := self._applied.get(record.name)):
            self._statuses.look_at(applied)
        elif new and not old:
            self._may_have_leftovers()

    async def _admit(self, tasks: Tasks) -> None:
        """The oldest come first, so every replica runs the same ones, and a new policy pushes out none."""
        ours = [each for watch in self._watches.values() for each in watch.eventual if self._is_ours(each)]
        long_ago, teams = time.monotonic() - 60, {_team_of(each) for each in ours}
        self._shares = {team: s for team, s in self._shares.items() if team in teams or s.rest(long_ago)}
        in_namespace, running = Counter[str](), 0
        async for some in in_slices(sorted(ours, key=lambda each: (each.created_at, each.reaper)), 50):
            for listed in some:
                policy = self._watches[listed.resource].eventual.get(listed.namespace, listed.name)
                if policy is None or not self._is_ours(policy):
                    continue
                refusal = self._why_not_admitted(policy, in_namespace[policy.namespace], running)
                in_namespace[policy.namespace] += 1
                running += refusal is None
                applied = self._applied.get(policy.reaper)
                if applied is None or _is_admitted(applied) != (refusal is None):
                    self._stop(policy.reaper)
                    self._start(policy, refusal, tasks)

    def _why_not_admitted(self, policy: Policy, older_here: int, running: int) -> Refusal | None:
        settings = self._settings
        if policy.reaper in self._configured:
            return Refusal("NameTaken", "A reaper in Caretaker's configuration file has this name.")
        if policy.namespace and older_here >= (most := settings.max_policies_per_namespace):
            why = f"Only the oldest {most} policies of a namespace are run (CARETAKER_MAX_POLICIES_PER_NAMESPACE)."
            return Refusal("TooMany", why)
        if running >= settings.max_policies:
            return Refusal("TooMany", f"Only the oldest {running} policies are run (CARETAKER_MAX_POLICIES).")
        return None

    def _start(self, policy: Policy, refusal: Refusal | None, tasks: Tasks) -> None:
        name, spec = policy.reaper, refusal or policy.parse()
        applied = self._applied[name] = Applied(policy)
        if isinstance(spec, Refusal):
            applied.refusal = spec
            self._on_result(applied)
            return
        config = ReaperConfig.model_construct(name=name, every=spec.every, armed=spec.armed, rule=spec.rule)
        share = self._shares.setdefault(_team_of(policy), TimeShare())
        applied.account = Account(policy, spec, self._watches[policy.resource].eventual, self._checker, share)
        dependencies = self._dependencies.within(applied.account)
        source = PolicyReference.model_validate(
            {"kind": policy.resource.kind, "namespace": policy.namespace or None, "name": policy.name}
        )
        applied.reaper = Reaper(config, dependencies, self._records, self._leadership, source)
        self._reapers[name] = applied.reaper
        applied.reaper.on_result = functools.partial(self._on_result, applied)
        self._passes[name] = tasks.supervise(
            f"reaper {name}", functools.partial(self._run, applied.reaper, applied.account)
        )
        self._begin_duty(applied)

    async def _run(self, reaper: Reaper, account: Account) -> None:
        await self._clock.sleep(account.rest_after(0))
        account.rest_after(_COST_OF_A_START)
        await reaper.run()

    def _on_result(self, applied: Applied) -> None:
        # While its rights have never been checked, nothing is known that could go into `Ready`.
        if self._applied.get(applied.policy.reaper) is applied and (
            applied.account is None or applied.account.checked_at > float("-inf")
        ):
            applied.has_result = True
            self._statuses.look_at(applied)

    def _begin_duty(self, applied: Applied) -> None:
        if self._term and applied.reaper:
            name = applied.policy.reaper
            self._duties[name] = self._term.supervise(f"reaper {name} totals", applied.reaper.on_duty)

    def _stop(self, name: str) -> None:
        if applied := self._applied.pop(name, None):
            self._statuses.forget(applied)
        if passes := self._passes.pop(name, None):
            del self._reapers[name]
            passes.cancel()
        if duty := self._duties.pop(name, None):
            asyncio.get_running_loop().call_later(_LAST_TOTALS, duty.cancel)

    async def _sweep(self) -> None:
        """Teams choose these names, so their records must not pile up. No configured reaper has a dot."""
        client = self._dependencies.client
        while True:
            pause = None
            for record in list(self._leftovers()):
                try:
                    if await self._has_policy(record) or not await self._records.forget(client, record):
                        pause = _SWEEP_AGAIN_AFTER
                except KubeError as error:
                    log.warning("could not delete a reaper's record", reaper=record.name, why=str(error))
                    pause = _SWEEP_AGAIN_AFTER
            await self._clock.wait(self._may_have_leftovers, pause)
            await self._clock.sleep(_LAST_TOTALS)

    @property
    def _of_teams(self) -> Store[Policy]:
        return next(watch.eventual for resource, watch in self._watches.items() if resource.namespaced)

    async def _has_policy(self, record: ReaperRecord) -> bool:
        """Read live: the watch may be behind, and the record holds the policy's pause and its hourly count."""
        namespace, _, name = record.name.partition(".")
        return (
            await live.read_one(self._dependencies.client, self._of_teams.kind, namespace, name) is not None
        )

    def _leftovers(self) -> Iterator[ReaperRecord]:
        policies = self._of_teams
        for record in self._records.store if policies.fresh else ():
            namespace, dot, name = record.name.partition(".")
            if dot and policies.get(namespace, name) is None:
                yield record

    def _states(self) -> Samples:
        states = ("running", "halted", "notReady")
        counts = Counter({(resource.kind, state): 0 for resource in KINDS for state in states})
        for each in self._applied.values():
            is_halted = each.reaper is not None and each.reaper.why_halted is not None
            state = "notReady" if each.why_not_ready else "halted" if is_halted else "running"
            counts[each.policy.resource.kind, state] += 1
        return counts.items()


def _team_of(policy: Policy) -> str:
    """Each ClusterReaperPolicy has a share of its own, like a configured reaper."""
    return policy.namespace or f".{policy.name}"


def _is_admitted(applied: Applied) -> bool:
    return applied.refusal is None or applied.refusal.reason not in ("NameTaken", "TooMany")
