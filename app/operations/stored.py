"""The stored form of an operation.

Fields at their default are omitted, so that the previous release can finish whatever uses nothing new.
"""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from app.operations.models import Op, Operation
from app.records.documents import Document, fields_of
from app.records.salvage import STORED, Fields, describe, salvage

ITEMS_DROPPED = "Its list of items was removed to save space in etcd. The counts are still right."
_NEVER_STORED = frozenset({"id", "replayed", "unreadable"})


def spec_of(operation: Operation) -> Fields:
    return operation.model_dump(mode="json", include=set(operation.INTENT), exclude_defaults=True)


def status_of(operation: Operation) -> Fields:
    status = operation.model_dump(
        mode="json", exclude={*_NEVER_STORED, *operation.INTENT}, exclude_defaults=True
    )
    # kubectl's columns show these two even at their defaults.
    return {**status, "state": operation.state, "progress": operation.progress.model_dump()}


def _side_by_side(spec: Fields, status: Fields) -> Fields:
    return {**status, **spec}


def parse(
    model: type[Op], document: Document, join: Callable[[Fields, Fields], Fields] = _side_by_side
) -> Op | Operation:
    """Never fails. Of a record that is not understood it returns the rest, with `unreadable` set.

    If too little is left to make a `model`, the result has only what all operations share.
    """
    spec, status = fields_of(document.spec), fields_of(document.status)
    stored: dict[str, Any] = join(spec or {}, status or {})
    stored = {key: value for key, value in stored.items() if key not in _NEVER_STORED} | {"id": document.name}
    stored.setdefault("createdAt", document.created_at)
    fault = document.unreadable or ("its spec or status is not an object" if None in (spec, status) else "")
    try:
        operation: Operation = model.model_validate(stored, context=STORED)
    except ValidationError as error:
        fault = describe(error)
        operation = _salvaged(model, stored, document)
    if fault:
        operation.unreadable = f"Its record was edited, or a newer release wrote it ({fault})."
        operation.put_warning_first(
            f"{operation.unreadable} This release does not run it, and can only cancel it."
        )
    if document.attachment_dropped:
        operation.put_warning_first(ITEMS_DROPPED)
    return operation


def _salvaged(model: type[Operation], stored: Fields, document: Document) -> Operation:
    def fill_in(fields: Fields) -> None:
        fields.setdefault("requestedBy", "unknown")
        fields.setdefault("createdAt", document.created_at)
        model.fill_in(fields, stored)

    shared: Fields = {
        key: stored[key] for key in ("id", "state", "cancelledBy", "finishedAt") if key in stored
    }
    return (
        salvage(model, stored, fill_in)
        or salvage(model, shared, fill_in)
        or salvage(Operation, stored, fill_in)
        or Operation(id=document.name, requested_by="unknown", created_at=document.created_at)
    )
