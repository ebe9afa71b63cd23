"""`caretaker history`"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.client import Client, Query
from app.cli.errors import Json
from app.cli.options import Remote, calls_service
from app.cli.output import Output, span

_PAGE = 1000


class Grouping(StrEnum):
    DAY = "day"
    NAMESPACE = "namespace"
    REAPER = "reaper"


@calls_service
def history(
    remote: Remote,
    what: Annotated[
        str | None, Argument(metavar="KIND[/NAME]", help="Only this kind, or this object.")
    ] = None,
    namespace: Annotated[str | None, Option("--namespace", "-n", help="Only this namespace.")] = None,
    node: Annotated[str | None, Option(help="Only this node's drains, and the pods deleted from it.")] = None,
    reaper: Annotated[str | None, Option(help="Only what this reaper deleted.")] = None,
    operation: Annotated[str | None, Option(metavar="ID", help="Only what this operation removed.")] = None,
    since: Annotated[str | None, Option(help="A duration such as 24h, a date or a time.")] = None,
    until: Annotated[str | None, Option(help="The same, for the end.")] = None,
    limit: Annotated[int | None, Option(min=0, help="The most entries: 50 by default, 0 for all.")] = None,
    totals: Annotated[bool, Option("--totals", help="Sum by day, in place of the entries.")] = False,
    by: Annotated[Grouping | None, Option(help="Sum by day and by this.")] = None,
) -> None:
    """List what was deleted or drained, newest first, or sum it up."""
    kind, slash, name = (what or "").partition("/")
    if what is not None and (not kind or (slash and not name)):
        raise typer.BadParameter("write a kind such as configmaps, or one object such as cm/old")
    given = {
        "kind": kind or None,
        "name": name or None,
        "namespace": namespace,
        "node": node and node.removeprefix("node/"),
        "reaper": reaper,
        "operation": operation,
        "since": since,
        "until": until,
    }
    query: Query = {field: value for field, value in given.items() if value is not None}
    if not (totals or by):
        remote.run(_entries, query, 50 if limit is None else limit)
    elif limit is not None:
        raise typer.BadParameter("--limit does not go with totals; narrow them with --since")
    else:
        remote.run(_totals, query, None if by in (None, Grouping.DAY) else str(by))


async def _read(
    client: Client, output: Output, path: str, query: Query, limit: int
) -> tuple[list[Json], bool]:
    """Also returns whether there are more."""
    items: list[Json] = []
    warnings: dict[str, None] = {}
    while True:
        size = min(limit - len(items), _PAGE) if limit else _PAGE
        page = await client.get(path, {**query, "limit": str(size)})
        items += page["items"]
        warnings |= dict.fromkeys(page["warnings"])
        if not page["next"] or 0 < limit <= len(items):
            break
        query = {**query, "cursor": page["next"]}
    for warning in warnings:
        output.note(f"warning: {warning}")
    output.document({"items": items, "next": page["next"], "warnings": list(warnings)})
    if not (items or output.is_json):
        output.note("No entries found.")
    return [] if output.is_json else items, bool(page["next"])


async def _entries(client: Client, output: Output, query: Query, limit: int) -> None:
    entries, has_more = await _read(client, output, "/v1/history", query, limit)
    now = client.clock.now()
    rows = [
        (
            entry["id"],
            span(datetime.fromisoformat(entry["time"]), now),
            entry["action"],
            entry["namespace"] or "<none>",
            f"{entry['kind']}/{entry['name']}",
            entry["requestedBy"],
            span(now, datetime.fromisoformat(entry["undoUntil"])) if entry["restorable"] else "no",
            entry["reason"] or "<none>",
        )
        for entry in entries
    ]
    if rows:
        output.table(["ID", "AGE", "ACTION", "NAMESPACE", "OBJECT", "BY", "UNDO", "REASON"], rows)
    if rows and has_more:
        output.note(f"These are the newest {limit}. Use --limit 0 for all.")


async def _totals(client: Client, output: Output, query: Query, by: str | None) -> None:
    totals, _ = await _read(client, output, "/v1/history/totals", query | ({"groupBy": by} if by else {}), 0)
    groups = [by] if by else []
    rows = [
        (
            total["day"],
            *(total[group] or "<none>" for group in groups),
            total["deleted"],
            total["drained"],
            f"{total['freed']['cpu']:g}",
            _size(total["freed"]["memory"]),
            _size(total["freed"]["storage"]),
        )
        for total in totals
    ]
    if rows:
        output.table(["DAY", *map(str.upper, groups), "DELETED", "DRAINED", "CPU", "MEMORY", "STORAGE"], rows)


def _size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{round(size / 1024**power, 1):g}{('', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi')[power]}"
