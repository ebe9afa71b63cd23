"""`caretaker get`"""

import re
import sys
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.client import Client, Query
from app.cli.errors import CommandError, Json, Unavailable
from app.cli.options import Remote, calls_service
from app.cli.output import Output
from app.cli.tables import TABLES, Table
from app.common.text import nearest

_WATCH_SECONDS = 2


class Listing(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


@calls_service
def get(
    remote: Remote,
    type: Annotated[str, Argument(metavar="TYPE", help=f"{', '.join(TABLES)}; or TYPE/NAME.")],
    name: Annotated[str | None, Argument(metavar="NAME", help="Only this one.")] = None,
    node: Annotated[str | None, Option(help="Only the drains or maintenances of this node.")] = None,
    state: Annotated[str | None, Option(help="Only operations in this state, such as running.")] = None,
    selector: Annotated[str | None, Option("--selector", "-l", help="Only nodes with these labels.")] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="Only a team's cleanups, restores or reapers.")
    ] = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on, and print each one that changes.")] = False,
    format: Annotated[Listing, Option("--output", "-o", help="wide adds columns.")] = Listing.TEXT,
) -> None:
    """List drains, maintenances, cleanups, restores, nodes, reapers, triggers or rules."""
    if name is None and "/" in type:
        type, _, name = type.partition("/")
    table = _table(type)
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9.]*", name):
        raise typer.BadParameter(f"{name!r} is not a name", param_hint="NAME")
    given = {"node": node, "state": state, "selector": selector, "namespace": namespace}
    given["watch"] = "" if watch else None
    filters: Query = {flag: value for flag, value in given.items() if value is not None}
    if misplaced := filters.keys() - table.flags:
        raise typer.BadParameter(f"--{min(misplaced)} does not go with {table.plural}")
    if name and filters.keys() - {"watch"}:
        raise typer.BadParameter("--node, --state, --selector and --namespace go only without NAME")
    printer = _Printer(remote.output, table, format, name)
    if table.plural == "rules":
        printer.show(printer.named(_rules()), remote.connection.clock.now())
    else:
        query = {flag: value for flag, value in filters.items() if flag in ("state", "selector", "namespace")}
        remote.run(_list, printer, query, node and node.removeprefix("node/"), watch=watch)


def _table(written: str) -> Table:
    if table := TABLES.get(written.lower().removesuffix("s") + "s"):
        return table
    near = nearest(written, TABLES)
    hint = f"did you mean {near}?" if near else f"choose from {', '.join(TABLES)}"
    raise typer.BadParameter(f"there is no type {written!r}; {hint}", param_hint="TYPE")


class _Printer:
    def __init__(self, output: Output, table: Table, format: Listing, name: str | None) -> None:
        self.table, self.name = table, name
        self._output = output
        self._format = format
        self._columns = table.columns | (table.wide if format is Listing.WIDE else {})
        self._widths: list[int] = []
        self._shown: dict[str, object] = {}

    def named(self, items: list[Json]) -> list[Json]:
        items = [item for item in items if self.name in (None, item[self.table.key])]
        if self.name and not items:
            raise CommandError(f"There is no {self.table.plural[:-1]} {self.name}.")
        return items

    def show(self, items: list[Json], now: datetime) -> None:
        if self._output.is_json:
            self._document(items[0] if self.name else {"items": items})
        elif items:
            self._rows(items, now)
        else:
            self._output.note(f"No {self.table.plural} found.")

    def show_changes(self, items: list[Json], now: datetime) -> None:
        before, self._shown = self._shown, {item[self.table.key]: self._essence(item) for item in items}
        changed = [
            item for item in items if self._shown[item[self.table.key]] != before.get(item[self.table.key])
        ]
        if self._output.is_json:
            for item in changed:
                self._document(item, start=True)
        elif changed:
            self._rows(changed, now)

    def _essence(self, item: Json) -> object:
        """Time that passes is no change."""
        return item if self._output.is_json else [cell(item) for cell in self._columns.values()]

    def _rows(self, items: list[Json], now: datetime) -> None:
        rows = (self.table.row(item, self._columns, now) for item in items)
        self._widths = self._output.table(list(self._columns), rows, self._widths)

    def _document(self, value: Json, *, start: bool = False) -> None:
        if self._format is Listing.JSON:
            self._output.document(value)
        else:
            self._output.yaml(value, start=start)


async def _list(
    client: Client, output: Output, printer: _Printer, query: Query, node: str | None, *, watch: bool
) -> None:
    async def read() -> list[Json]:
        path = f"/v1/{printer.table.plural}"
        if printer.name and printer.table.plural != "triggers":  # which have only a list
            return [await client.get(f"{path}/{printer.name}")]
        items = printer.named(await client.get_all(path, query))
        return [item for item in items if node is None or any(each["name"] == node for each in item["nodes"])]

    items, lost = await read(), False
    if not watch:
        printer.show(items, client.clock.now())
    while watch:
        printer.show_changes(items, client.clock.now())
        await client.clock.sleep(_WATCH_SECONDS)
        try:
            items, lost = await read(), False
        except Unavailable as error:
            if not lost:
                output.note(f"warning: Lost contact; reconnecting. {error}")
            lost = True


def _rules() -> list[Json]:
    """From this package, so it needs no cluster."""
    from app.cleanup.rules import RULES

    rules = []
    for name, rule in sorted(RULES.items()):
        fields = {
            field.alias or key: field.is_required()
            for key, field in rule.model_fields.items()
            if key != "type"
        }
        rules.append(
            {
                "name": name,
                "description": (sys.modules[rule.__module__].__doc__ or "").partition("\n")[0],
                "required": [field for field, required in fields.items() if required],
                "optional": [field for field, required in fields.items() if not required],
            }
        )
    return rules
