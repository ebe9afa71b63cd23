"""`caretaker cordon` and `caretaker uncordon`"""

from typing import Annotated

from typer import Argument, Option

from app.cli.client import Client
from app.cli.errors import Json
from app.cli.kubectl_flags import node_names
from app.cli.options import Remote, calls_service
from app.cli.output import Output

Nodes = Annotated[list[str], Argument(metavar="NODE", help="NAME or node/NAME.")]


@calls_service
def cordon(
    remote: Remote, nodes: Nodes, reason: Annotated[str | None, Option(help="Shown on the node.")] = None
) -> None:
    """Keep new pods off nodes."""
    remote.run(_change, nodes, "cordon", None if reason is None else {"reason": reason})


@calls_service
def uncordon(remote: Remote, nodes: Nodes) -> None:
    """Let nodes take new pods again."""
    remote.run(_change, nodes, "uncordon", None)


async def _change(client: Client, output: Output, nodes: list[str], action: str, body: Json | None) -> None:
    changed = []
    for name in node_names(nodes):
        changed.append(await client.post(f"/v1/nodes/{name}/{action}", body))
        output.say(f"node/{name} {action}ed")
    output.document(changed[0] if len(nodes) == 1 else {"items": changed})
