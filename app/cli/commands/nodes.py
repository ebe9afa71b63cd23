"""`caretaker cordon` and `caretaker uncordon`"""

from typing import Annotated

from typer import Option

from app.cli.client import Client
from app.cli.drain_flags import DryRun, node_choice
from app.cli.errors import CommandError, Json
from app.cli.kubectl_flags import is_dry_run
from app.cli.options import Remote, calls_service, with_flags
from app.cli.output import Output


@calls_service
@with_flags("nodes", node_choice)
def cordon(
    remote: Remote,
    nodes: Json,
    reason: Annotated[str | None, Option(help="Shown on the node.")] = None,
    dry_run: DryRun = "none",
) -> None:
    """Keep new pods off nodes."""
    remote.run(_change, nodes, "cordon", None if reason is None else {"reason": reason}, is_dry_run(dry_run))


@calls_service
@with_flags("nodes", node_choice)
def uncordon(remote: Remote, nodes: Json, dry_run: DryRun = "none") -> None:
    """Let nodes take new pods again."""
    remote.run(_change, nodes, "uncordon", None, is_dry_run(dry_run))


async def _change(
    client: Client, output: Output, choice: Json, action: str, body: Json | None, dry_run: bool
) -> None:
    changed = []
    for name in choice.get("nodes") or await _selected(client, choice["nodeSelector"]):
        path = f"/v1/nodes/{name}"
        changed.append(await (client.get(path) if dry_run else client.post(f"{path}/{action}", body)))
        output.say(f"node/{name} {action}ed" + (" (dry run)" if dry_run else ""))
    output.document(changed[0] if len(choice.get("nodes", ())) == 1 else {"items": changed})


async def _selected(client: Client, selector: str) -> list[str]:
    if not selector.strip():  # most likely a variable that was not set
        raise CommandError("--selector is empty, which would select every node.")
    if not (nodes := await client.get_all("/v1/nodes", {"selector": selector})):
        raise CommandError(f"No node matches {selector}.")
    return [node["name"] for node in nodes]
