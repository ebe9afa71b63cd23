"""Taking turns at a disruption budget."""

from dataclasses import dataclass

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.common.clock import Clock

PROBE_EVERY = 15.0  # a closed budget is tried this often, in case the cache has missed its opening
_CHARGE_SHOWS_WITHIN = 1.0


@dataclass
class _Turn:
    probe_at: float
    pod: str | None = None  # the pod whose eviction is under way, or is not yet in the cached status
    answered_at: float | None = None
    refused_version: str | None = None


class BudgetGate:
    """Lets one eviction at a time through each budget, over all nodes and drains.

    One at a time is also the fastest: the server charges a budget by compare-and-swap, and sleeps
    half a second after each conflict.
    """

    def __init__(self, clock: Clock) -> None:
        self.evicted: set[str] = set()  # UIDs of pods whose eviction the cache may not show yet
        self._clock = clock
        self._turns: dict[str, _Turn] = {}  # by budget UID

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.deleted_at):
            self.evicted.discard(old.uid)

    def on_budget_change(self, old: Budget | None, new: Budget | None) -> None:
        if new is None:
            self._turns.pop(old.uid if old else "", None)
        elif turn := self._turns.get(new.uid):
            turn.probe_at = self._clock.monotonic() + PROBE_EVERY
            if turn.pod in new.disrupted:
                turn.pod = None

    def is_closed(self, budget: Budget) -> bool:
        turn = self._turns.get(budget.uid)
        refused = turn is not None and turn.refused_version == budget.resource_version
        return refused or not budget.observed or budget.allowed <= 0

    def enter(self, budget: Budget, pod: Pod, *, overlapping: bool = False, probe: bool = False) -> float:
        """Take the turn and return 0, or return the longest to wait before asking again.

        A closed budget, or one that overlaps with another, admits only a probe, which the server will refuse.
        """
        now = self._clock.monotonic()
        turn = self._turns.setdefault(budget.uid, _Turn(probe_at=now + PROBE_EVERY))
        if turn.pod is not None:
            left = (turn.answered_at or now) + _CHARGE_SHOWS_WITHIN - now
            if left > 0:
                return left
        if (overlapping or self.is_closed(budget)) and not probe and now < turn.probe_at:
            return turn.probe_at - now
        turn.pod, turn.answered_at, turn.probe_at = pod.name, None, now + PROBE_EVERY
        return 0

    def leave(self, budget: Budget, pod: Pod, *, charged: bool, refused: bool) -> None:
        """`budget` is the one that was passed to `enter`."""
        turn = self._turns.get(budget.uid)
        if turn and turn.pod == pod.name:
            turn.answered_at = self._clock.monotonic()
            turn.pod = pod.name if charged else None
            turn.refused_version = budget.resource_version if refused else None
