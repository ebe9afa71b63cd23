"""Operations as custom resources. Every replica accepts them, and answers from its watch."""

import contextlib
import hashlib
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from datetime import datetime
from typing import Generic, NamedTuple

import msgspec
import structlog
from cachetools import LRUCache

from app.cache.cache import require_fresh
from app.cache.store import CATCH_UP, Store
from app.common.clock import Clock
from app.common.problems import Busy, Invalid, NotFound, ProblemError
from app.common.tasks import Signal
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import is_addressable
from app.operations import stored
from app.operations.models import Op, Operation, State
from app.records.documents import DROPPED, Document
from app.records.salvage import Fields, Unreadable
from app.records.store import RecordStore

log = structlog.get_logger()

MOST_UNFINISHED_OF_A_TEAM = 5
_LAG_PATIENCE = 15.0  # long enough for a watch that has fallen behind to be found out and replaced


class KeyReused(Invalid):
    code, title = "idempotency-key-reused", "The Idempotency-Key was used for another request"


class ItemsExpired(ProblemError):
    status, code, title = 410, "items-expired", "The list of items is not stored any more"

    def __init__(self, operation_id: str) -> None:
        super().__init__(
            f"The items of {operation_id} were removed to save space in etcd. Make a new preview."
        )


class Summary(NamedTuple):
    created_at: datetime
    id: str
    state: State
    finished_at: datetime | None
    size: int = 0
    attachment_size: int = 0
    listed: bool = True  # false if too little of it can be read to give it the API's shape
    expires: bool = True
    team: str | None = None


class _Attached(msgspec.Struct):
    attachment: object = ""


