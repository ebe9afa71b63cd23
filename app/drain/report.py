"""A running drain's progress, blockers and leftovers, as its nodes report them."""

import json
from itertools import accumulate, chain, takewhile

import structlog

from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.drain.models import MAX_BLOCKER_BYTES, MAX_BLOCKERS, Blocker, Drain, NodeProgress, Surge
from app.operations.models import Progress
from app.operations.run import Run

log = structlog.get_logger()

LEFT_SURGED = "is left surged"


class NodeReport:
    """Writes one turn of one node into the drain's record."""

    def __init__(
        self, run: Run[Drain], node: NodeProgress, by_node: dict[str, list[Blocker]], clock: Clock
    ) -> None:
        self.run = run
        self.node = node
        self._by_node = by_node  # every blocker of the drain, of which the record may have only some
        self._clock = clock
        self._counted: set[str] = set()
        self._done_before: int | None = None

    @property
    def blockers(self) -> list[Blocker]:
        return self._by_node.get(self.node.name, [])

    def count(self, leaving: list[Pod]) -> None:
        """Update the progress, given the pods that have yet to leave."""
        before, overall = self.node.progress, self.run.operation.progress
        if self._done_before is None:
            gone_unseen = before.total - len(leaving) if self.run.resumed else 0
            self._done_before = max(before.done, gone_unseen)
        self._counted.update(pod.uid for pod in leaving)
        total = self._done_before + len(self._counted)
        done = total - len(leaving)
        if (total, done) != (before.total, before.done):
            overall.total += total - before.total
            overall.done += done - before.done
            self.node.progress = Progress(total=total, done=done)
            self.run.changed()

    def set_blockers(self, blockers: list[Blocker]) -> None:
        """A blocker that was there before retains its `since`."""
        began, now = {_identity(blocker): blocker.since for blocker in self.blockers}, self._clock.now()
        for blocker in blockers:
            blocker.since = began.get(_identity(blocker), now)
        if blockers != self.blockers:
            self._by_node[self.node.name] = blockers
            # When not all fit, those that need a person come first.
            everything = sorted(chain(*self._by_node.values()), key=lambda each: each.waiting_helps)
            stored = self.run.operation.blockers = storable(everything)
            self.run.operation.blockers_omitted = len(everything) - len(stored)
            self.run.changed()


def storable(blockers: list[Blocker]) -> list[Blocker]:
    """The first ones, as many as the record has room for."""
    totals = accumulate(map(_stored_size, blockers[:MAX_BLOCKERS]))
    return blockers[: len(list(takewhile(lambda total: total <= MAX_BLOCKER_BYTES, totals)))]


def _stored_size(blocker: Blocker) -> int:
    text = json.dumps(blocker.model_dump(mode="json"))
    return len(text) + 5 * sum(map(text.count, "<>&"))  # the API server writes these as \u003c and so on


def _identity(blocker: Blocker) -> object:
    return blocker.pod or tuple(blocker.objects), blocker.reason, blocker.waiting_helps


def warn_of_leftover(run: Run[Drain], leftover: str, why: str) -> None:
    """The log outlasts a deleted record."""
    log.warning("could not put something back", operation=run.operation.id, what=leftover, why=why)
    run.warn_first(f"{leftover} {why}")


def left_surged(surge: Surge) -> str:
    saved = surge.autoscaler
    bounds = f", and its autoscaler to {saved.min_replicas} to {saved.max_replicas}" if saved else ""
    return (
        f"Deployment {surge.namespace}/{surge.name} {LEFT_SURGED}. "
        f"Set it back to {surge.replicas} replicas{bounds}."
    )
