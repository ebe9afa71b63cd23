"""`caretaker drain`"""

from typing import Annotated

import typer
from typer import Option

from app.cli import reports
from app.cli.client import Client
from app.cli.drain_flags import DryRun, drain_options, given, node_choice
from app.cli.errors import CommandError, Json
from app.cli.follow import follow, has_ended, how_to_follow, require_service_unless, start
from app.cli.kubectl_flags import is_dry_run
from app.cli.options import IdempotencyKey, Remote, calls_service, with_flags
from app.cli.output import Output, plural
from app.cli.plan import advising_flags, ask_for_plan, show_plan


@calls_service
@with_flags("nodes", node_choice)
@with_flags("options", drain_options)
def drain(
    remote: Remote,
    nodes: Json,
    options: Json,
    max_parallel_nodes: Annotated[int | None, Option(help="Nodes to drain at once: 1 by default.")] = None,
    dry_run: DryRun = "none",
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[bool, Option(help="Follow the drain to its end.")] = True,
) -> None:
    """Drain nodes and follow the progress.

    Takes the flags of kubectl drain as kubectl spells them, --flag=false included.
    """
    request = nodes | options | given({"maxParallelNodes": max_parallel_nodes})
    if is_dry_run(dry_run):
        remote.run(ask_for_plan, "/v1/drains/plan", request, show_plan)
    else:
        remote.run(_drain, request, idempotency_key, wait=wait)


async def _drain(client: Client, output: Output, request: Json, key: str | None, *, wait: bool) -> None:
    require_service_unless(wait, client)
    with advising_flags():
        operation = await start(client, output, "/v1/drains", request, key)
    replay = reports.note_replay(output, operation, key)
    is_history = bool(replay) and has_ended(operation)
    if wait:
        operation = await follow(client, output, operation) | replay
    output.document(operation)
    if not has_ended(operation):
        output.say(f"{operation['id']} accepted. {how_to_follow(client, operation)}")
        return
    reports.show_warnings(output, operation)
    if is_history:
        await _report_replayed(client, output, operation)
        return
    for node in operation["nodes"]:
        if node["state"] == "succeeded":
            _report_drained(output, node)
    reports.require_success(output, operation)


def _report_drained(output: Output, node: Json) -> None:
    if count := node.get("stayingPods"):
        stay = "1 pod stays" if count == 1 else f"{count} pods stay"
        output.say(f"node/{node['name']} drained of the selected pods; {stay}", "yellow")
    else:
        output.say(f"node/{node['name']} drained", "green")


async def _report_replayed(client: Client, output: Output, drain: Json) -> None:
    """Show the nodes as they are now. An open one fails the command, since a script would go on to reboot it."""
    open_nodes = unread = 0
    for node in drain["nodes"]:
        past = "was drained then" if node["state"] == "succeeded" else "was not drained"
        try:
            view = await client.get(f"/v1/nodes/{node['name']}")
        except CommandError as error:
            status = error.problem.get("status")
            unread += status not in (403, 404)  # a caller who may not read nodes could never succeed
            present = "It no longer exists." if status == 404 else f"Its present state is unknown: {error}"
        else:
            open_nodes += not view["cordoned"]
            state = "cordoned" if view["cordoned"] else "uncordoned"
            present = f"It is now {state}, with {plural(view['podCount'], 'pod')}."
        output.say(f"node/{node['name']} {past}. {present}")
    reports.require_success(output, drain)
    if open_nodes:
        output.error("Not every node is still cordoned. To drain again, use a new --idempotency-key.")
    elif unread:
        output.error("Not every node is known to be cordoned still. Run the command again.")
    if open_nodes or unread:
        raise typer.Exit(1)
