"""A running drain's progress and blockers, gathered from its nodes."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from app.drain.models import MAX_BLOCKER_BYTES, MAX_BLOCKERS, Blocker, Drain, NodeProgress
from app.operations.models import Progress
from app.operations.run import Run


class Report:
    def __init__(self, run: Run[Drain]) -> None:
        self._run = run
        self._by_node: dict[str, list[Blocker]] = {}
        for blocker in run.operation.blockers:
            self._by_node.setdefault(blocker.node, []).append(blocker)

    def blockers(self, node: str) -> list[Blocker]:
        return self._by_node.get(node, [])

    def blocked_pods(self) -> Counter[str]:
        return Counter(
            blocker.reason for blockers in self._by_node.values() for blocker in blockers if blocker.pod
        )

    def set_progress(self, node: NodeProgress, total: int, done: int) -> None:
        if (total, done) != (node.progress.total, node.progress.done):
            overall = self._run.operation.progress
            overall.total += total - node.progress.total
            overall.done += done - node.progress.done
            node.progress = Progress(total=total, done=done)
            self._run.changed()

    def set_blockers(self, node: str, blockers: Iterable[Blocker]) -> None:
        before = self.blockers(node)
        began = {_identity(blocker): blocker.since for blocker in before}
        current = list(blockers)
        for blocker in current:
            blocker.since = began.get(_identity(blocker), blocker.since)
        if current != before:
            self._by_node[node] = current
            # When not all fit, those that need a person come first.
            everything = sorted(
                (b for group in self._by_node.values() for b in group), key=lambda b: b.waiting_helps
            )
            stored = self._run.operation.blockers = storable(everything)
            self._run.operation.blockers_omitted = len(everything) - len(stored)
            self._run.changed()


def storable(blockers: list[Blocker]) -> list[Blocker]:
    """The first ones, as many as the record has room for."""
    totals = accumulate(map(_stored_size, blockers[:MAX_BLOCKERS]))
    return blockers[: sum(total <= MAX_BLOCKER_BYTES for total in totals)]


def _stored_size(blocker: Blocker) -> int:
    text = json.dumps(blocker.model_dump(mode="json"))
    return len(text) + 5 * sum(map(text.count, "<>&"))  # the API server writes these as \u003c and so on


def _identity(blocker: Blocker) -> object:
    return blocker.pod or tuple(blocker.objects), blocker.reason, blocker.waiting_helps
