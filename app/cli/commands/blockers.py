"""`caretaker blockers`"""

from typing import Annotated

import typer
from typer import Option

from app.cli.client import Client, Query
from app.cli.errors import Json, in_flags
from app.cli.options import Remote, calls_service
from app.cli.output import Output, plural
from app.cli.reports import some


@calls_service
def blockers(
    remote: Remote,
    tenant: Annotated[
        str | None, Option("--tenant", "--namespace", "-n", help="Only the workloads of this namespace.")
    ] = None,
    group_by: Annotated[
        str | None, Option(metavar="LABEL", help="Group by this label of the namespaces, such as team.")
    ] = None,
) -> None:
    """List the workloads that would block a drain of any one node. Exits with 1 if there are any."""
    given = {"tenant": tenant, "groupBy": group_by}
    query: Query = {name: value for name, value in given.items() if value is not None}
    remote.run(_report, query, group_by)


async def _report(client: Client, output: Output, query: Query, label: str | None) -> None:
    items = await client.get_all("/v1/blockers", query)
    output.document({"items": items})
    if not items:
        output.say("No workload would block a drain.", "green")
        return
    groups: dict[str | None, list[Json]] = {}
    for item in [] if output.is_json else items:
        groups.setdefault(item["group"], []).append(item)
    for group in sorted(groups, key=lambda name: (name is None, name)):
        if label:
            output.say(f"No label {label}" if group is None else f"{label}={group}", "bold")
        for item in groups[group]:
            _show(output, item)
    workloads, nodes = (
        {item["workload"] for item in items},
        {node for item in items for node in item["nodes"]},
    )
    output.say(
        f"{plural(len(workloads), 'workload')} would block the drain of {plural(len(nodes), 'node')}.", "bold"
    )
    raise typer.Exit(1)


def _show(output: Output, item: Json) -> None:
    output.say(f"{item['workload']} ({item['reason']})", "red")
    output.say(f"  {plural(len(item['pods']), 'pod')} on {some(item['nodes'])}")
    if item["objects"]:
        output.say(f"  Look at {some(item['objects'])}")
    output.say(f"  {in_flags(item['message'])}\n")
