"""Turning the API server's JSON into records, whatever it holds: one odd object must not fail a list or a watch."""

import contextlib
import functools
import re
import types
import typing
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from app.cache.records.base import R, WireObject
from app.common.times import EARLIEST, LATEST
from app.kube.errors import Unreachable

T = TypeVar("T")

# What the quick decoders and `compact` raise at an odd object.
ODDITIES = (ValueError, ArithmeticError, LookupError, TypeError, RecursionError, msgspec.DecodeError)

_DEEPEST = 100  # far deeper than any field that is read
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
_OUT_OF_RANGE_TIME = re.compile(rb'"(?:(0000|-[0-9]{4,})|[1-9][0-9]{4,})-[0-9]{2}-[0-9]{2}T[0-9:.]+Z"')
# Each time that `compact` fails, it is tried with fewer fields. These say which fields each try leaves out:
# raw JSON goes first, since `compact` decodes that by itself, and the metadata goes last.
_LEFT_OUT: tuple[Callable[[bool, bool], bool], ...] = (
    lambda raw, metadata: False,
    lambda raw, metadata: raw and not metadata,
    lambda raw, metadata: raw,
    lambda raw, metadata: not metadata,
    lambda raw, metadata: raw or not metadata,
)
_fields = functools.cache(msgspec.structs.fields)


def decode(body: bytes, shape: type[T]) -> T:
    """Decode an answer. One of another shape is no answer at all."""
    try:
        try:
            return msgspec.json.decode(body, type=shape)
        except RecursionError:  # the API server stores 10,000 levels, and Python follows about 1,000
            return msgspec.json.decode(_without_deep_parts(body), type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Unreachable(f"the API server's answer could not be read: {error}") from error


def decode_record(wire: type[WireObject[R]], body: bytes) -> R:
    """A field of the wrong type is left at its default, and the record's `unreadable` names it."""
    try:
        return msgspec.json.decode(body, type=wire).compact()
    except ODDITIES:
        body = bytes(decode(body, msgspec.Raw))
    faults: list[str] = []
    for leaves_out in _LEFT_OUT:
        try:
            item = _Salvage(faults, leaves_out).read(body, wire, "")
            record: R = item.compact()
        except ODDITIES as error:
            faults.append(str(error)[:150])
            continue
        if not record.resource_version:
            break
        return msgspec.structs.replace(record, unreadable=faults[0] if faults else record.unreadable)
    raise Unreachable("the API server's answer could not be read: an object has no resource version")


class _Salvage:
    """The slow way: decodes an object one field at a time."""

    def __init__(self, faults: list[str], leaves_out: Callable[[bool, bool], bool]) -> None:
        self._faults = faults
        self._leaves_out = leaves_out

    def read(self, raw: bytes, annotation: Any, path: str) -> Any:
        shape = _plain(annotation)
        with contextlib.suppress(msgspec.DecodeError):
            if shape is datetime and (match := _OUT_OF_RANGE_TIME.fullmatch(raw)):
                return EARLIEST if match[1] else LATEST
            if _is_struct(shape):
                return self._struct(msgspec.json.decode(raw, type=dict[str, msgspec.Raw]), shape, path)
            if typing.get_origin(shape) is tuple and typing.get_args(shape)[-1] is ...:
                entries = msgspec.json.decode(raw, type=list[msgspec.Raw])
                entry_type = typing.get_args(shape)[0]
                return tuple(self.read(bytes(e), entry_type, f"{path}[{n}]") for n, e in enumerate(entries))
            return msgspec.json.decode(raw, type=annotation)
        # The value is not quoted, since it may be secret.
        self._faults.append(f"{path[1:] or 'it'} has a value of the wrong type or form")
        return self._blank(annotation)

    def _struct(self, given: dict[str, msgspec.Raw], shape: Any, path: str) -> Any:
        values = {}
        for field in _fields(shape):
            place = f"{path}.{field.encode_name}"
            raw = bytes(given.get(field.encode_name, b"null"))  # to Kubernetes, null and absent are the same
            if self._leaves_out(field.type is msgspec.Raw, place.startswith(".metadata")):
                raw = b"null"
            if raw != b"null":
                values[field.name] = self.read(raw, field.type, place)
            elif field.required:
                self._faults.append(f"{place[1:]} is missing")
                values[field.name] = self._blank(field.type)
        return shape(**values)

    def _blank(self, annotation: Any) -> Any:
        shape = _plain(annotation)
        if type(None) in typing.get_args(annotation):
            return None
        if _is_struct(shape):
            return self._struct({}, shape, "")
        return LATEST if shape is datetime else (typing.get_origin(shape) or shape)()


def _is_struct(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, msgspec.Struct)


def _plain(annotation: Any) -> Any:
    """Without its constraints, and the first choice of a union."""
    while typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    return annotation


def _without_deep_parts(body: bytes) -> bytes:
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(body):
        if token[1] and (depth := depth + 1) == _DEEPEST:
            parts += [body[start : token.start()], b"null"]
        elif token[2] and (depth := depth - 1) == _DEEPEST - 1:
            start = token.end()
    return b"".join([*parts, body[start:]])
