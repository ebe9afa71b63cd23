"""What protects an object from deletion, whatever a rule says of it."""

from collections.abc import Iterable
from datetime import datetime

from app.cache.graph import Entry
from app.cache.records.base import Record
from app.cleanup.verdicts import Protected
from app.cloud.interface import KEEP_TAG, Asset
from app.common.times import format_time, parse_time
from app.kube.resources import GROUP

KEEP = f"{GROUP}/keep"


def of_object(record: Record, now: datetime) -> Protected | None:
    value = record.annotations.get(KEEP)
    if value is None:
        return None
    if value.strip().lower() == "true":
        return Protected(f"{KEEP} protects it.")
    try:
        until = parse_time(value)
    except ValueError:
        return Protected(f"{KEEP} is {value!r:.60}, which is neither true nor a time, and so protects it.")
    return Protected(f"{KEEP} protects it until {format_time(until)}.", until) if now < until else None


def of_dependents(dependents: Iterable[Entry], now: datetime) -> Protected | None:
    for entry in dependents:
        if found := of_object(entry.record, now):
            return Protected(f"The {entry} would go with it, and {found.why}", found.until)
    return None


def of_asset(asset: Asset) -> Protected | None:
    if tagged := next((each for each in (asset, *asset.machines) if KEEP_TAG in each.tags), None):
        return Protected(f"The tag {KEEP_TAG} on {tagged.name} protects it.")
    if manager := asset.managed_by:
        why = f"Nothing in the cluster accounts for it, but {manager} manages it, so it is only reported."
        return Protected(why, reason="Managed")
    return None
