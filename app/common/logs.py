"""The service's log, on standard output."""

import asyncio
import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict

from app.common.text import escaped


def _escape(_logger: object, _method: str, entry: EventDict) -> EventDict:
    """Users' text must neither steer the terminal nor pass for a line of the log. JSON escapes by itself."""
    for key, value in entry.items():
        if isinstance(value, str):  # any other is shown by its repr, which escapes
            entry[key] = escaped(value).replace("\n", "\n  " if key == "exception" else "\\n")
    return entry


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop takes it for a crash when TLS has something left to send on a socket that has just been reset.

    That is a lost connection like any other, and whoever used it is told so.
    """
    error = context.get("exception")
    is_of_tls = context["message"] == "Fatal error on SSL protocol"
    if not (is_of_tls and isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")):
        loop.default_exception_handler(context)


def configure_logging(level: str, log_format: str) -> None:
    shared: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", key="time"),
    ]
    renderers: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if log_format == "text":
        console = structlog.dev.ConsoleRenderer(
            timestamp_key="time", exception_formatter=structlog.dev.plain_traceback
        )
        # Tracebacks are made plain text first: the rich ones would print local variables, which can hold tokens.
        renderers = [structlog.processors.format_exc_info, _escape, console]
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
