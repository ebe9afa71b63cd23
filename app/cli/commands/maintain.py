"""`caretaker maintain`"""

import re
from typing import Annotated

import typer
from typer import Option

from app.cli import reports
from app.cli.client import Client, reference
from app.cli.drain_flags import DryRun, drain_options, given, node_choice
from app.cli.errors import CommandError, Json
from app.cli.follow import follow, has_ended, how_to_follow, require_service_unless, start
from app.cli.kubectl_flags import duration, is_dry_run
from app.cli.local.program import follow_with_program, parse_program, warn_if_it_returns_early
from app.cli.options import IdempotencyKey, Remote, calls_service, with_flags
from app.cli.output import Output
from app.cli.plan import advising_flags, ask_for_plan, show_maintenance_plan

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WINDOW = re.compile(
    r"(?:([A-Za-z][-A-Za-z, ]*) )?([0-9]{1,2}:[0-9]{2}) ?- ?([0-9]{1,2}:[0-9]{2})(?: (\S+))?"
)


@calls_service
@with_flags("nodes", node_choice)
@with_flags("drain", drain_options)
def maintain(
    remote: Remote,
    nodes: Json,
    *,
    by: Annotated[
        str | None, Option(metavar="LABEL", help="Finish the nodes with one value of it before the next.")
    ] = None,
    max_unavailable: Annotated[
        str | None, Option(metavar="N|N%", help="Nodes that may be out at once: 1 by default.")
    ] = None,
    windows: Annotated[
        list[str] | None,
        Option("--window", help="When nodes may start, such as 'Sat 23:00-05:00 Europe/Berlin'. Repeat it."),
    ] = None,
    action: Annotated[
        str | None,
        Option(
            metavar="NAME", help="For each drained node: manual (the default), none, or a configured one."
        ),
    ] = None,
    program: Annotated[
        str | None,
        Option("--exec", metavar="PROGRAM", help="Run this here for each drained {node}, with no shell."),
    ] = None,
    return_timeout: Annotated[
        str | None, Option(metavar="DURATION", help="Time for a node to be Ready again: 1h by default.")
    ] = None,
    max_failures: Annotated[
        int | None, Option(help="Nodes that may fail before it stops: 0 by default.")
    ] = None,
    pause_while_alerts: Annotated[
        str | None, Option(metavar="PATTERN", help="Start no node while such an alert fires.")
    ] = None,
    drain: Json,
    dry_run: DryRun = "none",
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[bool, Option(help="Follow the maintenance to its end.")] = True,
) -> None:
    """Take nodes out a few at a time, act on each, and put it back.

    Takes a drain's flags too. --wait-for-jobs and --honor-do-not-disrupt are on by default here.
    """
    if program is not None and (action is not None or not wait):
        raise typer.BadParameter("it goes with neither --action nor --no-wait", param_hint="--exec")
    words = None if program is None else parse_program(program)
    is_count = re.fullmatch("[0-9]{1,9}", max_unavailable or "")
    fields = {
        "by": by,
        "maxUnavailable": int(is_count[0]) if is_count else max_unavailable,
        "windows": [_window(text) for text in windows] if windows else None,
        "action": action,
        "returnTimeout": duration(return_timeout),
        "maxFailures": max_failures,
        "pauseWhileAlerts": pause_while_alerts,
        "drain": drain or None,
    }
    request = nodes | given(fields)
    if is_dry_run(dry_run):
        remote.run(ask_for_plan, "/v1/maintenances/plan", request, show_maintenance_plan)
    else:
        remote.run(_maintain, request, idempotency_key, words, wait=wait)


def _window(text: str) -> Json:
    """The service judges the times and the zone."""
    if not (match := _WINDOW.fullmatch(" ".join(text.split()))):
        raise typer.BadParameter(
            f"{text!r} is not [DAYS] FROM-TO [ZONE], such as 'Sat 23:00-05:00 Europe/Berlin'",
            param_hint="--window",
        )
    days, opens, closes, zone = match.groups()
    return given(
        {"days": days and _days(days), "from": opens.zfill(5), "to": closes.zfill(5), "timeZone": zone}
    )


def _days(text: str) -> list[str]:
    """Names and ranges, such as `Mon-Wed,Sat` or `Fri-Mon`."""
    numbers: list[int] = []
    for part in text.split(","):
        first, dash, last = part.partition("-")
        begin, end = _day(first), _day(last if dash else first)
        numbers += [(begin + step) % 7 for step in range((end - begin) % 7 + 1)]
    return [_DAYS[number][:3] for number in dict.fromkeys(numbers)]


def _day(text: str) -> int:
    for number, name in enumerate(_DAYS):
        if text.strip().title() in (name, name[:3]):
            return number
    raise typer.BadParameter(f"{text!r} is not a day such as Sat", param_hint="--window")


async def _maintain(
    client: Client, output: Output, request: Json, key: str | None, program: list[str] | None, *, wait: bool
) -> None:
    require_service_unless(wait, client)
    is_by_hand = request.get("action", "manual") == "manual" and program is None
    if is_by_hand and client.local:
        raise CommandError("To release nodes by hand needs the service. Give --exec, or --action none.")
    warn_if_it_returns_early(program or [], output)
    with advising_flags():
        maintenance = await start(client, output, "/v1/maintenances", request, key)
    replay = reports.note_replay(output, maintenance, key)
    if is_by_hand and not has_ended(maintenance):
        output.say(f"Each drained node waits for you: {client.command} release {reference(maintenance)} NODE")
    if program:
        maintenance = await follow_with_program(client, output, maintenance, program) | replay
    elif wait:
        maintenance = await follow(client, output, maintenance) | replay
    output.document(maintenance)
    if not has_ended(maintenance):
        output.say(f"{maintenance['id']} accepted. {how_to_follow(client, maintenance)}")
        return
    reports.show_warnings(output, maintenance)
    reports.require_success(output, maintenance)
