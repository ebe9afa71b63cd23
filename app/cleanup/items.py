"""The objects that a rule has something to say about, and their compact stored form."""

import base64
import gzip
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

Outcome = Literal["wouldDelete", "pending", "deleted", "alreadyGone", "kept", "stuck", "failed", "scaled"]

MAX_ITEMS = 10_000
MAX_PACKED_BYTES = 700_000  # half of etcd's limit, which leaves room for the outcomes' messages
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


def pack(encoded: bytes) -> str:
    return base64.b64encode(gzip.compress(encoded, compresslevel=4, mtime=0)).decode()


def unpack(packed: str) -> list[Item]:
    return msgspec.json.decode(gzip.decompress(base64.b64decode(packed)), type=list[Item]) if packed else []


def that_fit(items: list[Item]) -> list[Item]:
    items = items[:MAX_ITEMS]
    while (size := len(pack(msgspec.json.encode(items)))) > MAX_PACKED_BYTES:
        items = items[: int(len(items) * 0.95 * MAX_PACKED_BYTES / size)]
    return items
