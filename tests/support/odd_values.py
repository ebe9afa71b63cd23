"""Extreme values for every field that a wire struct decodes, found from its type annotations."""

import copy
import itertools
import types
import typing
from datetime import datetime

import msgspec

TIMES = [f"{day}T23:59:59Z" for day in ("0000-01-01", "0001-01-01", "9999-12-31", "10000-01-01")]
TIMES += ["0001-01-01T00:00:00+14:00", "2020-01-01T00:00:00"]
TEXTS = ["", "1e1002", "-1e1002", "9" * 5000, "../%\x00\u202e/\U0001f4a5"]
NUMBERS = [0, -(2**63), 2**63 - 1]
WRONG_TYPES = [None, [], {}, [None], {"a": None}, "text", 1.5, True]
_BY_TYPE = {datetime: TIMES, str: TEXTS, int: NUMBERS, float: [*NUMBERS, 1e308], bool: [True, False]}
# The API server sets these itself.
_IDENTITY = {("metadata", name) for name in ("name", "namespace", "uid", "resourceVersion")}


def places(annotation, sample, path=()):
    """Yield each field's path and its extremes. What is decoded later, or is a map, is found in the sample."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        for choice in arguments[:1] if origin is typing.Annotated else arguments:
            if choice is not type(None):
                yield from places(choice, sample, path)
    elif path not in _IDENTITY:
        if path and path != ("metadata",):
            yield path, _BY_TYPE.get(annotation, [])
        if origin is tuple:
            yield from places(arguments[0], sample[0] if sample else None, (*path, 0))
        elif isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
            for field in msgspec.structs.fields(annotation):
                name = field.encode_name
                yield from places(field.type, (sample or {}).get(name), (*path, name))
        elif isinstance(sample, dict | list):
            for key, value in sample.items() if isinstance(sample, dict) else enumerate(sample):
                yield from places(type(value), value, (*path, key))


def changed(sample, path, value):
    result = parent = copy.deepcopy(sample)
    for step, following in itertools.pairwise(path):
        blank = [{}] if isinstance(following, int) else {}
        parent = parent[step] if isinstance(step, int) else parent.setdefault(step, blank)
    parent[path[-1]] = value
    return result


def changes(wire, sample, chance):
    """Every extreme in every field, and one value of a wrong type in each, in a random order."""
    found = [
        (path, value)
        for path, extremes in places(wire, sample)
        for value in (*extremes, chance.choice(WRONG_TYPES))
    ]
    chance.shuffle(found)
    return found
