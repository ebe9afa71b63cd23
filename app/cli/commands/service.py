"""`caretaker serve` and `caretaker check-config`. They import the service late, to keep the rest quick."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli.errors import CommandError
from app.cli.options import OutputFormat, reporting
from app.cli.output import Format, plural


def serve() -> None:
    """Run the service, set up by CARETAKER_* variables."""
    gc.disable()  # imports make no garbage, and looking for some takes a sixth of their time
    # Where it finds rich, structlog loads 3 MiB for coloured tracebacks, which the service never prints.
    hides_rich = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    from app.main import serve as run_service

    if hides_rich:
        del sys.modules["rich"]
    gc.enable()
    raise typer.Exit(run_service())


def check_config(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What CARETAKER_CONFIG would name.")],
    format: OutputFormat = Format.TEXT,
) -> None:
    """Validate a configuration file, without a cluster."""
    from app import config as configuration
    from app.common.durations import format_duration

    with reporting(format) as output:
        try:
            config, warnings = configuration.check_config(file)
        except configuration.ConfigError as error:
            raise CommandError(str(error)) from error
        for warning in warnings:
            output.warn(warning)
        reapers = [reaper.model_copy(update={"every": reaper.period}) for reaper in config.reapers]
        output.document(
            config.model_copy(update={"reapers": reapers}).model_dump(mode="json", exclude_none=True)
        )
        if output.is_json:
            return
        counts = {"reaper": len(reapers), "action": len(config.actions), "trigger": len(config.triggers)}
        found = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
        output.say(f"{file} is valid: {found or plural(0, 'reaper')}")
        if reapers:
            output.table(
                ("NAME", "RULE", "EVERY", "ARMED"),
                (
                    (
                        reaper.name,
                        reaper.rule.type,
                        format_duration(reaper.period),
                        "yes" if reaper.armed else "no",
                    )
                    for reaper in reapers
                ),
            )
        if config.actions:
            output.table(
                ("ACTION", "TYPE", "UNTIL", "TIMEOUT"),
                (
                    (name, "job" if action.job else "webhook", action.until, format_duration(action.timeout))
                    for name, action in config.actions.items()
                ),
            )
        if config.triggers:
            output.table(
                ("TRIGGER", "WHEN", "MAX NODES", "ACTION", "ARMED"),
                (
                    (
                        each.name,
                        str(each.when),
                        str(each.max_nodes),
                        each.maintenance.action,
                        "yes" if each.armed else "no",
                    )
                    for each in config.triggers
                ),
            )
