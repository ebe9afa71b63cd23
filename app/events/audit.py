"""The audit log: one JSON line on standard output for each request to change an object."""

import contextlib
import json
import sys

import msgspec

from app.common.times import utcnow
from app.events.event import Event

_AUDITED = frozenset({"evict", "delete", "scale", "cordon", "uncordon", "act", "restore", "retain"})
# ASCII only, so that no user's text can steer the terminal that shows the log.
_encode_ascii = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _encode(line: dict[str, object]) -> str:
    """msgspec is several times as fast, but escapes only what JSON requires."""
    with contextlib.suppress(UnicodeError, TypeError):
        if "\x7f" not in (text := msgspec.json.encode(line).decode("ascii")):
            return text
    return _encode_ascii(line)


def write_audit_line(event: Event) -> None:
    """It bypasses the logger, so that no level or format can hide it."""
    if event.action not in _AUDITED:
        return
    line = {
        "event": "audit",
        "level": "info",
        "time": msgspec.to_builtins(utcnow()),
        "action": event.action,
        "requestedBy": event.requested_by,
        "operation": event.operation,
        "rule": event.rule,
        "kind": event.kind,
        "namespace": event.namespace or None,
        "name": event.name,
        "uid": event.uid,
        "reason": event.reason,
        "outcome": event.outcome,
        **event.details,
    }
    sys.stdout.write(_encode(line) + "\n")
    sys.stdout.flush()
