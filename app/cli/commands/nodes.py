"""`caretaker cordon` and `caretaker uncordon`"""

from typing import Annotated

from typer import Argument, Context, Option

from app.cli.client import DEFAULT_URL, Client, Connection
from app.cli.errors import Json
from app.cli.kubectl_flags import node_names
from app.cli.options import CaFile, OutputFormat, Token, Url, call, reporting
from app.cli.output import Format, Output

Nodes = Annotated[list[str], Argument(metavar="NODE", help="NAME or node/NAME.")]


def cordon(
    context: Context,
    nodes: Nodes,
    reason: Annotated[str | None, Option(help="Shown on the node.")] = None,
    format: OutputFormat = Format.TEXT,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
) -> None:
    """Keep new pods off nodes."""
    body = None if reason is None else {"reason": reason}
    with reporting(format) as output:
        call(
            Connection(url, token, ca_file, context.obj),
            lambda client: _change(client, output, nodes, "cordon", body),
        )


def uncordon(
    context: Context,
    nodes: Nodes,
    format: OutputFormat = Format.TEXT,
    url: Url = DEFAULT_URL,
    token: Token = None,
    ca_file: CaFile = None,
) -> None:
    """Let nodes take new pods again."""
    with reporting(format) as output:
        call(
            Connection(url, token, ca_file, context.obj),
            lambda client: _change(client, output, nodes, "uncordon", None),
        )


async def _change(client: Client, output: Output, nodes: list[str], action: str, body: Json | None) -> None:
    changed = []
    for name in node_names(nodes):
        changed.append(await client.post(f"/v1/nodes/{name}/{action}", body))
        output.say(f"node/{name} {action}ed")
    output.document(changed[0] if len(nodes) == 1 else {"items": changed})
