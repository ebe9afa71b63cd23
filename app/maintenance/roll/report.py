"""A running maintenance's status and events, as its nodes report them."""

from datetime import datetime

from app.maintenance.models import IN_PROGRESS, Maintenance, MaintenanceNode, NodeRelease, NodeState
from app.maintenance.roll.fleet import Fleet
from app.operations.models import Progress
from app.operations.run import Run

_LONGEST_MESSAGE = 500


class RollReport:
    def __init__(self, run: Run[Maintenance], fleet: Fleet) -> None:
        self.run = run
        self.stalled_since: datetime | None = (
            None  # nothing is in progress, though its author wants it to go on
        )
        self.is_cut_short = False  # by a cancel or a failure, so the nodes that end now are no progress
        self._maintenance = run.operation
        self._fleet = fleet
        self._why_no_start: str | None = None

    def release_of(self, entry: MaintenanceNode) -> NodeRelease | None:
        return self._fleet.latest(self._maintenance).release_of(entry.name)

    def move(self, entry: MaintenanceNode, state: NodeState, message: str | None = None) -> None:
        maintenance, now = self._maintenance, self._fleet.clock.now()
        entry.state, had_a_turn = state, entry.state in IN_PROGRESS
        if state in IN_PROGRESS:
            entry.started_at = entry.started_at or now
        elif state == "queued":
            entry.started_at = None
        else:
            entry.finished_at = now
        if entry.finished_at and not self.is_cut_short:
            done = sum(each.finished_at is not None for each in maintenance.nodes)
            maintenance.progress = Progress(total=len(maintenance.nodes), done=done)
        self.say(entry, message)
        self.run.changed()
        if had_a_turn and entry.finished_at:
            self.run.actor.report(
                "maintain",
                kind="Node",
                namespace="",
                name=entry.name,
                uid=entry.uid,
                reason=maintenance.request.drain.reason or "",
                outcome=state,
                message=message or "It is back in service.",
                accepted_at=maintenance.created_at,
            )

    def say(self, entry: MaintenanceNode, message: str | None) -> None:
        message = message and message[:_LONGEST_MESSAGE]
        if message != entry.message:
            entry.message = message
            self.run.changed()
        self._sum_up()

    def waiting_for(self, why_no_start: str | None) -> None:
        self._why_no_start = why_no_start
        self._sum_up()
        maintenance = self._maintenance
        is_stalled = why_no_start and not maintenance.in_progress and not self._fleet.why_resting(maintenance)
        self.stalled_since = (self.stalled_since or self._fleet.clock.now()) if is_stalled else None

    def _sum_up(self) -> None:
        waits = (f"{entry.name}: {entry.message}" for entry in self._maintenance.in_progress if entry.message)
        text = " ".join(filter(None, [self._why_no_start, next(waits, None)])) or None
        if text != self._maintenance.waiting_for:
            self._maintenance.waiting_for = text
            self.run.changed()
