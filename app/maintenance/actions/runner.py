"""Runs an action on one node, once, whichever leader began it."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Mapping

import structlog

from app.cache import kinds, live
from app.cache.cache import Cache
from app.cache.records.base import Record
from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.durations import format_duration
from app.common.tasks import Backoff, Signal
from app.common.times import after
from app.events.event import Actor
from app.kube.client import KubeClient, until_done
from app.kube.errors import Conflict, KubeError
from app.maintenance.actions import webhook
from app.maintenance.actions.job import ActionJob, has_run, job_manifest, watched_kind
from app.maintenance.actions.models import ActionFailed, ActionProgress
from app.maintenance.actions.verdict import Verdict, effect, has_rebooted, is_gone, judge
from app.maintenance.config import ActionConfig
from app.outbound.endpoints import NoAnswer

log = structlog.get_logger()

Save = Callable[[], Awaitable[object]]
Confirm = Callable[[], Awaitable[str | None]]

_LOOK_EVERY = 15.0  # changes wake it sooner; this is for when a watch is down


class _Passes:
    """Each pass works from the stored progress and live reads alone."""

    def __init__(
        self,
        action: ActionConfig | None,
        progress: ActionProgress,
        node: str,
        actor: Actor,
        save: Save,
        confirm: Confirm,
        client: KubeClient,
        clock: Clock,
    ) -> None:
        self.progress = progress
        self.node = node
        self._action = action
        self._actor = actor
        self._save = save
        self._confirm = confirm
        self._client = client
        self._clock = clock
        self._jobs = ActionJob(client, progress, progress.job_namespace) if progress.job_namespace else None

    async def look(self) -> Verdict:
        progress = self.progress
        if not progress.started:
            await (self._start_job(self._jobs) if self._jobs else self._send_webhook())
            progress.started = True
            await self._save()
        # The Job first: if a reboot killed it, the node that is read afterwards shows the reboot.
        job = await self._jobs.read() if self._jobs else None
        return judge(progress, await self._read_node(), job, self._clock.now())

    async def record(self, verdict: Verdict) -> None:
        if verdict != (self.progress.outcome, self.progress.message):
            self.progress.outcome, self.progress.message = verdict
            await self._save()
        if verdict.outcome:
            self._report(verdict.outcome, verdict.message)

    async def _start_job(self, jobs: ActionJob) -> None:
        progress = self.progress
        job = await jobs.read()
        if job is None and progress.job_uid:
            return  # it may have run
        if job is None:
            if not (self._action and self._action.job):
                raise self._undefined()
            self._require_time_left()
            maintenance = self._actor.operation or ""
            job = await jobs.create(
                job_manifest(self._action.job, progress, self.node, maintenance, self._clock.now())
            )
        progress.job_uid = job.uid
        await self._save()
        if not has_run(job):
            node = await self._read_node()
            if progress.until != "nodeGone" and has_rebooted(progress, node):
                raise ActionFailed("The node rebooted before the action could start, so the Job was not run.")
            if await self._may_start(node):
                await jobs.let_run(job)
                self._report("started", f"The Job {jobs.name} was started.")

    async def _send_webhook(self) -> None:
        progress, node = self.progress, await self._read_node()
        if effect(progress, node):
            return  # an earlier delivery worked, though its answer was lost
        if not (self._action and self._action.webhook):
            raise self._undefined()
        if await self._may_start(node) and node:
            self._client.check_fences()
            await webhook.deliver(self._action.webhook, progress, self.node, node.provider_id, self._actor)
            self._report("started", "The webhook was accepted.")

    async def _may_start(self, node: Node | None) -> bool:
        """False if there is nothing to start, because the node is gone."""
        if is_gone(self.progress, node):
            if self.progress.until == "nodeGone":
                return False
            raise ActionFailed("The node was removed before the action was known to have started.")
        self._require_time_left()
        if objection := await self._confirm():
            raise ActionFailed(f"The action was called off: {objection}")
        return True

    def _require_time_left(self) -> None:
        if self._clock.now() >= self.progress.deadline:
            raise ActionFailed(
                f"The action did not start within its timeout. {self.progress.message}".strip()
            )

    async def _read_node(self) -> Node | None:
        return await live.read_one(self._client, kinds.NODES, "", self.node)

    def _undefined(self) -> ActionFailed:
        return ActionFailed(f"The action {self.progress.name} was changed in the configuration, or removed.")

    def _report(self, outcome: str, message: str) -> None:
        self._actor.report(
            "act",
            kind="Node",
            namespace="",
            name=self.node,
            uid=self.progress.node_uid,
            reason=self.progress.name,
            outcome=outcome,
            id=self.progress.id,
            message=message,
        )


class Actions:
    def __init__(
        self,
        config: Mapping[str, ActionConfig],
        cache: Cache,
        client: KubeClient,
        namespace: str,
        clock: Clock,
    ) -> None:
        self._config = config
        self._cache = cache
        self._nodes = cache.watch(kinds.NODES)
        self._client = client
        self._namespace = namespace
        self._clock = clock
        self.names = sorted(config)

    def __contains__(self, name: str) -> bool:
        return name in self._config

    def prepare(self, name: str, maintenance_uid: str, node: Node) -> ActionProgress:
        """Changes nothing. `node` comes from a live read, since its boot id is what a reboot is told by."""
        action, now = self._config[name], self._clock.now()
        digest = hashlib.sha256(f"{maintenance_uid} {node.uid}".encode()).hexdigest()[:20]
        return ActionProgress(
            name=name,
            id=f"{name[:30]}-{digest}",
            until=action.until,
            began_at=now,
            deadline=after(now, action.timeout),
            node_uid=node.uid,
            boot_id=node.boot_id,
            job_namespace=(action.job.namespace or self._namespace) if action.job else None,
        )

    async def run(
        self, progress: ActionProgress, node: str, actor: Actor, save: Save, confirm: Confirm
    ) -> None:
        """Return when `progress.outcome` is stored and the Job is tidied. It can be called again at any point.

        `save` stores `progress`. `confirm` is asked just before anything starts, and says why it must not.
        """
        await save()
        if progress.outcome is None:
            action = self._config.get(progress.name)
            await self._follow(
                _Passes(action, progress, node, actor, save, confirm, self._client, self._clock)
            )
        await self.tidy(progress)

    async def tidy(self, progress: ActionProgress) -> None:
        """Delete the Job, unless it failed and has a log to read, or was left running by a cancel."""
        if progress.job_namespace is None:
            return
        jobs = ActionJob(self._client, progress, progress.job_namespace)

        async def attempt() -> None:
            try:
                if (job := await jobs.read()) is None:
                    return
                under_way = progress.outcome is None and has_run(job) and not job.finished
                if not under_way and (progress.outcome == "succeeded" or job.phase != "Failed"):
                    await jobs.delete(job)
            except KubeError as error:
                if error.passing:
                    raise
                log.warning("could not remove an action's Job", job=jobs.name, why=str(error))

        await until_done(attempt, lambda error: log.info("will remove a Job later", why=str(error)))

    async def _follow(self, passes: _Passes) -> None:
        progress, changed, backoff = passes.progress, Signal(), Backoff(0.5, 30)

        def on_change(old: Record | None, new: Record | None) -> None:
            if (record := new or old) and record.name in (passes.node, progress.id):
                changed()

        with contextlib.ExitStack() as stack:
            stack.enter_context(self._nodes.subscribed(on_change, changed))
            if progress.job_namespace:
                jobs = stack.enter_context(self._cache.watching(watched_kind(progress.job_namespace)))
                stack.enter_context(jobs.subscribed(on_change, changed))
            while True:
                pause, wake = _LOOK_EVERY, changed
                try:
                    verdict = await passes.look()
                except ActionFailed as error:
                    verdict = Verdict("failed", str(error))
                except NoAnswer as error:
                    verdict = Verdict(None, f"The webhook has not been accepted: {error}.")
                    pause, wake = backoff.next(), Signal()
                except KubeError as error:
                    verdict, pause = Verdict(None, f"Trying again, because {error}."), backoff.next()
                    if error.passing:  # not knowing is no timeout: the action may have succeeded
                        await passes.record(verdict)
                        await self._clock.sleep(pause)
                        continue
                    if not (progress.started or isinstance(error, Conflict)):
                        verdict = Verdict("failed", f"The action could not start: {error}.")
                left = self._clock.seconds_until(progress.deadline)
                if verdict.outcome is None and left <= 0:
                    limit = format_duration((progress.deadline - progress.began_at).total_seconds())
                    verdict = Verdict("failed", f"The action did not end within {limit}. {verdict.message}")
                await passes.record(verdict)
                if verdict.outcome:
                    return
                await self._clock.wait(wake, min(pause, left))
