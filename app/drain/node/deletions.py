"""Deleting pods in time for the deadline."""

import contextlib
from collections.abc import Callable, Iterable

from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.common.tasks import Backoff, Tasks, uninterrupted
from app.drain import explain
from app.drain.forecast.deadline import Deadline
from app.drain.forecast.waits import wait_for
from app.drain.models import MAX_DELETION_BYTES, Blocker, Drain
from app.drain.node.evictions import Evictor
from app.drain.node.pods import NodePods
from app.kube.client import retry_delay
from app.operations.run import Run, Superseded

_EVICTION_PATIENCE = 1.0


class DeadlineDeletions(Tasks):
    """Each pod has a task of its own, so that nothing which holds up the node's loop delays a deletion."""

    def __init__(
        self,
        run: Run[Drain],
        evictor: Evictor,
        pods: NodePods,
        clock: Clock,
        was_asked: Callable[[Pod], bool],
    ) -> None:
        super().__init__()
        self.deadline = Deadline.of(run.operation.request, run.operation.started_at or clock.now())
        self._run = run
        self._evictor = evictor
        self._pods = pods
        self._clock = clock
        self._was_asked = was_asked
        self._leaving: set[str] = set()  # UIDs, as are the others
        self._scheduled: set[str] = set()
        self._failures: dict[str, Blocker] = {}

    @property
    def is_ahead(self) -> bool:
        return self.deadline is not None and self._clock.now() < self.deadline.at

    def schedule(self, leaving: Iterable[Pod]) -> None:
        """Only the pods of the latest call are deleted."""
        if self.deadline:
            pods = {pod.uid: pod for pod in leaving if not pod.unreadable and self.deadline.due(pod)}
            self._leaving = set(pods)
            for uid in self._leaving - self._scheduled:
                self._scheduled.add(uid)
                self.spawn(f"delete {pods[uid].full_name}", self._delete_when_due(uid, self.deadline))

    def takes_care_of(self, pod: Pod) -> bool:
        """While its deletion fails, an eviction may still work."""
        due = self.deadline.due(pod) if self.deadline and pod.uid in self._leaving else None
        return due is not None and due <= self._clock.now() and pod.uid not in self._failures

    def allow_for(self, blockers: list[Blocker], leaving: list[Pod]) -> list[Blocker]:
        """Say in each blocker what the deadline will do about it, or why that fails."""
        if self.deadline is None:
            return blockers
        pods: dict[str | None, Pod] = {pod.full_name: pod for pod in leaving}
        failures = {name: self._failures[pod.uid] for name, pod in pods.items() if pod.uid in self._failures}
        others = [self.deadline.allow_for(b, pods[b.pod]) for b in blockers if b.pod not in failures]
        return [*failures.values(), *others]

    async def _delete_when_due(self, uid: str, deadline: Deadline) -> None:
        backoff, may_evict = Backoff(0.25, 2), True
        while uid in self._leaving and (pod := self._pods.get(uid)) and (due := deadline.due(pod)):
            if (pause := self._clock.seconds_until(due)) > 0:
                await self._clock.sleep(pause)
            elif may_evict:
                may_evict = False
                if await uninterrupted(self._evict(pod, deadline)):
                    return
            else:
                with contextlib.suppress(Superseded):
                    if (pause := await uninterrupted(self._delete(pod, deadline, backoff))) == 0:
                        return
                await self._clock.sleep(pause)
        self._failures.pop(uid, None)
        self._scheduled.discard(uid)

    async def _evict(self, pod: Pod, deadline: Deadline) -> bool:
        """A pod that was never asked to leave, as under a short deadline, gets one eviction first."""
        now = self._clock.now()
        if pod.terminating or self._was_asked(pod) or wait_for(pod, self._run.operation.request, now):
            return False
        with contextlib.suppress(TimeoutError):
            async with self._clock.timeout(_EVICTION_PATIENCE):
                return await self._evictor.remove(pod, deadline.grace(pod, now)) is None
        return False

    async def _delete(self, pod: Pod, deadline: Deadline, backoff: Backoff) -> float:
        """Return the seconds until the next attempt, or 0 if none is needed."""
        grace = deadline.grace(pod, self._clock.now())
        error = await self._evictor.remove(pod, grace, at_deadline=True)
        self._pods.changed()
        if error and not explain.seems_gone(error):
            blocker = self._failures[pod.uid] = explain.failed_request(pod.node, pod.full_name, error)
            blocker.message = f"Deleting this pod for the deadline has failed. {blocker.message:.550}"
            return retry_delay(error, backoff)
        self._failures.pop(pod.uid, None)
        if error:
            self._pods.doubt()
        elif self._note(pod, grace):
            await self._run.flush()  # the next leader could not tell, and this may be the service's own pod
        return 0

    def _note(self, pod: Pod, grace: int) -> bool:
        """Return whether the record has a new name."""
        drain = self._run.operation
        if pod.full_name in drain.deleted_at_deadline:
            return False
        self._run.warn(f"{pod.full_name} was deleted to meet the deadline, with {grace}s to stop.")
        self._run.changed()
        if len('","'.join([*drain.deleted_at_deadline, pod.full_name])) > MAX_DELETION_BYTES:
            drain.deleted_at_deadline_omitted += 1
            return False
        drain.deleted_at_deadline.append(pod.full_name)
        return True
