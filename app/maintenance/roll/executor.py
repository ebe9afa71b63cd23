"""Running a stored maintenance, and putting back what it holds when it ends. `loop.py` has its course."""

from collections import Counter
from typing import get_args

import structlog

from app.common.metrics import Metrics, Samples
from app.common.problems import ProblemError
from app.common.tasks import for_each
from app.drain.models import listed
from app.drain.rollback import AT_ONCE
from app.kube.client import until_done
from app.kube.errors import KubeError
from app.maintenance.actions.runner import Actions
from app.maintenance.models import Maintenance, MaintenanceNode, NodeState
from app.maintenance.roll.fleet import Fleet
from app.maintenance.roll.loop import Roll
from app.maintenance.roll.node import HeldNode, Refused
from app.maintenance.roll.report import RollReport
from app.maintenance.roll.taints import SoftTaints
from app.operations.models import State
from app.operations.run import Run

log = structlog.get_logger()


class TooManyFailures(ProblemError):
    status, code, title = 409, "too-many-failures", "More nodes failed than maxFailures allows"

    def __init__(self, failed: list[MaintenanceNode], allowed: int) -> None:
        names = [entry.name for entry in failed]
        detail = f"{listed(names)} failed, and maxFailures is {allowed}. {names[0]}: {failed[0].message}"
        super().__init__(detail, nodes=names[:100])


class MaintenanceExecutor:
    def __init__(self, fleet: Fleet, actions: Actions, metrics: Metrics) -> None:
        self._fleet = fleet
        self._actions = actions
        self._reports: dict[str, RollReport] = {}
        self._taints: dict[str, SoftTaints] = {}  # each remembers what its run has left to undo
        metrics.computed(
            "maintenance_nodes", "The nodes of running maintenances.", ["state"], self._nodes_by_state
        )
        metrics.computed(
            "maintenance_stalled_seconds",
            "The longest that a maintenance has had no node in progress, though unpaused and in a window.",
            [],
            self._longest_stall,
        )

    def may_start(self, operation: Maintenance) -> bool:
        return True  # the limits apply to each node, not to a maintenance as a whole

    async def execute(self, run: Run[Maintenance]) -> None:
        maintenance = run.operation
        taints = self._taints[maintenance.id] = SoftTaints(run, self._fleet)
        report = self._reports[maintenance.id] = RollReport(run, self._fleet)
        try:
            with self._fleet.working_on(maintenance):
                await Roll(report, self._fleet, taints, self._actions).run()
        finally:
            del self._reports[maintenance.id]
        if maintenance.has_failed:
            raise TooManyFailures(maintenance.failed_nodes, maintenance.request.max_failures)
        if failed := [entry.name for entry in maintenance.failed_nodes]:
            run.warn(f"These nodes failed, which maxFailures allows: {listed(failed)}.")

    async def tidy(self, run: Run[Maintenance], ending: State) -> None:
        maintenance, report = run.operation, RollReport(run, self._fleet)
        taints = self._taints.pop(maintenance.id, None)
        if taints is None or taints.run is not run:
            taints = SoftTaints(run, self._fleet)
        report.is_cut_short = True
        why = "The maintenance failed" if ending == "failed" else "The maintenance was cancelled"

        async def end_turn(entry: MaintenanceNode) -> None:
            try:
                await until_done(lambda: self._put_back(report, entry, why), _log_retry)
            except Refused as refusal:
                run.warn(f"{entry.name} is left cordoned. {refusal}")
                report.move(entry, "failed", str(refusal))

        with self._fleet.working_on(maintenance):
            await for_each(maintenance.in_progress, end_turn, at_once=AT_ONCE)
            await taints.remove_all()
        for entry in maintenance.nodes:
            if entry.state == "queued":
                report.move(entry, "skipped", f"{why} before its turn.")
        maintenance.waiting_for = None

    async def _put_back(self, report: RollReport, entry: MaintenanceNode, why: str) -> None:
        """A node under its action may be about to reboot, so it stays cordoned."""
        node, action, release = (
            HeldNode(report.run, entry, self._fleet),
            entry.action,
            report.release_of(entry),
        )
        if entry.state != "acting":
            stays = False
        elif action:
            await self._actions.tidy(action)
            stays = action.outcome != "succeeded" and bool(action.job_uid or not action.job_namespace)
        else:
            stays = release is None or release.failed
        if stays:
            report.run.warn(
                f"{entry.name} stays cordoned, because its action had begun. Uncordon it when it is fit."
            )
            report.move(entry, "skipped", f"{why} during its action. It stays cordoned.")
        else:
            await node.stop_drain()
            left = await node.uncordon(why.lower()) or "It was put back."
            report.move(entry, "skipped", f"{why} while it was {entry.state}. {left}")

    def _nodes_by_state(self) -> Samples:
        counts = Counter(e.state for report in self._reports.values() for e in report.run.operation.nodes)
        return [([state], counts[state]) for state in get_args(NodeState)]

    def _longest_stall(self) -> Samples:
        moments = filter(None, (report.stalled_since for report in self._reports.values()))
        return [([], max((-self._fleet.clock.seconds_until(since) for since in moments), default=0))]


def _log_retry(error: KubeError) -> None:
    log.info("will put a node back later", why=str(error))
