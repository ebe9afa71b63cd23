"""Deleting finished operations, because etcd is shared and small."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import structlog

from app.common.tasks import Signal
from app.common.times import after, seconds_until, utcnow
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.store import OperationStore, Summary

log = structlog.get_logger()


def expired(
    summaries: Iterable[Summary], retention: float, count: int, now: datetime
) -> tuple[list[str], datetime | None]:
    """Return the operations to delete now, and when the next one expires."""
    newest_first = sorted(
        ((after(s.finished_at, retention), s.id) for s in summaries if s.finished_at), reverse=True
    )
    staying = [due for due, _ in newest_first[:count] if due > now]
    return [name for _, name in newest_first[len(staying) :]], min(staying, default=None)


async def expire(store: OperationStore[Any], client: KubeClient, retention: float, count: int) -> None:
    changed = Signal()
    with store.documents.subscribed(changed, changed):
        while True:
            names, next_at = expired(store.summaries.values(), retention, count, utcnow())
            pause = seconds_until(next_at) if next_at else None
            try:
                for name in names:
                    if store.documents.fresh and (document := store.document(name)):
                        await store.records.using(client).delete(document)
            except KubeError as error:
                log.warning("could not delete an expired operation", why=str(error))
                pause = 10
            await changed.wait(pause)
