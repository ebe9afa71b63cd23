"""The service's log and its audit lines, both on standard output."""

import logging
import sys
from typing import Any

import msgspec
import structlog

from app.common.times import utcnow


def configure_logging(level: str, log_format: str) -> None:
    shared: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
    ]
    renderers: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if log_format == "text":
        # The rich formatter would print local variables, and those can hold tokens.
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(timestamp_key="time", exception_formatter=plain)]
    structlog.configure(
        processors=[*shared, *renderers], wrapper_class=structlog.make_filtering_bound_logger(level)
    )
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    # Libraries stay at WARNING whatever the level: the Kubernetes client logs bodies at DEBUG.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


class Actor(msgspec.Struct, frozen=True):
    """On whose word, and under which rule, something is changed."""

    requested_by: str
    rule: str
    operation: str | None = None

    def audit(
        self,
        action: str,
        *,
        kind: str,
        namespace: str,
        name: str,
        uid: str,
        reason: str,
        outcome: str,
        **details: object,
    ) -> None:
        """Write one JSON line. It bypasses the logger, so that no level or format can hide it."""
        line = {
            "event": "audit",
            "level": "info",
            "time": utcnow(),
            "action": action,
            "requestedBy": self.requested_by,
            "operation": self.operation,
            "rule": self.rule,
            "kind": kind,
            "namespace": namespace or None,
            "name": name,
            "uid": uid,
            "reason": reason,
            "outcome": outcome,
            **details,
        }
        sys.stdout.write(msgspec.json.encode(line).decode() + "\n")
        sys.stdout.flush()
