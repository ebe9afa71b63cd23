"""Batches in Secrets of the service's namespace, so that saved Secrets stay protected as Secrets are."""

import contextlib
from collections.abc import Iterator

import msgspec

from app.cache import live
from app.cache.kinds import Kind
from app.cache.records.base import Record, WireSecret
from app.cache.records.keep import KEEP
from app.history.models import HistoryOff, StoreFailed
from app.history.stores.base import BatchStore, Listed, Missing, Name, Shelf, Unreadable
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, KubeError, ObjectMissing, Rejected, WriteRefused
from app.kube.resources import GROUP, SECRETS, manifest

LABEL = f"{GROUP}/history"
_BYTES = f"{GROUP}/bytes"
_PREFIX = "caretaker-"
_PART = 1_000_000  # a Secret holds 1 MiB, and a single saved Secret can be larger than that


class _Data(msgspec.Struct):
    batch: bytes = b""
    parts: bytes = b"1"


class _Secret(msgspec.Struct):
    data: _Data = msgspec.field(default_factory=_Data)


class ClusterStore(BatchStore):
    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._kind: Kind[Record] = Kind(SECRETS, WireSecret, namespace=namespace)
        self._refused_verb = ""
        self._uids: dict[Name, dict[str, str]] = {}  # of each batch's Secrets, as of the last whole list

    async def list(self, shelf: Shelf | None = None) -> dict[Name, Listed]:
        found: dict[Name, Listed] = {}
        uids: dict[Name, dict[str, str]] = {}
        query = {"labelSelector": f"{LABEL}={shelf}" if shelf else LABEL}
        with self._asking("list"):
            async for records, _ in live.read_pages(self._client, self._kind, query=query):
                for record in records:
                    # A part counts even without its first one, so that what a crash left behind expires.
                    if name := Name.parse(record.name.removeprefix(_PREFIX).partition(".")[0]):
                        size = record.annotations.get(_BYTES, "")
                        total = found[name].size if name in found else 0
                        total += int(size) if size.isdecimal() else _PART
                        found[name] = Listed(total, record.resource_version)
                        uids.setdefault(name, {})[record.name] = record.uid
        if shelf is None:
            self._uids = uids
        return found

    async def read(self, name: Name) -> bytes:
        with self._asking("get"):
            try:
                first = await self._read(name, 0)
                if not first.parts.isdigit():
                    raise Unreadable("it is damaged")
                others = [await self._read(name, part) for part in range(1, int(first.parts))]
            except ObjectMissing:
                raise Missing from None
        return b"".join(each.batch for each in (first, *others))

    async def write(self, name: Name, data: bytes, *, exists: bool) -> None:
        parts = range(-(-len(data) // _PART))
        with self._asking("write"):
            for part in reversed(parts):  # the first part makes it readable
                piece = data[part * _PART : (part + 1) * _PART]
                metadata = {
                    "name": _secret_name(name, part),
                    "labels": {LABEL: name.shelf},
                    "annotations": {KEEP: "true", _BYTES: str(len(piece))},  # no rule of ours deletes it
                }
                content = _Data(piece, b"%d" % len(parts))
                secret = manifest(SECRETS, "", metadata=metadata, type=LABEL, data=content)
                await self._put(self._path(name, part), secret, exists)

    async def delete(self, name: Name) -> None:
        with self._asking("delete"):
            for secret, uid in self._uids.get(name, {}).items():
                with contextlib.suppress(ObjectMissing):
                    await self._client.delete(SECRETS.path(self._namespace, secret), uid)

    async def _put(self, path: str, secret: object, exists: bool) -> None:
        if exists:
            with contextlib.suppress(ObjectMissing):
                await self._client.replace(path, secret)
                return
        try:
            await self._client.create(SECRETS.collection(self._namespace), secret)
        except Conflict:  # an earlier try got through
            await self._client.replace(path, secret)

    async def _read(self, name: Name, part: int) -> _Data:
        return decode(await self._client.get(self._path(name, part)), _Secret).data

    def _path(self, name: Name, part: int) -> str:
        return SECRETS.path(self._namespace, _secret_name(name, part))

    @contextlib.contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        try:
            yield
        except WriteRefused:
            raise
        except KubeError as error:
            why = f"Caretaker cannot {verb} the history's Secrets in {self._namespace}: {error}"
            # A quota or an admission policy answers 403 too, and that is no missing right.
            if isinstance(error, Rejected) and error.status == 403 and " cannot " in error.message:
                self.refusal, self._refused_verb = why, verb
                raise HistoryOff(why) from error
            raise StoreFailed(why) from error
        if verb == self._refused_verb:
            self.refusal = None


def _secret_name(name: Name, part: int) -> str:
    return f"{_PREFIX}{name}.{part}" if part else f"{_PREFIX}{name}"
