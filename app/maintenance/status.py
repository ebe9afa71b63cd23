"""What every stored status of a maintenance gets: its conditions, its generation, and a cap in bytes."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
from pydantic import AwareDatetime

from app.common.models import Output
from app.common.times import format_time
from app.records.documents import Document, fields_of
from app.records.salvage import Fields

# For the spec and the status. With kubectl's copy of the spec, the object stays under etcd's limit of 1.5 MiB.
MOST_BYTES = 1100 * 2**10
MOST_NAME_BYTES = 80_000  # of all its nodes together, so that what cannot be cut always fits
_TEXT_LIMITS = (2000, 500, 120, 30, 0)
_TEXTS = ("message", "detail", "waitingFor")

# Set at acceptance or by any replica, and carried over by each of the leader's writes.
NOT_THE_LEADERS = (
    "installation",
    "requestedBy",
    "createdAt",
    "applied",
    "trigger",
    "cancelledBy",
    "pausedBy",
    "releases",
)


class Condition(Output):
    type: Literal["Accepted", "Paused", "Complete", "Failed"]
    """`Accepted`, `Paused`, `Complete` (it has succeeded) or `Failed` (it has failed, or was cancelled)."""
    status: Literal["True", "False"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: AwareDatetime


def completed(status: Fields, document: Document, now: datetime) -> Fields:
    """The `status` as it is to be stored in `document`."""
    earlier = (fields_of(document.status) or {}).get("conditions", [])
    since = {(each.get("type"), each.get("status")): each.get("lastTransitionTime") for each in earlier}
    conditions = [
        {
            "type": name,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": document.generation,
            "lastTransitionTime": since.get((name, str(holds))) or format_time(now),
        }
        for name, holds, reason, message in _conditions(status, fields_of(document.spec) or {})
    ]
    acting = {node.get("name") for node in status.get("nodes", ()) if node.get("state") == "acting"}
    status = {
        "state": "queued",
        **status,
        "conditions": conditions,
        "observedGeneration": document.generation,
    }
    if "nodes" in status:  # people read this one with kubectl, so a node shows its state even at the default
        status["nodes"] = [{"state": "queued", **node} for node in status["nodes"]]
    if releases := [each for each in status.pop("releases", ()) if each.get("node") in acting]:
        status["releases"] = releases
    return fitted(status, MOST_BYTES - len(document.spec))


def _conditions(status: Fields, spec: Fields) -> Iterator[tuple[str, bool, str, str]]:
    state = status.get("state", "queued")
    ended = state in ("succeeded", "failed", "cancelled")
    why = status.get("error", {}).get("detail") or ("" if ended else status.get("waitingFor", ""))
    if status.get("nodes"):
        yield "Accepted", True, "Accepted", ""
    else:
        yield "Accepted", False, "Refused" if state == "failed" else state.capitalize(), why
    if spec.get("paused") and not ended:
        yield "Paused", True, "PausedInSpec", "spec.paused is true."
    elif status.get("pausedBy") and not ended:
        yield "Paused", True, "PausedByCaller", f"{status['pausedBy']} paused it."
    else:
        yield "Paused", False, "NotPaused", ""
    yield "Complete", state == "succeeded", state.capitalize(), why
    yield "Failed", ended and state != "succeeded", state.capitalize(), why if ended else ""


def fitted(status: Fields, most_bytes: int = MOST_BYTES) -> Fields:
    """Shorten the explanations until it fits. What a handover or a rollback needs is never cut."""
    for limit in _TEXT_LIMITS:
        if len(msgspec.json.encode(status)) <= most_bytes:
            break
        status = _cut(status, limit)
    return status


def _cut(value: Any, limit: int, is_text: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _cut(each, limit, key in (*_TEXTS, "warnings")) for key, each in value.items()}
    if isinstance(value, list):
        return [_cut(each, limit, is_text) for each in value]
    return f"{value[:limit]}…" if is_text and isinstance(value, str) and len(value) > limit else value
