"""Events on the node, for whoever runs `kubectl describe node`."""

import asyncio
import contextlib
import hashlib

import structlog

from app.cache.documents import manifest
from app.common.times import format_time, utcnow
from app.drain.models import Drain, NodeProgress
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError
from app.kube.resources import EVENTS

log = structlog.get_logger()


async def record_event(client: KubeClient, drain: Drain, node: NodeProgress, reason: str, what: str) -> None:
    """Best effort: an Event never holds up or fails a drain."""
    # A repeatable name keeps a resumed drain from saying the same thing twice.
    suffix = hashlib.sha256(f"{drain.id} {drain.created_at} {node.uid} {reason}".encode()).hexdigest()[:16]
    why = f" Reason: {drain.request.reason}" if drain.request.reason else ""
    now = format_time(utcnow())
    event = manifest(
        EVENTS,
        f"{drain.id}.{suffix}",
        involvedObject={"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        type="Warning" if reason == "DrainFailed" else "Normal",
        reason=reason,
        message=f"{drain.id}, requested by {drain.requested_by}: {what[:400]}{why}",
        source={"component": "caretaker"},
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )
    try:
        with contextlib.suppress(Conflict):
            async with asyncio.timeout(1):
                await client.create(EVENTS.collection("default"), event)
    except (KubeError, TimeoutError) as error:
        log.warning("could not record an Event", node=node.name, why=str(error) or "no answer in time")
