"""The service's log, on standard output."""

import logging
import sys
from typing import Any

import structlog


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
