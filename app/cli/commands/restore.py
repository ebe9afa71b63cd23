"""`caretaker restore`"""

from typing import Annotated
from urllib.parse import urlencode

import typer
from typer import Argument, Option

from app.cli import reports
from app.cli.client import Client, Query
from app.cli.errors import CommandError, Json
from app.cli.follow import run_with_items
from app.cli.options import IdempotencyKey, Remote, calls_service
from app.cli.output import Output, plural


@calls_service
def restore(
    remote: Remote,
    words: Annotated[
        list[str] | None, Argument(metavar="KIND/NAME", help="Undo the last deletion of this object.")
    ] = None,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", help="Only in this namespace. Your rights are needed only there."),
    ] = None,
    entries: Annotated[
        list[str] | None, Option("--entry", metavar="ID", help="An entry of the history. Repeat it for more.")
    ] = None,
    operation: Annotated[str | None, Option(metavar="ID", help="All that this cleanup deleted.")] = None,
    reaper: Annotated[str | None, Option(metavar="NAME", help="All that it deleted. Needs --since.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="How long ago, such as 2h, or an RFC 3339 time.")
    ] = None,
    apply: Annotated[bool, Option(help="Restore without a preview, and without asking.")] = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Preview bringing back what was deleted, then do it."""
    if sum(bool(choice) for choice in (words, entries, operation, reaper)) != 1:
        raise typer.BadParameter("give exactly one of KIND/NAME, --entry, --operation and --reaper")
    if reaper and not since:
        raise typer.BadParameter("--reaper needs --since")
    if since and not (reaper or operation):
        raise typer.BadParameter("--since goes only with --reaper or --operation")
    kind, _, name = "/".join(words or ()).partition("/")  # as in kubectl, KIND NAME is the same
    if words and not (kind and name and "/" not in name):
        raise typer.BadParameter(f"{' '.join(words)!r} is not KIND/NAME, such as deployment/web")
    given = {"entries": entries, "operation": operation, "reaper": reaper}
    request: Json = {field: value for field, value in given.items() if value}
    if since:
        request["since"] = _moment(since, remote)
    scope: Query = {} if namespace is None else {"namespace": namespace}

    async def work(client: Client, output: Output) -> None:
        if words:
            request["entries"] = [await _last_deletion(client, output, kind, name, scope)]
        path = f"/v1/restores?{urlencode(scope)}".rstrip("?")
        if apply:
            await run_with_items(client, output, path, {**request, "dryRun": False}, idempotency_key)
        else:
            await _preview(client, output, path, request, idempotency_key)

    remote.run(work)


def _moment(written: str, remote: Remote) -> str:
    from app.common.durations import parse_duration  # late, so that --help is quick
    from app.common.times import after, format_time, parse_time

    try:
        return format_time(parse_time(written))
    except ValueError:
        pass
    try:
        return format_time(after(remote.connection.clock.now(), -parse_duration(written)))
    except ValueError:
        why = f"{written!r} is neither a duration such as 2h nor a time such as 2027-01-31T18:00:00Z"
        raise typer.BadParameter(why, param_hint="--since") from None


async def _last_deletion(client: Client, output: Output, kind: str, name: str, scope: Query) -> str:
    found = (await client.get("/v1/history", {**scope, "kind": kind, "name": name}))["items"]
    if not found:
        where = f" in the namespace {scope['namespace']}" if scope else ""
        raise CommandError(
            f"The history has no deletion of {kind}/{name}{where}. "
            "If it went with its owner or its Namespace, restore that."
        )
    if len(places := {entry["namespace"] or "" for entry in found}) > 1:
        raise CommandError(
            f"{kind}/{name} was deleted in {reports.some(sorted(places))}. Choose one with -n."
        )
    last = found[0]
    output.say(
        f"{last['kind']} {name} was removed at {last['time']} by {last['requestedBy']} ({last['reason']})."
    )
    return str(last["id"])


async def _preview(client: Client, output: Output, path: str, request: Json, key: str | None) -> None:
    preview = await run_with_items(client, output, path, request, key)
    if not (count := preview["counts"].get("wouldRestore", 0)):
        if preview["counts"].get("failed"):
            output.error("Nothing can be restored.")
            raise typer.Exit(1)
        output.say("Nothing to restore.")
    elif output.can_ask and await output.confirm(f"Restore {plural(count, 'object')}?"):
        # What the reaper has deleted since the preview is not what the person agreed to.
        until = {"until": preview["createdAt"]} if "reaper" in request else {}
        await run_with_items(client, output, path, {**request, **until, "dryRun": False}, None)
    else:
        output.say("Nothing was restored. To restore it, add --apply")
