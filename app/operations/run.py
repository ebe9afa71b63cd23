"""One operation while the leader works on it, and the coalesced writing of its status."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Generic

import structlog

from app.common.tasks import Signal
from app.events.event import Actor, Events
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError, ObjectMissing, Rejected
from app.operations.finalizer import FINALIZER, other_finalizers
from app.operations.models import MAX_WARNING_TEXT, MAX_WARNINGS, Op
from app.operations.store import OperationStore
from app.operations.stored import status_of
from app.records.documents import Document

log = structlog.get_logger()

WRITE_INTERVAL = 1.0


class Superseded(Exception):
    """The stored record is gone, has ended or is not understood any more, so this run has nothing more to write."""


class Deleted(Superseded):
    """The stored record is gone, which cancels the operation."""


class Run(Generic[Op]):
    _document: Document  # the record as it was last written or read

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

    def now(self) -> datetime:
        return self._store.clock.now()

    def warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            if len(self.operation.warnings) < MAX_WARNINGS:
                self.operation.warnings.append(warning[:MAX_WARNING_TEXT])
            else:
                omitted = len(self._warned) - MAX_WARNINGS
                self.operation.warnings_omitted = max(self.operation.warnings_omitted, omitted)
            self.changed()

    def warn_first(self, warning: str) -> None:
        """For what a person must put back, so that a full list of warnings cannot hide it."""
        operation = self.operation
        if operation.put_warning_first(warning[:MAX_WARNING_TEXT]):
            operation.warnings_omitted += len(operation.warnings[MAX_WARNINGS:])
            del operation.warnings[MAX_WARNINGS:]
            self.changed()

    async def store_changes(self) -> None:
        """Write changes until cancelled, about once a second at most."""
        while True:
            await self._store.clock.sleep(WRITE_INTERVAL)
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

    async def catch_up(self) -> None:
        """Return when the cache shows this run's last write, and so every pause and cancel from before it."""
        documents = self._store.documents
        if not await documents.until_seen(self._document):
            raise KubeError(f"the cache of {documents.kind.resource.plural} is behind the API server")

    async def begin(self, document: Document) -> None:
        """Mark it running. This fails unless our copy is the latest, and outdates every earlier leader's."""
        self._document = document
        operation, now = self.operation, self._store.clock.now()
        operation.state, operation.started_at = "running", operation.started_at or now
        finalizers = other_finalizers(self._document)
        # Kubernetes lets no finalizer be added to an object that is being deleted.
        if FINALIZER in self._document.finalizers or (
            operation.may_need_rollback and not self._document.terminating
        ):
            finalizers.append(FINALIZER)
        # The time makes sure that the record changes, and so gets a new resource version.
        status = {**status_of(operation), "takenUpAt": now}
        await self._patch({"/status": status, "/metadata/finalizers": finalizers})

    async def write(self, operation: Op) -> None:
        async with self._writing:
            attachment = await self.attachment() if self.attachment else None
            content = (status_of(operation), attachment)
            if content == self._written:
                return
            changes: dict[str, object] = {"/status": content[0]}
            if attachment not in (None, self._written[1]):
                changes["/attachment"] = attachment
            self._written = (None, None)  # unknown until the answer is in
            while True:
                if operation.finished:
                    changes["/metadata/finalizers"] = other_finalizers(self._document)
                try:
                    await self._patch(changes)
                    break
                except Rejected as error:
                    if error.status != 422 or not await self._read_again():
                        raise
            self._written = content

    async def _patch(self, changes: dict[str, object]) -> None:
        """The server answers 422 to a write that was delayed on its way until after a later one."""
        try:
            self._document = await self._store.write(self._client, self._document, changes)
        except ObjectMissing as error:
            raise Deleted from error

    async def _read_again(self) -> bool:
        """Return whether the record has changed, as a cancel changes it.

        Writing again is safe: the client sends it only if this replica still leads after this read.
        """
        latest = await self._store.records.read(self.operation.id)
        if latest is None or latest.uid != self.uid:
            raise Deleted
        stored = self._store.read(latest)
        if stored.finished or (stored.unreadable and not self.operation.unreadable):
            raise Superseded
        before, self._document = self._document, latest
        return latest.resource_version != before.resource_version

    def _report(self, error: KubeError) -> None:
        log.warning("could not store an operation's status", operation=self.operation.id, why=str(error))
