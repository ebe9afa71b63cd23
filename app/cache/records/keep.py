"""The annotation by which people keep an object, which cleanups and drains read alike, and the one that warns them."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from app.common.times import parse_time
from app.kube.resources import GROUP

KEEP = f"{GROUP}/keep"
DUE = f"{GROUP}/due"  # a reaper's notice: the earliest time at which it deletes the object


class Keep(NamedTuple):
    until: datetime | None  # None if it never expires
    understood: bool = True


def keep_in_force(annotations: Mapping[str, str], now: datetime) -> Keep | None:
    """A value that is neither true nor a time keeps the object, as `true` does."""
    if (value := annotations.get(KEEP)) is None:
        return None
    try:
        until = parse_time(value)
    except ValueError:
        return Keep(None, understood=value.strip().lower() == "true")
    return Keep(until) if now < until else None
