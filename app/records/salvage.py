"""Reading what can be read of a record that was edited, or that a newer release wrote."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from app.common.models import explain
from app.common.problems import ProblemError

M = TypeVar("M", bound=BaseModel)
Fields = dict[str, Any]

# Tells a check that is newer than the record to let it pass.
STORED = {"stored": True}
_ROUNDS = 20  # each removes the faults of one level


class Unreadable(ProblemError):
    status, code, title = 409, "unreadable-record", "The stored record cannot be read"


def describe(error: ValidationError) -> str:
    return "; ".join(": ".join(explain(detail)) for detail in error.errors()[:3])[:400]


def salvage(model: type[M], stored: Fields, fill_in: Callable[[Fields], object]) -> M | None:
    """Leave out what is not valid, until the rest is. `fill_in` may replace required parts that were lost."""
    fields = copy.deepcopy(stored)
    for _ in range(_ROUNDS):
        fill_in(fields)
        try:
            return model.model_validate(fields, context=STORED)
        except ValidationError as error:
            places = [place for detail in error.errors() if (place := _find(fields, detail["loc"]))]
        if not places:
            break
        unique = {(id(parent), key): (parent, key) for parent, key in places}
        # From the end of each list, so that the other positions stay right.
        for parent, key in sorted(unique.values(), key=lambda p: -p[1] if isinstance(p[1], int) else 0):
            del parent[key]
    return None


def _find(value: Any, location: Sequence[int | str]) -> tuple[Any, int | str] | None:
    """The innermost part that exists. A location also names missing fields, and the choices of unions."""
    place = None
    for step in location:
        if step in (
            value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
        ):
            place, value = (value, step), value[step]
    return place
