"""Kubernetes Events, for whoever runs `kubectl describe`."""

import asyncio
import contextlib
import hashlib
from typing import NamedTuple

import structlog

from app.cache.records.keep import KEEP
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


class _Wording(NamedTuple):
    reason: str
    message: str
    is_warning: bool
    occasion: object  # tells this time from others at which the same was said of the object


def _word(event: Event) -> _Wording | None:
    details = event.details
    if event.action in _SUBJECTS:
        why = f" Reason: {event.reason}" if event.reason else ""
        return _Wording(
            f"{_SUBJECTS[event.action]}{event.outcome.capitalize()}",
            f"{event.operation}, requested by {event.requested_by}: {details['message']:.700}{why}",
            event.outcome in ("failed", "blocked"),
            f"{details['accepted_at']}{details.get('about', '')}",
        )
    if event.action == "warn":
        reaper = event.requested_by.removeprefix("reaper:")
        message = (
            f"The reaper {reaper} removes it at {details['due_at']} or later ({event.reason}). "
            f"To keep it, set the annotation {KEEP} to true or to a date. {details['message']:.400}"
        )
        return _Wording("DeletionDue", message.strip(), True, f"{reaper} {details['due_at']}")
    return None


class ClusterEvents:
    """Best effort: an Event never holds up or fails the work that it tells of."""

    def __init__(self, client: KubeClient, tasks: Tasks) -> None:
        self._client = client.bulk()
        self._tasks = tasks

    def __call__(self, event: Event) -> None:
        if wording := _word(event):
            self._tasks.spawn("Event", self._create(event, wording))

    async def _create(self, event: Event, wording: _Wording) -> None:
        # A repeatable name keeps a resumed drain from saying the same thing twice.
        identity = f"{event.operation} {wording.occasion} {event.uid} {wording.reason}"
        now = format_time(utcnow())
        body = manifest(
            EVENTS,
            f"{event.operation or 'caretaker'}.{hashlib.sha256(identity.encode()).hexdigest()[:16]}",
            involvedObject={
                "apiVersion": event.details.get("api_version", "v1"),
                "kind": event.kind,
                "namespace": event.namespace,
                "name": event.name,
                "uid": event.uid,
            },
            type="Warning" if wording.is_warning else "Normal",
            reason=wording.reason,
            message=escaped(wording.message),
            source={"component": "caretaker"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        try:
            with contextlib.suppress(Conflict):
                async with asyncio.timeout(_PATIENCE):
                    await self._client.create(EVENTS.collection(event.namespace or "default"), body)
        except (KubeError, TimeoutError) as error:
            why = str(error) or "no answer in time"
            log.warning("could not record an Event", kind=event.kind, name=event.name, why=why)
