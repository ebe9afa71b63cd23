"""Kubernetes Events, for whoever runs `kubectl describe node`."""

import asyncio
import contextlib
import hashlib

import structlog

from app.common.tasks import Tasks
from app.common.text import escaped
from app.common.times import format_time, utcnow
from app.events.event import Event
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError
from app.kube.resources import EVENTS, manifest

log = structlog.get_logger()

_PATIENCE = 5.0
_SUBJECTS = {"drain": "Drain", "maintain": "Maintenance"}


class ClusterEvents:
    """Best effort: an Event never holds up or fails a drain."""

    def __init__(self, client: KubeClient, tasks: Tasks) -> None:
        self._client = client.bulk()
        self._tasks = tasks

    def __call__(self, event: Event) -> None:
        if event.action in _SUBJECTS:
            self._tasks.spawn("Event", self._create(event))

    async def _create(self, event: Event) -> None:
        reason = f"{_SUBJECTS[event.action]}{event.outcome.capitalize()}"
        # A repeatable name keeps a resumed drain from saying the same thing twice.
        identity = f"{event.operation} {event.details['accepted_at']} {event.uid} {reason}"
        why = f" Reason: {event.reason}" if event.reason else ""
        now = format_time(utcnow())
        body = manifest(
            EVENTS,
            f"{event.operation}.{hashlib.sha256(identity.encode()).hexdigest()[:16]}",
            involvedObject={"apiVersion": "v1", "kind": event.kind, "name": event.name, "uid": event.uid},
            type="Warning" if event.outcome == "failed" else "Normal",
            reason=reason,
            message=escaped(
                f"{event.operation}, requested by {event.requested_by}: {event.details['message']:.400}{why}"
            ),
            source={"component": "caretaker"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        try:
            with contextlib.suppress(Conflict):
                async with asyncio.timeout(_PATIENCE):
                    await self._client.create(EVENTS.collection("default"), body)
        except (KubeError, TimeoutError) as error:
            log.warning("could not record an Event", node=event.name, why=str(error) or "no answer in time")
