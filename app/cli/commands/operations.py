"""The commands that take an operation's id or a reaper's name."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli import reports
from app.cli.client import Client, operation_path
from app.cli.follow import follow, has_ended
from app.cli.kubectl_flags import node_names
from app.cli.options import Remote, calls_service
from app.cli.output import Output

# A cancelled drain first puts its nodes back, which takes up to a minute if that is refused.
_CANCEL_WAITS = ("30s", "30s")  # each is within the client's read timeout

Pausable = Annotated[
    list[str], Argument(metavar="TARGET", help="reaper/NAME, maintenance/NAME or a maintenance's id.")
]


@calls_service
def status(
    remote: Remote,
    id: Annotated[str | None, Argument(metavar="ID", help="An operation's id, or maintenance/NAME.")] = None,
    to_the_end: Annotated[
        bool, Option("--follow", "-f", help="Follow the operation, and fail unless it succeeds.")
    ] = False,
) -> None:
    """Show the service's state, or one operation's."""
    if to_the_end and id is None:
        raise typer.BadParameter("--follow needs an operation's id")
    if id is not None and to_the_end:
        remote.run(_follow, id)
    else:
        remote.run(_show, id)


@calls_service
def cancel(
    remote: Remote, id: Annotated[str, Argument(metavar="ID", help="An operation's id, or maintenance/NAME.")]
) -> None:
    """Cancel a drain, a maintenance, a cleanup or a restore."""
    remote.run(_cancel, id)


@calls_service
def pause(remote: Remote, target: Pausable) -> None:
    """Keep a reaper from deleting, or a maintenance from starting more nodes."""
    remote.run(_switch, *_pausable(target), "pause")


@calls_service
def resume(remote: Remote, target: Pausable) -> None:
    """Let a paused reaper or maintenance go on."""
    remote.run(_switch, *_pausable(target), "resume")


@calls_service
def release(
    remote: Remote,
    id: Annotated[str, Argument(metavar="ID", help="A maintenance's id, or maintenance/NAME.")],
    node: Annotated[str, Argument(metavar="NODE", help="NAME or node/NAME.")],
    failed: Annotated[bool, Option(help="The work failed, so leave the node cordoned.")] = False,
) -> None:
    """Tell a maintenance that the manual work on a drained node is over."""
    if not id.startswith("maintenance"):
        raise typer.BadParameter(f"{id!r} is not a maintenance's id, or maintenance/NAME", param_hint="ID")
    remote.run(_release, operation_path(id), node_names([node])[0], failed)


def _pausable(words: list[str]) -> tuple[str, str]:
    """As in kubectl, TYPE NAME and TYPE/NAME are the same."""
    written = "/".join(words)
    full = f"maintenance/{written}" if written.startswith("maintenance-") else written
    if not (match := re.fullmatch(r"(reaper|maintenance)s?/([a-z0-9][a-z0-9.-]*)", full)):
        raise typer.BadParameter(f"{written!r} is not reaper/NAME, maintenance/NAME or a maintenance's id")
    return match[1], match[2]


async def _switch(client: Client, output: Output, kind: str, name: str, verb: str) -> None:
    output.document(await client.post(f"/v1/{kind}s/{name}/{verb}"))
    output.say(f"{kind}/{name} {verb}d")


async def _release(client: Client, output: Output, path: str, node: str, failed: bool) -> None:
    output.document(await client.post(f"{path}/nodes/{node}/release", {"failed": failed}))
    output.say(f"node/{node} released" + (" as failed, so it stays cordoned" if failed else ""))


async def _show(client: Client, output: Output, id: str | None) -> None:
    document = await client.get("/v1/status" if id is None else operation_path(id))
    output.document(document)
    if not output.is_json:
        (reports.show_service if id is None else reports.show_operation)(output, document)


async def _follow(client: Client, output: Output, id: str) -> None:
    operation = await follow(client, output, await client.get(operation_path(id)))
    output.document(operation)
    reports.show_warnings(output, operation)
    reports.require_success(output, operation)


async def _cancel(client: Client, output: Output, id: str) -> None:
    operation = await client.post(f"{operation_path(id)}/cancel")
    for wait in _CANCEL_WAITS:
        if not has_ended(operation):
            operation = await client.get(operation_path(id), {"wait": wait})
    output.document(operation)
    reports.show_warnings(output, operation)
    if operation["state"] == "cancelled":
        output.say(f"{id} cancelled")
    elif has_ended(operation):
        output.say(f"{id} had already {operation['state']}")
    else:
        output.say(
            f"{id} was asked to stop and is still {operation['state']}. See: {client.command} status {id}"
        )
