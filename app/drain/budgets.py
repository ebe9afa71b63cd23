"""Disruption budgets as the API server and the disruption controller apply them."""

from collections.abc import Iterable

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod


def covering(pod: Pod, budgets: Iterable[Budget]) -> list[Budget]:
    """The budgets that the server consults before it evicts this pod."""
    if pod.terminating or pod.finished or pod.phase == "Pending":
        return []
    return [budget for budget in budgets if budget.covers(pod)]


def is_free(pod: Pod, budget: Budget) -> bool:
    """Whether the server lets this pod go without charging its budget."""
    met = budget.healthy >= budget.desired_healthy > 0
    return not pod.ready and (budget.always_allow_unready or met)


def desired_healthy(budget: Budget, expected: int) -> int:
    """As the disruption controller works it out. It rounds percentages up."""

    def count(value: int | str) -> int:
        return value if isinstance(value, int) else -(-int(value.removesuffix("%")) * expected // 100)

    if budget.max_unavailable is not None:
        return max(expected - count(budget.max_unavailable), 0)
    return count(budget.min_available or 0)
