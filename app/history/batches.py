"""The stored format. Each batch begins with a line that names its shelf and the format's version.

A batch of entries is MessagePack: blocks of compressed JSON lines, each with a summary by which a search passes
it over. A batch of saved objects is one raw deflate stream of JSON lines, left open so that it can grow.
"""

import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from app.common.times import EARLIEST
from app.history.models import Entry, Filter, SavedObject
from app.history.stores.base import Shelf, Unreadable

VERSION = 1
BLOCK_ENTRIES = 250
_WINDOW = 1 << zlib.MAX_WBITS
_encoder, _entries = msgspec.json.Encoder(), msgspec.json.Decoder(Entry)


class Summary(msgspec.Struct, frozen=True, gc=False):
    count: int
    first: datetime
    last: datetime
    promised: int  # how many of its entries were promised an undo when it was written
    promised_until: datetime
    keys: bytes  # three bytes of a hash for each filter that an entry matches

    def may_match(self, wanted: Filter, keys: list[bytes]) -> bool:
        return wanted.overlaps(self.first, self.last) and all(key in self.keys for key in keys)


class Block(msgspec.Struct, frozen=True, gc=False):
    summary: Summary
    lines: bytes

    def entries(self, containing: bytes = b"") -> list[Entry]:
        try:
            lines = zlib.decompress(self.lines)
            if containing:
                lines = b"\n".join(_lines_with(containing, lines))
            return _entries.decode_lines(lines)
        except (zlib.error, msgspec.DecodeError):
            raise Unreadable("it is damaged") from None


class Checkpoint(msgspec.Struct, frozen=True):
    """Which saved objects the journal has not accounted for. The next leader finds out what became of them."""

    newest: int = 0  # all lines of the batches after this one
    growing: dict[str, int] = {}  # the lines from this one on, in each of these batches
    unsettled: dict[str, list[int]] = {}  # and these lines


class EntryBatch(msgspec.Struct, frozen=True):
    blocks: list[Block]
    checkpoint: Checkpoint

    def encode(self) -> bytes:
        return _heading("entries") + msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "EntryBatch":
        try:
            return msgspec.msgpack.decode(_body("entries", data), type=cls)
        except msgspec.DecodeError:
            raise Unreadable("it is damaged") from None


def blocks_of(entries: list[Entry], now: datetime) -> Iterator[Block]:
    for start in range(0, len(entries), BLOCK_ENTRIES):
        some = entries[start : start + BLOCK_ENTRIES]
        times = [entry.time for entry in some]
        promises = [entry.undo_until for entry in some if entry.undo_until and now < entry.undo_until]
        filters = {Filter(e.place, e.kind, None, e.node, e.reaper, e.operation) for e in some}
        keys = {key for each in filters for key in keys_of(each)} | {_key("name", e.name) for e in some}
        until = max(promises, default=EARLIEST)
        summary = Summary(len(some), min(times), max(times), len(promises), until, b"".join(sorted(keys)))
        yield Block(summary, zlib.compress(_encoder.encode_lines(some), 4))


def keys_of(wanted: Filter) -> list[bytes]:
    """Pairs with the namespace have keys too, since a block often has both values but in different entries."""
    common = {"kind": (wanted.kind or "").lower(), "reaper": wanted.reaper, "operation": wanted.operation}
    single = {"namespace": wanted.namespace, "name": wanted.name, "node": wanted.node, **common}
    keys = [_key(field, value) for field, value in single.items() if value]
    if wanted.namespace:
        keys += [_key(f"{wanted.namespace} {field}", value) for field, value in common.items() if value]
    return keys


def text_in_matches(wanted: Filter) -> bytes:
    """Lines without it need not be decoded."""
    value = wanted.name or wanted.namespace or wanted.node or wanted.operation or wanted.reaper
    return _encoder.encode(value)[1:] if value else b""


def _key(field: str, value: str) -> bytes:
    return zlib.crc32(f"{field}={value}".encode()).to_bytes(4)[:3]


def _lines_with(text: bytes, lines: bytes) -> Iterator[bytes]:
    end = 0
    while (found := lines.find(text, end)) >= 0:
        end = lines.find(b"\n", found) + 1 or len(lines)
        yield lines[lines.rfind(b"\n", 0, found) + 1 : end]


class SavedLine(msgspec.Struct):
    entry: Entry  # as it will be, if the object is deleted
    objects: list[msgspec.Raw]  # each a `SavedObject`

    @classmethod
    def decode(cls, line: bytes) -> "SavedLine":
        try:
            return msgspec.json.decode(line, type=cls)
        except msgspec.DecodeError:
            raise Unreadable("it is damaged") from None

    def opened(self) -> list[SavedObject]:
        return [msgspec.json.decode(each, type=SavedObject) for each in self.objects]


def saved_lines(data: bytes) -> list[bytes]:
    return _inflate(data).split(b"\n")[:-1]


def with_lines(data: bytes | None, lines: Iterable[SavedLine]) -> bytes:
    """The stream goes on from its last window, so objects that are saved one by one still compress together."""
    window = _inflate(data)[-_WINDOW:] if data else b""
    deflater = zlib.compressobj(3, wbits=-zlib.MAX_WBITS, zdict=window)
    added = b"".join(deflater.compress(_encoder.encode(line) + b"\n") for line in lines)
    return (data or _heading("saved")) + added + deflater.flush(zlib.Z_SYNC_FLUSH)


def _inflate(data: bytes) -> bytes:
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(_body("saved", data))
    except zlib.error:
        raise Unreadable("it is damaged") from None


def _heading(shelf: Shelf) -> bytes:
    return f"caretaker-{shelf} {VERSION}\n".encode()


def _body(shelf: Shelf, data: bytes) -> memoryview:
    heading = _heading(shelf)
    if not data.startswith(heading):
        is_ours = data.startswith(heading.partition(b" ")[0])
        raise Unreadable("a later release wrote it" if is_ours else "it is damaged")
    return memoryview(data)[len(heading) :]