class OperationStore(Generic[Op]):
    def __init__(
        self,
        model: type[Op],
        documents: Store[Document],
        client: KubeClient,
        max_unfinished: int,
        clock: Clock,
    ) -> None:
        self.noun = documents.kind.resource.kind.lower()
        self.documents = documents
        self.records = RecordStore(documents, client)
        self.unfinished: dict[str, Op] = {}
        self.summaries: dict[str, Summary] = {}
        self.unreadable: dict[str, Operation] = {}
        self._recent: LRUCache[str, tuple[Document, Operation]] = LRUCache(8)  # a change wakes every waiter
        self._model = model
        self.clock = clock
        self._max_unfinished = max_unfinished
        self._arriving: list[str] = []
        self._teams_arriving: dict[str, str] = {}
        self.documents.follow(self._on_change)

    def document(self, operation_id: str) -> Document | None:
        return self.records.get(operation_id) if operation_id in self.summaries else None

    def parse(self, document: Document) -> Op:
        """For showing it: the result may be only the readable part. It is shared, so do not change it."""
        parsed_from, operation = self._recent.get(document.name, (None, None))
        if operation is None or parsed_from is not document:
            operation = self.read(document)
            self._recent[document.name] = document, operation
        if not isinstance(operation, self._model):
            raise self._unreadable(operation)
        return operation

    def why_unreadable(self) -> Iterator[str]:
        return (self._unreadable(operation).problem.detail for operation in self.unreadable.values())

    async def accept(
        self, user: str, key: str | None, same: Callable[[Op], bool], build: Callable[[str], Awaitable[Op]]
    ) -> Op:
        """Store the operation that `build` makes for an id, unless this user's key already has one."""
        digest = hashlib.sha256(f"{user}\n{key}".encode()).hexdigest()[:20] if key else secrets.token_hex(6)
        return await self.accept_as(f"{self.noun}-{digest}", same, build, repeatable=bool(key))

    async def accept_as(
        self,
        operation_id: str,
        same: Callable[[Op], bool],
        build: Callable[[str], Awaitable[Op]],
        *,
        repeatable: bool = True,
    ) -> Op:
        """The same, under an id that the caller has chosen."""
        await require_fresh(self.documents)
        document = self.document(operation_id)
        if document is None:
            try:
                with self._place_for(operation_id):
                    return await self._create(await build(operation_id))
            except (Conflict, ProblemError):
                # The refusal may be caused by this very request, sent to another replica a moment ago.
                document = await self.records.read(operation_id) if repeatable else None
                if document is None or not self.owns(document):
                    raise
                await self.documents.until_seen(document)
        operation = self._understood(self.parse(document))
        if not same(operation):
            raise KeyReused(
                f"This key started {operation_id}, with another body. Use a new key for a new request."
            )
        return operation.model_copy(update={"replayed": True})

    async def get(self, operation_id: str) -> Op:
        """For acting on it: a record that is not wholly understood is refused."""
        return self._understood(await self.show(operation_id))

    async def show(self, operation_id: str) -> Op:
        return self.parse(await self._find(operation_id))

    async def has_caught_up(self, operation_ids: Iterable[str]) -> bool:
        """Whether the cache shows these, and all that it takes for unfinished, as they were before this call."""
        for operation_id in {*operation_ids, *self.unfinished}:
            document = await self.records.read(operation_id)
            is_shown = (
                await self.documents.until_seen(document) if document else not self.records.get(operation_id)
            )
            if not is_shown:
                return False
        return True

    async def team_of(self, operation_id: str) -> str | None:
        if summary := self.summaries.get(operation_id):
            return summary.team
        document = await self.records.find(operation_id[:253]) if is_addressable(operation_id) else None
        return self.read(document).team if document else None

    async def wait(self, operation_id: str, timeout: float) -> Op:
        """Return the operation when it has ended, or when the time is up."""
        operation = await self.show(operation_id)
        if operation.finished or not timeout:
            return operation
        seen = await self.documents.until(lambda: operation_id in self.summaries, min(timeout, CATCH_UP))
        if seen:
            await self.documents.until(lambda: operation_id not in self.unfinished, timeout)
        return await self.show(operation_id)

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
                if latest is not current and latest != current and self.documents.fresh:
                    yield (current := latest)
                else:
                    await changed.wait()

    async def cancel(self, operation_id: str, user: str) -> Op:
        operation = self.read(await self._find(operation_id))
        if not operation.finished and operation.cancelled_by is None:
            await self._put_cancel(operation_id, user)
        return await self.wait(operation_id, 5)

    def is_called_off(self, operation: Operation) -> bool:
        """Deleting the record cancels too, so that nothing is left half done."""
        document = self.document(operation.id)
        return document is None or document.terminating or bool(operation.cancelled_by)

    async def withdraw(self, operation_id: str) -> bool:
        """Delete an operation that is still queued, and return whether that was in time."""
        document = self.document(operation_id)
        return document is None or (
            self.parse(document).state == "queued" and await self.records.delete(document)
        )

    async def attachment(self, operation_id: str) -> str:
        """Read the bulky part of a record, which the cache does not hold."""
        try:
            body = await self.records.client.get(self.records.path(operation_id))
        except ObjectMissing:
            raise self._missing(operation_id) from None
        if (attachment := decode(body, _Attached).attachment) == DROPPED:
            raise ItemsExpired(operation_id)
        if not isinstance(attachment, str):
            raise Unreadable(f"The items of {operation_id} were edited, or a newer release wrote them.")
        return attachment

    async def require_attachment(self, operation_id: str) -> None:
        if (await self._find(operation_id)).attachment_dropped:
            raise ItemsExpired(operation_id)

    # The stored form, which a kind that people may write replaces with its own.

    def owns(self, document: Document) -> bool:
        return True

    def read(self, document: Document) -> Op | Operation:
        return stored.parse(self._model, document)

    async def write(self, client: KubeClient, document: Document, changes: Fields) -> Document:
        """Set these paths for the leader. The server answers 422 if the record is newer than `document`."""
        patch = [{"op": "test", "path": "/metadata/resourceVersion", "value": document.resource_version}]
        patch += [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        return await self.records.using(client).patch(document.name, patch, catch_up=0)

    async def _put_new(self, operation: Op) -> None:
        spec, status = stored.spec_of(operation), stored.status_of(operation)
        await self.records.put(operation.id, None, spec=spec, status=status)

    async def _put_cancel(self, operation_id: str, user: str) -> None:
        with contextlib.suppress(ObjectMissing):
            await self.records.patch(operation_id, {"spec": {"cancelledBy": user}})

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
            self._teams_arriving.pop(operation_id, None)

    def _take_place_of_team(self, operation_id: str, team: str) -> None:
        """No team can use up the others' places, and all teams together only half of them."""
        teams = {
            name: each.team for name, each in self.unfinished.items() if each.team
        } | self._teams_arriving
        teams.pop(operation_id, None)
        if (own := list(teams.values()).count(team)) >= MOST_UNFINISHED_OF_A_TEAM:
            raise Busy(
                f"{own} {self.noun}s of the namespace {team} are unfinished. Wait for some, or cancel them."
            )
        if 2 * len(teams) >= self._max_unfinished:
            raise Busy(f"Too many {self.noun}s of teams are unfinished. Try again shortly.")
        self._teams_arriving[operation_id] = team

    async def _create(self, operation: Op) -> Op:
        if operation.team:
            self._take_place_of_team(operation.id, operation.team)
        operation.created_at = self.clock.now()
        await self._put_new(operation)
        # A cache that shows it also shows every operation stored before it, with which it may conflict.
        await self.documents.until(lambda: self.document(operation.id), _LAG_PATIENCE)
        return operation

    async def _find(self, operation_id: str) -> Document:
        if (document := await self.records.find(operation_id)) is None or not self.owns(document):
            raise self._missing(operation_id)
        return document

    def _understood(self, operation: Op) -> Op:
        if operation.unreadable:
            raise self._unreadable(operation)
        return operation

    def _missing(self, operation_id: str) -> NotFound:
        return NotFound(f"There is no {self.noun} {operation_id}. It may have expired.")

    def _unreadable(self, operation: Operation) -> Unreadable:
        state = "being cancelled" if operation.cancelled_by and not operation.finished else operation.state
        return Unreadable(f"The {self.noun} {operation.id} ({state}) cannot be read. {operation.unreadable}")

    def _on_change(self, old: Document | None, new: Document | None) -> None:
        known = old and self.unreadable.pop(old.name, None)
        if old is not None:
            self.unfinished.pop(old.name, None)
            self.summaries.pop(old.name, None)
        if new is None or not self.owns(new):
            return
        operation = self.read(new)
        if operation.unreadable:
            self.unreadable[new.name] = operation
            if not known:
                log.error("a stored record cannot be read", operation=new.name, why=operation.unreadable)
        ended_at = (operation.finished_at or new.created_at) if operation.finished else None
        listed = isinstance(operation, self._model)
        sizes = new.size, new.attachment_size
        self.summaries[new.name] = Summary(
            operation.created_at,
            new.name,
            operation.state,
            ended_at,
            *sizes,
            listed,
            operation.expires,
            operation.team,
        )
        if isinstance(operation, self._model) and not operation.finished:
            self.unfinished[new.name] = operation
