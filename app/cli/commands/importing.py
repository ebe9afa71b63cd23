"""`caretaker import kube-janitor`. The flags and their variables are kube-janitor's own."""

import contextlib
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.errors import CommandError
from app.cli.options import reporting
from app.cli.output import Format

_HEADING = (
    "# Nothing here is armed. Preview each with `caretaker cleanup --reaper NAME`, then set `armed: true`."
)


class Tool(StrEnum):
    KUBE_JANITOR = "kube-janitor"


def import_(
    tool: Annotated[Tool, Argument(metavar="kube-janitor", help="The tool to import from.")],
    file: Annotated[
        Path | None, Argument(metavar="[RULES_FILE]", help="Its rules, or - for standard input.")
    ] = None,
    rules_file: Annotated[Path | None, Option(envvar="RULES_FILE", help="The same as RULES_FILE.")] = None,
    include_resources: Annotated[
        str, Option(envvar="INCLUDE_RESOURCES", help="Plurals. Write a custom kind as plural.group.")
    ] = "all",
    exclude_resources: Annotated[str, Option(envvar="EXCLUDE_RESOURCES")] = "events,controllerrevisions",
    include_namespaces: Annotated[str, Option(envvar="INCLUDE_NAMESPACES")] = "all",
    exclude_namespaces: Annotated[str, Option(envvar="EXCLUDE_NAMESPACES")] = "kube-system",
    deployment_time_annotation: Annotated[
        str | None, Option(metavar="KEY", help="An annotation with a later start than the creation.")
    ] = None,
    delete_notification: Annotated[
        int | None, Option(metavar="SECONDS", min=0, help="Becomes warnBefore.")
    ] = None,
    interval: Annotated[int | None, Option(hidden=True)] = None,
    wait_after_delete: Annotated[int, Option(hidden=True)] = 0,
    resource_context_hook: Annotated[str | None, Option(hidden=True)] = None,
    once: Annotated[bool, Option("--once", hidden=True)] = False,
    dry_run: Annotated[bool, Option("--dry-run", hidden=True)] = False,
    debug: Annotated[bool, Option("--debug", "-d", hidden=True)] = False,
) -> None:
    """Print an unarmed configuration that does what kube-janitor did."""
    import yaml

    from app.common.text import escaped
    from app.config.kube_janitor import CannotImport, Flags, Import, read_rules

    if file and rules_file and file != rules_file:
        raise typer.BadParameter(f"both {file} and {rules_file} are given as the rules")
    flags = Flags(
        include_resources,
        exclude_resources,
        include_namespaces,
        exclude_namespaces,
        deployment_time_annotation,
        delete_notification,
    )
    with reporting(Format.TEXT):
        try:
            rules = []
            if path := file or rules_file:
                with (
                    contextlib.nullcontext(sys.stdin.buffer)
                    if str(path) == "-"
                    else path.open("rb") as opened
                ):
                    rules = read_rules(opened, path)
            imported = Import(rules, flags)
        except OSError as error:
            raise CommandError(f"Cannot read {path}: {error.strerror}") from error
        except CannotImport as error:
            raise CommandError(str(error)) from error
    dropped = {
        "--interval is left out: a reaper acts as soon as something is due.": interval,
        "--wait-after-delete is left out; maxDeletionsPerHour limits the pace.": wait_after_delete,
        "--resource-context-hook is left out: Caretaker runs no hooks.": resource_context_hook,
        "--once is left out; `caretaker cleanup --reaper NAME` runs a reaper once.": once,
    }
    for note in (*imported.notes, *(text for text, given in dropped.items() if given)):
        print(f"note: {escaped(note)}", file=sys.stderr)
    # Through JSON, so that lists which reapers share are not written as YAML's anchors.
    config = json.loads(json.dumps({"reapers": imported.reapers}))
    print(
        _HEADING,
        yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=110),
        sep="\n",
        end="",
    )
