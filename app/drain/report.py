"""A running drain's progress and blockers, gathered from its nodes."""

from collections import Counter
from collections.abc import Iterable

from app.drain.models import MAX_BLOCKERS, Blocker, Drain, NodeProgress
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
            self._run.operation.blockers = everything[:MAX_BLOCKERS]
            self._run.operation.blockers_omitted = max(0, len(everything) - MAX_BLOCKERS)
            self._run.changed()


def _identity(blocker: Blocker) -> object:
    return blocker.pod or tuple(blocker.objects), blocker.reason, blocker.waiting_helps
