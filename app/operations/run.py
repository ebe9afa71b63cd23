"""One operation while the leader works on it, and the coalesced writing of its status."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic

import structlog

from app.common.tasks import Signal
from app.events.event import Actor, Events
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError, ObjectMissing, Rejected
from app.operations.models import MAX_WARNINGS, Op
from app.operations.store import OperationStore

log = structlog.get_logger()

WRITE_INTERVAL = 1.0


class Superseded(Exception):
    """The stored record is gone or has ended, so this run has nothing more to write."""


class Deleted(Superseded):
    """The stored record is gone, which cancels the operation."""


class Run(Generic[Op]):
    def __init__(
        self, operation: Op, uid: str, store: OperationStore[Op], client: KubeClient, events: Events
    ) -> None:
        self.operation = operation  # the working copy, ahead of the stored one
        self.uid = uid
        self.actor = Actor(events, operation.requested_by, store.noun, operation.id)
        self.resumed = operation.state == "running"
        self.attachment: Callable[[], Awaitable[str]] | None = None
        self.changed = Signal()
        self._store = store
        self._client = client
        self._warned = set(operation.warnings)
        self._writing = asyncio.Lock()
        self._written: tuple[object, str | None] = (None, None)

    def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            if len(self.operation.warnings) < MAX_WARNINGS:
                self.operation.warnings.append(warning[:600])
            else:
                omitted = len(self._warned) - MAX_WARNINGS
                self.operation.warnings_omitted = max(self.operation.warnings_omitted, omitted)
            self.changed()

    async def keep_stored(self) -> None:
        """Write changes until cancelled, about once a second at most."""
        while True:
            await asyncio.sleep(WRITE_INTERVAL)
            await self.changed.wait()
            try:
                await self.flush()
            except Superseded:
                return
            except Exception:
                log.exception("could not store an operation's status", operation=self.operation.id)
                self.changed()

    async def flush(self) -> None:
        """Return once the present state is stored. What must be undone is flushed before it is done."""
        await until_done(lambda: self.write(self.operation), self._report)

    async def write(self, operation: Op) -> None:
        async with self._writing:
            attachment = await self.attachment() if self.attachment else None
            content = (self._store.status_of(operation), attachment)
            if content == self._written:
                return
            # An ending is final: not even a write that was delayed on its way may replace it.
            expected = {"/metadata/uid": self.uid, "/status/state": "running"}
            news = attachment if attachment != self._written[1] else None
            self._written = (None, None)  # unknown until the answer is in
            try:
                await self._store.write_status(self._client, operation, expected, news)
            except ObjectMissing as error:
                raise Deleted from error
            except Rejected as error:
                if error.status == 422:
                    raise Superseded from error
                raise
            self._written = content

    def _report(self, error: KubeError) -> None:
        log.warning("could not store an operation's status", operation=self.operation.id, why=str(error))
