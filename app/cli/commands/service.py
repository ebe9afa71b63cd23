"""`caretaker serve` and `caretaker check-config`. They import the service late, to keep the rest quick."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.errors import CommandError
from app.cli.options import OutputFormat, reporting
from app.cli.output import Format, plural


def serve() -> None:
    """Run the service, set up by CARETAKER_* variables."""
    from app.main import serve as run_service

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
        output.say(f"{file} is valid: {plural(len(reapers), 'reaper')}")
        if reapers:
            rows = [
                (each.name, each.rule.type, format_duration(each.period), "yes" if each.armed else "no")
                for each in reapers
            ]
            output.table(("NAME", "RULE", "EVERY", "ARMED"), rows)
