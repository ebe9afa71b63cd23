"""Deleting finished operations by age, count and size, because etcd is shared and small."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import structlog

from app.common.tasks import Signal
from app.common.times import after
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError, ObjectMissing
from app.operations.store import OperationStore, Summary
from app.records.documents import DROPPED

log = structlog.get_logger()

MOST_RECORDS_OF_A_TEAM = 20  # so that one team's records do not push out everybody's


class Retention(NamedTuple):
    seconds: float
    most_records: int
    most_bytes: int


def expired(
    summaries: Iterable[Summary], retention: float, count: int, now: datetime
) -> tuple[list[str], datetime | None]:
    """Return the operations to delete now, and when the next one expires."""
    newest_first = sorted(
        ((after(s.finished_at, retention), s.id) for s in summaries if s.finished_at), reverse=True
    )
    staying = [due for due, _ in newest_first[:count] if due > now]
    return [name for _, name in newest_first[len(staying) :]], min(staying, default=None)


def beyond_their_share(summaries: Iterable[Summary]) -> list[str]:
    by_team = defaultdict(list)
    for summary in summaries:
        if summary.team and summary.finished_at:
            by_team[summary.team].append((summary.finished_at, summary.id))
    return [name for own in by_team.values() for _, name in sorted(own)[:-MOST_RECORDS_OF_A_TEAM]]


def too_large(summaries: Collection[Summary], most_bytes: int) -> tuple[list[str], list[str]]:
    """Return the operations that must lose their item lists, and those to delete if that is not enough.

    The oldest go first. The newest stays whole, since its caller may not have read it yet.
    """
    finished = sorted((s for s in summaries if s.finished_at), key=lambda s: (s.finished_at, s.id))
    excess = sum(summary.size for summary in finished) - most_bytes
    trimmed, deleted = [], []
    for summary in finished[:-1]:
        if excess > 0 and summary.attachment_size:
            trimmed.append(summary.id)
            excess -= summary.attachment_size
    for summary in finished[:-1]:
        if excess > 0:
            deleted.append(summary.id)
            excess -= summary.size - summary.attachment_size
    return [name for name in trimmed if name not in deleted], deleted


async def expire(store: OperationStore[Any], client: KubeClient, retention: Retention) -> None:
    changed, records, clock = Signal(), store.records.using(client), store.clock
    with store.documents.subscribed(changed, changed):
        while True:
            await store.documents.until(lambda: store.documents.fresh)
            needed = {operation.depends_on for operation in store.unfinished.values()}
            summaries = {
                name: each for name, each in store.summaries.items() if each.expires and name not in needed
            }
            surplus = [summaries.pop(name).id for name in beyond_their_share(summaries.values())]
            old, next_at = expired(summaries.values(), retention.seconds, retention.most_records, clock.now())
            rest = [summaries[name] for name in summaries.keys() - old]
            trimmed, large = too_large(rest, retention.most_bytes)
            pause = clock.seconds_until(next_at) if next_at else None
            for name in [*surplus, *old, *large, *trimmed]:
                if (document := records.get(name)) is None or document.terminating:
                    continue
                try:
                    with contextlib.suppress(Conflict, ObjectMissing):
                        if name in trimmed:
                            metadata = {"resourceVersion": document.resource_version}
                            await records.patch(
                                name, {"metadata": metadata, "attachment": DROPPED}, catch_up=0
                            )
                        else:
                            await records.delete(document, catch_up=0)
                except KubeError as error:
                    log.warning("could not expire an operation", operation=name, why=str(error))
                    pause = 10
                    if error.passing:  # otherwise it concerns this record alone
                        break
            await clock.wait(changed, pause)
