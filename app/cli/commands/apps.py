"""`caretaker apps`"""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli import reports
from app.cli.client import Client, Query
from app.cli.errors import Json
from app.cli.options import Remote, calls_service
from app.cli.output import Output

_MOST_INCIDENTS = 10  # `-o json` has them all


@calls_service
def apps(
    remote: Remote,
    app: Annotated[str | None, Argument(metavar="TENANT/ID", help="Show this app in detail.")] = None,
    tenant: Annotated[
        str | None, Option("--tenant", "--namespace", "-n", help="Only the apps of this namespace.")
    ] = None,
    ids: Annotated[list[str] | None, Option("--id", help="Only this app. Repeat it, or use commas.")] = None,
    status: Annotated[str | None, Option(help="Only apps with this status, such as abnormal.")] = None,
    billable: Annotated[
        bool | None, Option("--billable/--no-billable", help="Only apps that are billable, or are not.")
    ] = None,
) -> None:
    """List applications, or show one."""
    given: dict[str, str | list[str] | None] = {
        "tenant": tenant,
        "id": [each.strip() for value in ids or () for each in value.split(",")] or None,
        "status": status,
        "billable": None if billable is None else str(billable).lower(),
    }
    filters: Query = {name: value for name, value in given.items() if value is not None}
    if app is not None and filters:
        raise typer.BadParameter("--tenant, --id, --status and --billable go only without TENANT/ID")
    if app is None:
        remote.run(_list, filters)
    else:
        remote.run(_show, _path(app))


def _path(app: str) -> str:
    match = re.fullmatch(r"([a-z0-9-]+)/([A-Za-z0-9][A-Za-z0-9._-]*)", app)
    if not match:
        raise typer.BadParameter(f"{app!r} is not TENANT/ID, such as shop/web")
    return f"/v1/tenants/{match[1]}/apps/{match[2]}"


async def _list(client: Client, output: Output, filters: Query) -> None:
    found = await client.get_all("/v1/apps", filters)
    if output.is_json:
        output.document({"items": found})
    elif found:
        _table(output, found)
    else:
        output.say("No apps found.")


async def _show(client: Client, output: Output, path: str) -> None:
    app = await client.get(path)
    incidents = await client.get_all(f"{path}/incidents")
    if output.is_json:
        output.document({**app, "incidents": incidents})
        return
    _table(output, [app])
    output.say(f"\n{app['message']}")
    reports.show_warnings(output, app)
    _section(output, "Objects", app["objects"], {"KIND": "kind", "NAME": "name"})
    if app["targets"]:
        _section(output, "Targets", app["targets"], {key.upper(): key for key in app["targets"][0]})
    columns = {"LAST": "lastAt", "POD": "pod", "CONTAINER": "container", "REASON": "reason"}
    columns |= {"EXIT": "exitCode", "COUNT": "count", "MESSAGE": "message"}
    _section(output, "Recent incidents", incidents[:_MOST_INCIDENTS], columns)


def _table(output: Output, found: list[Json]) -> None:
    keys = ("tenant", "id", "status", "ready", "billable", "registered", "alias")
    rows = (app | {"ready": f"{app['replicas']['ready']}/{app['replicas']['desired']}"} for app in found)
    output.table([key.upper() for key in keys], ([_cell(row[key]) for key in keys] for row in rows))


def _section(output: Output, title: str, rows: list[Json], columns: dict[str, str]) -> None:
    output.say(f"\n{title}:" if rows else f"\n{title}: none")
    if rows:
        output.table(list(columns), ([_cell(row[key]) for key in columns.values()] for row in rows))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value in (None, "") else str(value)
