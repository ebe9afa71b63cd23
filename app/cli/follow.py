"""Starts an operation and follows it to its end, through broken streams and restarts of the service."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import aclosing

from app.cli import reports
from app.cli.client import Client, operation_path, reference
from app.cli.errors import CommandError, Json, Unavailable
from app.cli.output import Output

_FINAL_STATES = {"succeeded", "failed", "cancelled"}
# Long enough for the service's own pod to be evicted, scheduled elsewhere and started.
_OUTAGE_PATIENCE_SECONDS = 600
_RECONNECT_SECONDS = 1


def has_ended(operation: Json) -> bool:
    return operation["state"] in _FINAL_STATES


def require_service_unless(wait: bool, client: Client) -> None:
    if client.local and not wait:
        raise CommandError("--no-wait needs the service: in local mode the work ends with the command.")


def how_to_follow(client: Client, operation: Json) -> str:
    return f"Follow it: {client.command} status {reference(operation)} --follow"


async def start(client: Client, output: Output, path: str, body: Json | None, key: str | None = None) -> Json:
    key = key or str(uuid.uuid4())
    if client.local:
        return await client.post(path, body, key=key)
    advice = f"The request may have arrived. To repeat it safely, add --idempotency-key {key}"
    try:
        return await client.post(path, body, key=key)
    except Unavailable as error:
        raise CommandError(f"{error}\n{advice}", problem=error.problem) from error
    except asyncio.CancelledError:
        output.say(f"\n{advice}")
        raise


async def follow(client: Client, output: Output, operation: Json) -> Json:
    """As `watch`, and tells a person who stops watching that the work has not stopped."""
    if client.local:
        return await watch(client, output, operation)
    advice = (
        f"{operation['id']} goes on in the service.\n"
        f"  {how_to_follow(client, operation)}\n"
        f"  Cancel it: {client.command} cancel {reference(operation)}"
    )
    try:
        return await watch(client, output, operation)
    except CommandError as error:
        if error.problem.get("status") == 404:
            raise
        raise CommandError(f"{error}\nUnless it has ended, {advice}", problem=error.problem) from error
    except asyncio.CancelledError:
        output.say(f"\n{advice}")
        raise


async def watch(client: Client, output: Output, operation: Json) -> Json:
    """Shows the operation's progress, and returns its final state."""
    from app.cli.progress import progress_view  # late, so that --help is quick

    with progress_view(output) as show:
        show(operation)
        if has_ended(operation):
            return operation
        return await _until_ended(client, output, reference(operation), show)


async def _until_ended(client: Client, output: Output, id: str, show: Callable[[Json], None]) -> Json:
    lost_at: float | None = None
    while True:
        try:
            async with aclosing(client.events(f"{operation_path(id)}/events")) as events:
                async for operation in events:
                    if lost_at is not None:
                        output.say("Reconnected.")
                        lost_at = None
                    show(operation)
                    if has_ended(operation):
                        return operation
            raise Unavailable("The service closed the stream")
        except Unavailable as error:
            if lost_at is None:
                output.warn(f"Lost contact; reconnecting. {error}")
                lost_at = client.clock.monotonic()
            elif client.clock.monotonic() - lost_at > _OUTAGE_PATIENCE_SECONDS:
                raise
        await client.clock.sleep(_RECONNECT_SECONDS)


async def run_with_items(
    client: Client, output: Output, path: str, body: Json | None, key: str | None
) -> Json:
    """Run a cleanup or a restore to its end, and show its items."""
    answer = await start(client, output, path, body, key)
    replay = reports.note_replay(output, answer, key)
    operation = await follow(client, output, answer) | replay
    items = await client.get_all(f"{operation_path(operation['id'])}/items")
    output.document({**operation, "items": items})
    if not output.is_json:
        reports.show_items(output, operation, items, client.clock.now())
    reports.show_warnings(output, operation)
    reports.require_success(output, operation)
    return operation
