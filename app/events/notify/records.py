"""An outbox in the cluster, where the next leader finds it."""

import functools
import zlib

import msgspec
import structlog

from app.cache.cache import Cache
from app.events.notify.outbox import Outbox
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing, Rejected
from app.kube.resources import own_resource
from app.records.documents import Document, documents
from app.records.store import RecordStore

log = structlog.get_logger()

OUTBOXES = own_resource("outboxes", "Outbox")
_MOST_UNPACKED = 4 << 20


class _Status(msgspec.Struct):
    waiting: int
    content: bytes  # compressed, since the API server would write some characters of a text as six


class OutboxRecords:
    """Without the CRD or the rights, nothing is stored and notifications go on from memory."""

    def __init__(self, cache: Cache, client: KubeClient, namespace: str) -> None:
        self._watch = cache.watch_if_allowed(documents(OUTBOXES, namespace))
        self._records = RecordStore(self._watch.eventual, client)
        self._latest: dict[str, Document | None] = {}
        self._refusal: str | None = None

    @property
    def off(self) -> str | None:
        why = self._watch.refusal or self._refusal
        return why and (
            f"Notifications that wait are lost when the leader changes. Storing them needs the CRD "
            f"{OUTBOXES.name}, and the rights to read and write these in the service's namespace: {why}"
        )

    async def load(self, name: str) -> Outbox | None:
        try:
            document = self._latest[name] = await self._records.read(name)
            if document is None:
                return None
            packed = msgspec.json.decode(document.status, type=_Status).content
            return msgspec.json.decode(zlib.decompressobj().decompress(packed, _MOST_UNPACKED), type=Outbox)
        except Rejected as error:
            self._note(error)
        except (msgspec.DecodeError, zlib.error) as error:
            log.warning("stored notifications cannot be read, and are dropped", receiver=name, why=str(error))
        return None

    async def save(self, name: str, outbox: Outbox, client: KubeClient | None = None) -> None:
        """With `client`, which need not lead, it replaces only the version that this replica wrote last."""
        records = self._records.using(client) if client else self._records
        status = _Status(len(outbox.messages), zlib.compress(msgspec.json.encode(outbox), 4))
        put = functools.partial(records.put, name, status=status, catch_up=0)  # no message waits for a watch
        try:
            try:
                self._latest[name] = await put(self._latest.get(name))
            except (Conflict, ObjectMissing):
                if client is None:
                    self._latest[name] = await put(await records.read(name))
            self._refusal = None
        except Rejected as error:
            self._note(error)

    async def remove_all_but(self, names: set[str]) -> None:
        await self._records.cached.until(lambda: self._records.cached.fresh)
        for document in [each for each in self._records.cached if each.name not in names]:
            try:
                await self._records.delete(document)
            except Rejected as error:
                self._note(error)

    def _note(self, error: Rejected) -> None:
        if error.passing or isinstance(error, Conflict):
            raise error
        self._refusal = str(error)
