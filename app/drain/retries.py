"""Retrying the steps of a rollback: through any outage, but not for ever against a refusal."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from app.common.clock import Clock
from app.common.tasks import Backoff, Signal, for_each, unless
from app.drain import explain
from app.kube.client import retry_delay
from app.kube.errors import KubeError, Rejected

T = TypeVar("T")

# Longer than the Lease lasts by default. A replica that still leads then has been able to write something,
# so a 500 comes from this request's admission and not from an outage of etcd.
REFUSED_FOR = 20.0


class NotYet(Exception):
    """Nothing failed, but the step must be tried again shortly. Meanwhile, it holds up no other."""


class Retries(Generic[T]):
    """Repeats steps until all are done, or the API server has answered nothing but refusals for a while.

    An outage is waited out, however long. The steps share one deadline, so their number does not matter.
    """

    def __init__(
        self,
        steps: list[T],
        attempt: Callable[[T], Awaitable[None]],
        clock: Clock,
        on_failure: Callable[[KubeError], None],
    ) -> None:
        self._left = dict(enumerate(steps))
        self._attempt = attempt
        self._clock = clock
        self._on_failure = on_failure
        self._error = KubeError()
        self._give_up_at: float | None = None
        self._refused = Signal()

    async def run(self, at_once: int) -> tuple[list[T], str]:
        """Return the steps that are not done, and the last refusal."""
        if self._left:
            await unless(self._refused_for_too_long(), self._repeat(at_once))
        return list(self._left.values()), str(self._error)

    async def _repeat(self, at_once: int) -> None:
        backoff = Backoff()
        while True:
            before = self._error
            await for_each(list(self._left), self._try, at_once=min(at_once, len(self._left)))
            if not self._left:
                return
            # An old Retry-After must not slow the steps that only wait.
            has_failed = self._error is not before
            await self._clock.sleep(retry_delay(self._error, backoff) if has_failed else backoff.next())

    async def _try(self, number: int) -> None:
        try:
            await self._attempt(self._left[number])
        except NotYet:
            pass
        except KubeError as error:
            self._error = error
            self._on_failure(error)
            if is_refusal(error):
                self._give_up_at = self._give_up_at or self._clock.monotonic() + REFUSED_FOR
                self._refused()
                return
        else:
            del self._left[number]
        self._give_up_at = None

    async def _refused_for_too_long(self) -> None:
        while self._give_up_at is None or self._clock.monotonic() < self._give_up_at:
            await self._clock.wait(
                self._refused, self._give_up_at and self._give_up_at - self._clock.monotonic()
            )


def is_refusal(error: KubeError) -> bool:
    """A webhook denies with any code that it likes, and a broken one shows as 500."""
    if not isinstance(error, Rejected):
        return False
    by_admission = explain.failed_request("", None, error).reason == "AdmissionWebhook"
    return by_admission or error.status == 500 or not error.passing
