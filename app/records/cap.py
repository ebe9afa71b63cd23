"""The limit on a kind of record that callers create, because etcd is shared and small."""

from typing import Any, Protocol

import msgspec

from app.cache.store import Store
from app.common.problems import Busy

MOST_BYTES = 64 * 2**20


class Sized(Protocol):
    @property
    def size(self) -> int:
        """Its bytes as JSON, without the metadata."""


class Cap:
    """Counted from the watch, so writes that are under way at one moment can pass it by a little."""

    def __init__(
        self, cached: Store[Any], noun: str, most_records: int, most_bytes: int = MOST_BYTES
    ) -> None:
        self._cached = cached
        self._noun = noun
        self._most_records = most_records
        self._most_bytes = most_bytes
        self._bytes = 0
        cached.follow(self._on_change)

    @property
    def exceeded(self) -> bool:
        return len(self._cached) > self._most_records or self._bytes > self._most_bytes

    def check(self, spec: object, earlier: Sized | None) -> None:
        """Refuse to store `spec` in place of `earlier` if that takes more room than is left."""
        if earlier is None and len(self._cached) >= self._most_records:
            raise Busy(f"There are {self._most_records} {self._noun} already. Remove some first.")
        growth = len(msgspec.json.encode(spec)) - (earlier.size if earlier else 0)
        if growth > 0 and self._bytes + growth > self._most_bytes:
            raise Busy(
                f"The {self._noun} have used their {self._most_bytes} bytes of etcd. Remove some first."
            )

    def _on_change(self, old: Sized | None, new: Sized | None) -> None:
        self._bytes += (new.size if new else 0) - (old.size if old else 0)
