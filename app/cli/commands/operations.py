"""`caretaker status` and `caretaker cancel`"""

from typing import Annotated

import typer
from typer import Argument, Option

from app.cli import reports
from app.cli.client import Client, operation_path
from app.cli.follow import follow, has_ended
from app.cli.options import Remote, calls_service
from app.cli.output import Output

# A cancelled drain first puts its nodes back, which takes up to a minute if that is refused.
_CANCEL_WAITS = ("30s", "30s")  # each is within the client's read timeout


@calls_service
def status(
    remote: Remote,
    id: Annotated[str | None, Argument(metavar="ID", help="A drain's or a cleanup's id.")] = None,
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
    remote: Remote, id: Annotated[str, Argument(metavar="ID", help="A drain's or a cleanup's id.")]
) -> None:
    """Cancel a drain or a cleanup."""
    remote.run(_cancel, id)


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
        output.say(f"{id} was asked to stop and is still {operation['state']}. See: caretaker status {id}")
