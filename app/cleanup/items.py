"""The objects that a rule has something to say about, and their compact stored form."""

import base64
import contextlib
import gzip
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

import msgspec

from app.cache.freed import Freed
from app.common.tasks import in_slices

Outcome = Literal["wouldDelete", "pending", "deleted", "alreadyGone", "kept", "stuck", "failed", "scaled"]

BATCH_SIZE = 500
MAX_PACKED_BYTES = 700_000  # half of etcd's limit, which leaves room for messages and fingerprints
MAX_FINGERPRINTS = 30_000
_FINGERPRINT_BYTES = 8
UNKNOWN = "Unknown"
PROTECTED = "Protected"


class Item(msgspec.Struct, rename="camel", omit_defaults=True):
    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    outcome: Outcome
    message: str = ""
    due_at: datetime | None = None
    matched_since: datetime | None = None  # set only for what the rule says to remove
    match_for: float = 0  # how long this one must have matched, beyond what the rule asks of all
    resource: str = ""
    stage: int = 0  # earlier stages are removed first
    chosen: bool = False  # this cleanup still has to act on it
    freed: Freed | None = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.full_name}"


def in_order(items: Iterable[Item]) -> list[Item]:
    """What would be deleted comes first, so that a cap cuts the rest."""
    return sorted(items, key=lambda i: (_rank(i), i.stage, i.kind, i.namespace, i.name))


def _rank(item: Item) -> int:
    if item.outcome == "pending" and item.matched_since:
        return 1  # it only waits for matchFor, and applying the preview later needs its UID
    return {"wouldDelete": 0, "stuck": 2, "kept": 3}.get(item.outcome, 4)


def fingerprint(uid: str) -> bytes:
    return hashlib.blake2b(uid.encode(), digest_size=_FINGERPRINT_BYTES).digest()


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=4, mtime=0)


class Batch:
    def __init__(self, items: list[Item]) -> None:
        self._open: list[Item] | None = None
        self._store(items)

    def read(self) -> list[Item]:
        return msgspec.json.decode(b"[%b]" % gzip.decompress(self.compressed), type=list[Item])

    @contextlib.contextmanager
    def opened(self) -> Iterator[list[Item]]:
        """Changes to these items are stored."""
        self._open = items = self.read()
        try:
            yield items
        finally:
            self._store(items)
            self._open = None

    def refresh(self) -> None:
        if self._open:
            self._store(self._open)

    def _store(self, items: list[Item]) -> None:
        self.compressed = _compress(msgspec.json.encode(items)[1:-1])
        self.counts = Counter(item.outcome for item in items)
        self.unknown = sum(item.reason == UNKNOWN for item in items)
        self.chosen = sum(item.chosen for item in items)
        self.fingerprints = b"".join(fingerprint(item.uid) for item in items if item.chosen)


class ItemList:
    """One cleanup's items. They stay compressed, except for the batch that is being worked on.

    A record can list only so many. Of the chosen items beyond those it stores fingerprints, by which the
    next leader recognises them.
    """

    def __init__(self) -> None:
        self.listed: list[Batch] = []
        self.unlisted: list[Batch] = []
        self.earlier_counts: Counter[Outcome] = Counter()  # of unlisted items that an earlier leader finished

    @classmethod
    async def of(cls, items: list[Item], most_listed: int) -> "ItemList":
        """List the first items. Of the rest, only the chosen ones are retained."""
        result, size, listed = cls(), 0, 0
        async for some in in_slices(items[:most_listed], BATCH_SIZE):
            batch = Batch(some)
            size += len(batch.compressed) * 4 // 3  # as base64
            if size > MAX_PACKED_BYTES:
                break
            result.listed.append(batch)
            listed += len(some)
        result.unlisted = await batches_of([item for item in items[listed:] if item.chosen])
        return result

    @property
    def batches(self) -> list[Batch]:
        return self.listed + self.unlisted

    @property
    def chosen(self) -> int:
        return sum(batch.chosen for batch in self.batches)

    def counts(self) -> Counter[Outcome]:
        for batch in self.batches:
            batch.refresh()
        return sum((batch.counts for batch in self.batches), self.earlier_counts.copy())

    def unknown(self) -> int:
        return sum(batch.unknown for batch in self.batches)

    def listed_count(self) -> int:
        return sum(batch.counts.total() for batch in self.listed)

    def pack(self) -> str:
        """A gzipped JSON list in base64. While unlisted items are chosen, `.COUNT.FINGERPRINTS` follows."""
        # Gzip streams that are joined read as one, so a batch that has not changed is not compressed again.
        batches = _compress(b",").join(batch.compressed for batch in self.listed)
        packed = base64.b64encode(_compress(b"[") + batches + _compress(b"]")).decode()
        if count := sum(batch.chosen for batch in self.unlisted):
            fingerprints = b"".join(batch.fingerprints for batch in self.unlisted)
            first = fingerprints[: MAX_FINGERPRINTS * _FINGERPRINT_BYTES]
            packed += f".{count}.{base64.b64encode(first).decode()}"
        return packed


async def batches_of(items: list[Item]) -> list[Batch]:
    return [Batch(some) async for some in in_slices(items, BATCH_SIZE)]


def unpack(packed: str) -> list[Item]:
    """The listed items."""
    listed = base64.b64decode(packed.partition(".")[0])
    return msgspec.json.decode(gzip.decompress(listed), type=list[Item]) if listed else []


def unpack_unlisted(packed: str) -> tuple[int, set[bytes]]:
    """How many unlisted items were still chosen, and the fingerprints of as many as could be stored."""
    count, _, encoded = packed.partition(".")[2].partition(".")
    data, step = base64.b64decode(encoded), _FINGERPRINT_BYTES
    return int(count or 0), {data[start : start + step] for start in range(0, len(data), step)}
