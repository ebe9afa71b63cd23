"""Operations as custom resources. Every replica accepts them, and answers from its watch."""

import contextlib
import hashlib
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from datetime import datetime
from typing import Any, Generic, NamedTuple

import msgspec
import structlog

from app.cache.cache import Cache, require_fresh
from app.cache.store import CATCH_UP
from app.common.problems import Busy, Invalid, NotFound, ProblemError
from app.common.tasks import Signal
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import Resource
from app.operations.models import Op, State
from app.records.documents import Document, documents
from app.records.store import RecordStore

log = structlog.get_logger()

_UNSTORED = frozenset({"id", "replayed"})


class KeyReused(Invalid):
    code, title = "idempotency-key-reused", "The Idempotency-Key was used for another request"


class Unreadable(ProblemError):
    status, code, title = 409, "unreadable-record", "The stored record cannot be read"


class Summary(NamedTuple):
    created_at: datetime
    id: str
    state: State
    finished_at: datetime | None


class _Attached(msgspec.Struct):
    attachment: str = ""


class OperationStore(Generic[Op]):
    def __init__(
        self,
        model: type[Op],
        resource: Resource,
        client: KubeClient,
        cache: Cache,
        namespace: str,
        max_unfinished: int,
    ) -> None:
        self.noun = resource.kind.lower()
        self.documents = cache.keep(documents(resource, namespace))
        self.records = RecordStore(self.documents, client)
        self.document = self.records.get
        self.unfinished: dict[str, Op] = {}
        self.summaries: dict[str, Summary] = {}
        self._model = model
        self._max_unfinished = max_unfinished
        self._arriving: list[str] = []
        self.documents.follow(self._on_change)

    def parse(self, document: Document) -> Op:
        try:
            fields = {**msgspec.json.decode(document.status), **msgspec.json.decode(document.spec)}
            return self._model.model_validate({**fields, "id": document.name}, context={"stored": True})
        except (ValueError, TypeError) as error:
            raise Unreadable(
                f"The {self.noun} {document.name} was edited, or is of a newer release: {error}"
            ) from error

    def status_of(self, operation: Op) -> dict[str, Any]:
        status = operation.model_dump(
            mode="json", exclude={*_UNSTORED, *operation.INTENT}, exclude_defaults=True
        )
        # kubectl's columns show these two even at their defaults.
        return {**status, "state": operation.state, "progress": operation.progress.model_dump()}

    async def accept(
        self, user: str, key: str | None, same: Callable[[Op], bool], build: Callable[[str], Awaitable[Op]]
    ) -> Op:
        """Store the operation that `build` makes for an id, unless this user's key already has one."""
        digest = hashlib.sha256(f"{user}\n{key}".encode()).hexdigest()[:20] if key else secrets.token_hex(6)
        operation_id = f"{self.noun}-{digest}"
        await require_fresh(self.documents)
        document = self.document(operation_id)
        if document is None:
            try:
                with self._place_for(operation_id):
                    return await self._create(await build(operation_id))
            except (Conflict, ProblemError):
                # The refusal may be caused by this very request, sent to another replica a moment ago.
                if not key or (document := await self.records.read(operation_id)) is None:
                    raise
                await self.documents.until_seen(document)
        operation = self.parse(document)
        if not same(operation):
            raise KeyReused(
                f"This key started {operation_id}, with another body. Use a new key for a new request."
            )
        return operation.model_copy(update={"replayed": True})

    async def get(self, operation_id: str) -> Op:
        document = await self.records.find(operation_id)
        if document is None:
            raise NotFound(f"There is no {self.noun} {operation_id}. It may have expired.")
        return self.parse(document)

    async def wait(self, operation_id: str, timeout: float) -> Op:
        """Return the operation when it has ended, or when the time is up."""
        operation = await self.get(operation_id)
        if operation.finished or not timeout:
            return operation
        seen = await self.documents.until(lambda: operation_id in self.summaries, min(timeout, CATCH_UP))
        if seen:
            await self.documents.until(lambda: operation_id not in self.unfinished, timeout)
        return await self.get(operation_id)

    async def changes(self, operation_id: str, current: Op) -> AsyncGenerator[Op, None]:
        """Yield the operation now and after each change, until it ends or is deleted."""
        changed = Signal()

        def on_change(old: Document | None, new: Document | None) -> None:
            if (document := new or old) and document.name == operation_id:
                changed()

        with self.documents.subscribed(on_change, changed):
            yield current
            await self.documents.until(lambda: self.document(operation_id), CATCH_UP)
            while not current.finished and (document := self.document(operation_id)):
                latest = self.parse(document)
                if latest != current and self.documents.fresh:
                    yield (current := latest)
                else:
                    await changed.wait()

    async def cancel(self, operation_id: str, user: str) -> Op:
        operation = await self.get(operation_id)
        if not operation.finished and operation.cancelled_by is None:
            with contextlib.suppress(ObjectMissing):
                await self.records.patch(operation_id, {"spec": {"cancelledBy": user}})
        return await self.wait(operation_id, 5)

    async def withdraw(self, operation_id: str) -> bool:
        """Delete an operation that is still queued, and return whether that was in time."""
        document = self.document(operation_id)
        return document is None or (
            self.parse(document).state == "queued" and await self.records.delete(document)
        )

    async def attachment(self, operation_id: str) -> str:
        """Read the bulky part of a record, which the cache does not hold."""
        try:
            return decode(
                await self.records.client.get(self.records.path(operation_id)), _Attached
            ).attachment
        except ObjectMissing:
            raise NotFound(f"There is no {self.noun} {operation_id}. It may have expired.") from None

    async def write_status(
        self, client: KubeClient, operation: Op, expected: dict[str, str], attachment: str | None = None
    ) -> None:
        """Replace the status if the record still has the `expected` values; the server answers 422 if not."""
        patch: list[dict[str, Any]] = [
            {"op": "test", "path": path, "value": v} for path, v in expected.items()
        ]
        patch.append({"op": "add", "path": "/status", "value": self.status_of(operation)})
        if attachment is not None:
            patch.append({"op": "add", "path": "/attachment", "value": attachment})
        await self.records.using(client).patch(operation.id, patch, catch_up=0)

    @contextlib.contextmanager
    def _place_for(self, operation_id: str) -> Iterator[None]:
        """Count those on their way into the store too, or a burst would pass the limit all at once."""
        others = len({*self.unfinished, *self._arriving} - {operation_id})
        if others >= self._max_unfinished:
            raise Busy(f"{others} {self.noun}s are unfinished. Wait for some, or cancel them.")
        self._arriving.append(operation_id)
        try:
            yield
        finally:
            self._arriving.remove(operation_id)

    async def _create(self, operation: Op) -> Op:
        spec = operation.model_dump(mode="json", include=set(operation.INTENT), exclude_defaults=True)
        await self.records.put(operation.id, None, spec=spec, status=self.status_of(operation))
        return operation

    def _on_change(self, old: Document | None, new: Document | None) -> None:
        if old is not None:
            self.unfinished.pop(old.name, None)
            self.summaries.pop(old.name, None)
        if new is None:
            return
        try:
            operation = self.parse(new)
        except Unreadable as error:
            log.error("passing over a stored record", why=str(error))
            return
        self.summaries[new.name] = Summary(
            operation.created_at, new.name, operation.state, operation.finished_at
        )
        if not operation.finished:
            self.unfinished[new.name] = operation
