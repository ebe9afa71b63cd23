"""Taking turns at a disruption budget."""

import time
from dataclasses import dataclass

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod

PROBE_EVERY = 15.0  # the slow timer, in case the cache and the server disagree
_CHARGE_SHOWS_WITHIN = 1.0


def is_open(budget: Budget) -> bool:
    return budget.observed and budget.allowed > 0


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

    def __init__(self) -> None:
        self._turns: dict[str, _Turn] = {}

    def on_budget_change(self, old: Budget | None, new: Budget | None) -> None:
        if new is None:
            self._turns.pop(old.uid if old else "", None)
        elif turn := self._turns.get(new.uid):
            turn.probe_at = time.monotonic() + PROBE_EVERY
            if turn.pod in new.disrupted:
                turn.pod = None

    def closed(self, budget: Budget) -> bool:
        turn = self._turns.get(budget.uid)
        return not is_open(budget) or bool(turn and turn.refused_version == budget.resource_version)

    def enter(self, budget: Budget, pod: Pod, *, shut: bool = False) -> float:
        """Take the turn and return 0, or return the longest to wait before asking again."""
        now = time.monotonic()
        turn = self._turns.setdefault(budget.uid, _Turn(probe_at=now + PROBE_EVERY))
        if turn.pod is not None:
            left = (turn.answered_at or now) + _CHARGE_SHOWS_WITHIN - now
            if left > 0:
                return left
        if (shut or self.closed(budget)) and now < turn.probe_at:
            return turn.probe_at - now
        turn.pod, turn.answered_at, turn.probe_at = pod.name, None, now + PROBE_EVERY
        return 0

    def leave(self, budget: Budget, pod: Pod, *, charged: bool, refused: bool) -> None:
        """`budget` is the one that was passed to `enter`."""
        turn = self._turns.get(budget.uid)
        if turn and turn.pod == pod.name:
            turn.answered_at = time.monotonic()
            turn.pod = pod.name if charged else None
            turn.refused_version = budget.resource_version if refused else None
