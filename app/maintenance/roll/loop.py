"""A maintenance, top to bottom. `Roll` chooses each next node, and a `Turn` drains it, acts and puts it back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from app.cache.records.nodes import Node
from app.common.durations import format_duration
from app.common.problems import Busy, ProblemError, Unavailable
from app.common.tasks import Signal, Tasks, for_each, unless
from app.common.times import after
from app.drain.models import Drain, NodeHeld
from app.drain.node.classify import left_out, left_out_warning
from app.kube.client import until_done
from app.maintenance.actions.runner import Actions
from app.maintenance.models import IN_PROGRESS, MaintenanceNode, NodeState
from app.maintenance.roll.fleet import Fleet, group_of
from app.maintenance.roll.node import HeldNode, Refused, why_not_back
from app.maintenance.roll.order import current_group, why_left_out
from app.maintenance.roll.report import RollReport
from app.maintenance.roll.taints import SoftTaints

ASK_ALERTS_EVERY = 15.0  # no watch tells of an alert's end
_TRY_AGAIN_AFTER = 5.0
_MOST_DRAINS_IN_A_TURN = 5


class Roll:
    """It remembers nothing that matters: the next leader goes on from the stored entries."""

    def __init__(self, report: RollReport, fleet: Fleet, taints: SoftTaints, actions: Actions) -> None:
        self._report = report
        self._maintenance = report.run.operation
        self._request = self._maintenance.request
        self._fleet = fleet
        self._taints = taints
        self._actions = actions
        self._wake = Signal()
        self._turns: dict[str, asyncio.Task[None]] = {}
        self._crash: Exception | None = None
        self._alerting = False

    async def run(self) -> None:
        """Return when every node has ended, or too many have failed and none is in progress."""
        async with Tasks() as tasks:
            with self._fleet.watching(self._wake):
                while True:
                    if self._crash:
                        raise self._crash
                    for entry in self._maintenance.in_progress:
                        if entry.name not in self._turns:
                            self._turns[entry.name] = tasks.spawn(entry.name, self._take_turn(entry))
                    why = await self._start_next()
                    if not self._turns and not self._maintenance.in_progress and not self._queued():
                        return
                    self._report.waiting_for(why)
                    if why is not None:
                        await self._fleet.clock.wait(self._wake, self._pause())

    def _queued(self) -> list[MaintenanceNode]:
        queued = (entry for entry in self._maintenance.nodes if entry.state == "queued")
        return [] if self._maintenance.has_failed else [e for e in queued if e.name not in self._turns]

    async def _start_next(self) -> str | None:
        """Give one node a place and return None, or say why not. With no node left, that is empty."""
        fleet, maintenance, self._alerting = self._fleet, self._maintenance, False
        if why := fleet.why_blind():
            return why
        for entry in self._queued():
            if why_left_out(entry, fleet.node(entry.name), self._request.node_selector):
                # A skip is for good, so the cache's word is not enough.
                node = await until_done(HeldNode(self._report.run, entry, fleet).read, lambda _: None)
                if not (why := why_left_out(entry, node, self._request.node_selector)):
                    return "Nothing starts, because the cache of nodes is behind the API server."
                self._report.move(entry, "skipped", why)
                await self._taints.remove([entry.name])
        if not (queued := self._queued()):
            return "More nodes have failed than maxFailures allows." if maintenance.has_failed else ""
        if why := fleet.why_resting(maintenance):
            if not self._turns:  # it may rest for a week
                await self._taints.remove(entry.name for entry in queued)
            return why
        nodes, why = self._allowed(queued)
        if not nodes:
            return why
        if why := await fleet.why_alerting(self._request):
            self._alerting = True
            return why
        best = await fleet.choose(self._request, nodes)
        if best.is_stuck and self._turns:  # a node that comes back may bring the room that it needs
            return f"{best.name} cannot be drained now, so it waits until no other node is in progress."
        await self._taints.add(
            e.name for e in maintenance.nodes if e.state == "queued" and e.name != best.name
        )
        # Time has passed. Nothing is awaited from this check until the place is taken.
        if any(node.name == best.name for node in self._allowed(self._queued())[0]):
            entry = next(entry for entry in queued if entry.name == best.name)
            entry.attempt, entry.group = entry.attempt + 1, best.group if self._request.by else None
            self._report.move(entry, "draining")
        return None

    def _allowed(self, queued: list[MaintenanceNode]) -> tuple[list[Node], str]:
        """The nodes that `by` and the limits would let start, and why the others wait."""
        nodes = [node for entry in queued if (node := self._fleet.node(entry.name))]
        group = current_group(self._maintenance.nodes, {group_of(self._request, node) for node in nodes})
        limits, urgent = self._fleet.limits(self._maintenance), self._maintenance.is_urgent
        in_group = [node for node in nodes if group in (None, group_of(self._request, node))]
        reasons = [limits.why_not(node.name, urgent=urgent) for node in in_group]
        why = next(
            filter(None, reasons), f"The nodes with {self._request.by}={group} end before others begin."
        )
        return [node for node, reason in zip(in_group, reasons, strict=True) if not reason], why

    def _pause(self) -> float:
        pause = self._fleet.until_window_changes(self._request)
        return min(pause, ASK_ALERTS_EVERY) if self._alerting else pause

    async def _take_turn(self, entry: MaintenanceNode) -> None:
        try:
            await Turn(self._report, entry, self._fleet, self._taints, self._actions).take()
        except Exception as error:
            self._crash = error
        del self._turns[entry.name]
        self._fleet.offer_place(self._wake)


class _CalledOff(Exception):
    """An action that has certainly not begun must not begin."""


class Turn:
    """One node, from the moment that it has a place. There is a method for each of its states."""

    def __init__(
        self, report: RollReport, entry: MaintenanceNode, fleet: Fleet, taints: SoftTaints, actions: Actions
    ) -> None:
        self._report = report
        self._run, self._maintenance = report.run, report.run.operation
        self._request = self._maintenance.request
        self._entry = entry
        self._node = HeldNode(report.run, entry, fleet)
        self._fleet = fleet
        self._clock = fleet.clock
        self._taints = taints
        self._actions = actions
        self._drains_left = _MOST_DRAINS_IN_A_TURN
        self._is_action_new = False  # this leader prepared it, and has not yet let it start

    async def take(self) -> None:
        entry = self._entry
        steps: dict[NodeState, Callable[[], Awaitable[None]]]
        steps = {"draining": self._drain, "acting": self._act, "returning": self._return}
        drains = self._fleet.drains.store.documents
        await drains.until(lambda: drains.fresh)  # or a drain that an earlier leader started would be missed
        with self._node.watched():
            try:
                while entry.state in IN_PROGRESS:
                    await until_done(
                        lambda: steps[entry.state](), lambda error: self._say(f"Retrying: {error}")
                    )
            except Refused as refusal:
                self._report.move(entry, "failed", str(refusal))
        # A success is stored with the next node's start, unless whoever took the node over must learn of it.
        if entry.state != "succeeded" or self._node.taken_over_by:
            await self._run.flush()

    async def _drain(self) -> None:
        node = self._node
        if node.drain is None and not await self._begin():
            return
        await self._taints.remove([node.name])
        while (drain := node.drain) and not drain.finished and self._is_window_open():
            self._say(_what_holds_up(drain))
            await self._clock.wait(node.changed, self._fleet.until_window_changes(self._request))
        if drain is None:
            return  # its record was deleted, so it is started again
        node.pass_on_leftovers(drain)
        if taker := drain.taken_over.get(node.name):
            self._report.move(self._entry, "skipped", f"{taker}, which has a deadline, took it over.")
        elif drain.state == "succeeded":
            await self._confirm()
        elif not drain.finished or drain.cancelled_by == self._maintenance.id:
            await self._put_back("queued", "The window closed during its drain.")
        elif why := why_left_out(self._entry, await node.read(), None):
            self._report.move(self._entry, "skipped", why)
        else:
            why = drain.error.detail if drain.error else f"{drain.cancelled_by or 'Someone'} cancelled it."
            await self._put_back("failed", f"Its drain did not succeed. {why}")

    async def _begin(self) -> bool:
        """Store the place, check it against a cache that is known to be current, cordon, and start the drain."""
        node, entry, fleet, maintenance = self._node, self._entry, self._fleet, self._maintenance
        entry.drain = node.drain_id
        if maintenance.is_urgent and (acting := node.acting_for_another()):
            entry.taken_from = acting[0].id
        store = self._run.flush if maintenance.is_urgent else self._store_and_catch_up  # no time to wait
        await for_each([store, node.catch_up], lambda step: step(), at_once=2)
        if why := why_left_out(entry, node.cached, self._request.node_selector):
            await self._put_back("skipped", why)
        elif why := (
            fleet.why_blind()
            or fleet.why_resting(maintenance)
            or ("Another node has failed." if maintenance.has_failed else None)
            or fleet.limits(maintenance, but_for=node.name).why_not(node.name, urgent=maintenance.is_urgent)
        ):
            await self._put_back("queued", why)
        else:
            await node.cordon()
            try:
                await node.start_drain()
                return True
            except (Busy, Unavailable, NodeHeld) as error:  # the checks above are made again
                self._say(f"Its drain cannot start yet. {error}")
                await self._clock.sleep(_TRY_AGAIN_AFTER)
            except ProblemError as error:
                why = why_left_out(entry, await node.read(), None)
                await self._put_back("skipped" if why else "failed", why or f"Its drain was refused. {error}")
        return False

    async def _store_and_catch_up(self) -> None:
        await self._run.flush()
        await self._run.catch_up()

    async def _confirm(self) -> None:
        """Live reads decide whether the action may start, since the drain may have ended a while ago."""
        entry, action = self._entry, self._request.action
        found, pods = await self._node.read_with_pods()
        if staying := left_out(pods, self._request.drain.for_node(entry.name)):
            self._run.warn(left_out_warning(entry.name, staying))
        if found is None or found.uid != entry.uid:
            done = action == "none" and found is None
            self._report.move(entry, "succeeded" if done else "skipped", why_left_out(entry, found, None))
        elif taker := self._node.taken_over_by:
            self._report.move(entry, "skipped", f"{taker}, which has a deadline, took it over.")
        elif why := await self._node.why_not_drained(found, pods):
            await self._drain_again(why)
        elif action == "none":
            self._report.move(entry, "succeeded", "It is drained, and stays cordoned.")
        elif not self._is_window_open():
            await self._put_back("queued", "The window closed before its action.")
        elif self._node.is_left_to_autoscaler(found):
            await self._put_back("queued", "An autoscaler has begun to remove it.")
        elif action == "manual":
            self._report.move(entry, "acting")
        elif action in self._actions:
            entry.action = self._actions.prepare(action, self._run.uid, found)
            self._is_action_new = True
            self._report.move(entry, "acting")
        else:
            await self._put_back("failed", f"The action {action} was removed from the configuration.")

    async def _drain_again(self, why: str) -> None:
        self._drains_left -= 1
        if self._drains_left:
            self._run.warn(f"{why} So it was drained again.")
            self._entry.attempt += 1
        else:
            await self._put_back("failed", f"It does not stay drained. {why}")

    async def _act(self) -> None:
        entry = self._entry
        try:
            failure = await unless(
                self._keep_cordoned(), self._run_action() if entry.action else self._lend()
            )
        except _CalledOff:
            progress, entry.action = entry.action, None
            self._report.move(entry, "draining")  # where `_confirm` decides what follows
            await self._run.flush()
            if progress:
                await self._actions.tidy(progress)
            return
        if failure:
            self._report.move(entry, "failed", await self._node.and_its_cordon(failure))
        else:
            entry.returning_since = self._clock.now()
            self._report.move(entry, "returning")

    async def _lend(self) -> str | None:
        """Wait for the release of a `manual` node. Return why it failed, if it did."""
        self._say("It is drained, and waits for its release.")
        await self._run.flush()
        await self._fleet.store.documents.until(lambda: self._report.release_of(self._entry))
        release = self._report.release_of(self._entry)
        return f"{release.by} released it as failed." if release and release.failed else None

    async def _run_action(self) -> str | None:
        progress = self._entry.action
        assert progress

        async def save() -> None:
            self._say(progress.message or None)
            await self._run.flush()

        async def confirm() -> str | None:
            await self._store_and_catch_up()
            found, pods = await self._node.read_with_pods()
            why = await self._node.why_not_drained(found, pods) if found else None
            # A Job shows that it has not run. A webhook may have been delivered, though its answer was lost.
            unbegun, self._is_action_new = progress.job_namespace or self._is_action_new, False
            is_lost = self._node.taken_over_by or self._node.is_left_to_autoscaler(found)
            is_cancelled = self._fleet.store.is_called_off(self._fleet.latest(self._maintenance))
            if unbegun and (why or is_lost or is_cancelled or not self._is_window_open()):
                raise _CalledOff
            return why

        await self._actions.run(progress, self._entry.name, self._run.actor, save, confirm)
        return progress.message if progress.outcome == "failed" else None

    async def _keep_cordoned(self) -> None:
        node, nodes = self._node, self._fleet.cluster.nodes
        while True:
            await nodes.until(
                lambda: (now := node.cached) and now.uid == self._entry.uid and not now.cordoned
            )
            found = await node.read()
            if found and found.uid == self._entry.uid and not found.cordoned:
                self._run.warn(f"{node.name} was uncordoned during its action, and is cordoned again.")
                with contextlib.suppress(Refused):  # the action is seen through either way
                    await node.cordon()
            await node.changed.wait()

    async def _return(self) -> None:
        node, entry, limit = self._node, self._entry, self._request.return_timeout
        await self._run.flush()  # or the next leader would take an uncordoned node for one under its action
        due = after(entry.returning_since or self._clock.now(), limit)
        while True:
            why = node.cached and why_not_back(node.cached, self._fleet.cluster.pods_on(node.name))
            left = self._clock.seconds_until(due)
            if not why or left <= 0:  # the cache may still show the node as it was before the action
                found, pods = await node.read_with_pods()
                why = found and why_not_back(found, pods)
                if not why or left <= 0:
                    break
            self._say(why)
            await self._clock.wait(node.changed, left)
        if why:
            late = f"It did not return within {format_duration(limit)}. {why}"
            self._report.move(entry, "failed", await node.and_its_cordon(late))
        else:
            kept = await node.uncordon("its maintenance is done")
            self._report.move(entry, "succeeded", why_left_out(entry, found, None) or kept)

    async def _put_back(self, state: NodeState, why: str) -> None:
        await self._node.stop_drain()
        kept = await self._node.uncordon("its drain did not end in an action")
        if state != "queued":
            await self._taints.remove([self._entry.name])
        self._report.move(self._entry, state, f"{why} {kept}" if kept else why)

    def _is_window_open(self) -> bool:
        return self._fleet.is_window_open(self._request)

    def _say(self, message: str | None) -> None:
        self._report.say(self._entry, message)


def _what_holds_up(drain: Drain) -> str | None:
    blocker = next(iter(drain.blockers), None)
    return f"{blocker.pod or blocker.node}: {blocker.message}" if blocker else None
