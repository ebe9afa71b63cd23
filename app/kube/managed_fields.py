"""Who owns a field of an object's `spec`, as server-side apply sees it, and handing such a field over.

A write makes its writer the only owner of the fields that it changes, even if it puts an old value back.
Another program's apply of a new value then conflicts. Only an edit of `managedFields` undoes that.
"""

import copy
from collections.abc import Awaitable, Callable, Container, Iterable
from typing import Any

from app.common.models import Output
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing

Object = dict[str, Any]
_TRIES = 10  # controllers write an object's status all the time


class FieldManager(Output):
    """An entry of `managedFields`, with those of its fields in `spec` that are of interest."""

    manager: str
    operation: str
    api_version: str
    subresource: str = ""
    fields: list[str]


def managers_of(obj: Object, fields: Iterable[str]) -> list[FieldManager]:
    return [
        FieldManager.model_validate({"manager": "", **entry, "fields": owned})
        for entry in _entries(obj)
        if (owned := [field for field in fields if f"f:{field}" in _spec_fields(entry)])
    ]


def hand_over(obj: Object, field: str, *, away_from: Container[str], to: Iterable[FieldManager] = ()) -> None:
    """Edit the object, if one of the managers named in `away_from` owns the field."""
    entries, key = _entries(obj), f"f:{field}"
    losers = [entry for entry in entries if entry.get("manager") in away_from and key in _spec_fields(entry)]
    if not losers:
        return
    for entry in losers:
        del _spec_fields(entry)[key]
    for manager in to:
        wanted = manager.model_dump(exclude={"fields"}, exclude_defaults=True)
        found = next((entry for entry in entries if _identity(entry) == _identity(wanted)), None)
        if found is None:  # the API server drops an entry that has lost its last field
            entries.append(found := {**wanted, "fieldsType": "FieldsV1"})
        found.setdefault("fieldsV1", {}).setdefault("f:spec", {})[key] = {}
    for entry in losers:
        if not _spec_fields(entry):  # left empty, it would claim `spec` itself
            del entry["fieldsV1"]["f:spec"]
        if not entry["fieldsV1"]:
            entries.remove(entry)


async def retry_on_conflict(step: Callable[[], Awaitable[None]]) -> None:
    """Repeat a read and its compare-and-swap. An object that is gone needs no change."""
    for tries_left in reversed(range(_TRIES)):
        try:
            return await step()
        except ObjectMissing:
            return None
        except Conflict:
            if not tries_left:
                raise
    return None


async def read_object(client: KubeClient, path: str) -> Object:
    return decode(await client.get(path), Object)


async def edit_managers(client: KubeClient, path: str, edit: Callable[[Object], None]) -> None:
    """Read the object, let `edit` change its `managedFields`, and store them by compare-and-swap."""

    async def attempt() -> None:
        obj = await read_object(client, path)
        before = copy.deepcopy(_entries(obj))
        edit(obj)
        if _entries(obj) != before:
            # An empty list would be ignored. One empty entry is the way to say "none".
            entries, version = _entries(obj) or [{}], obj["metadata"]["resourceVersion"]
            await client.patch(path, {"metadata": {"resourceVersion": version, "managedFields": entries}})

    await retry_on_conflict(attempt)


def _entries(obj: Object) -> list[Object]:
    entries: list[Object] = obj["metadata"].get("managedFields", [])
    return entries


def _spec_fields(entry: Object) -> Object:
    fields: Object = entry.get("fieldsV1", {}).get("f:spec", {})
    return fields


def _identity(entry: Object) -> object:
    """A manager has one entry for its applies, and one for its updates through each API version."""
    version = entry["apiVersion"] if entry["operation"] == "Update" else None
    return entry.get("manager", ""), entry["operation"], entry.get("subresource", ""), version
