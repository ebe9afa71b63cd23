"""`caretaker notify-test`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from app.cli.client import Client
from app.cli.errors import CommandError, Json
from app.cli.options import Remote, calls_service
from app.cli.output import Output


@calls_service
def notify_test(
    remote: Remote,
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            envvar="CARETAKER_CONFIG",
            help="Send from here, by this configuration and this environment. Without it, the service sends.",
        ),
    ] = None,
) -> None:
    """Send one message to each receiver of notifications."""
    trials = (remote.run(_ask_service) if file is None else _send_from_here(file))["items"]
    remote.output.document({"items": trials})
    if not trials:
        raise CommandError("The configuration has no receivers under `notify`.")
    if not remote.output.is_json:
        remote.output.table(
            ("RECEIVER", "RESULT"), ((each["name"], each["error"] or "sent") for each in trials)
        )
    if failed := sum(bool(each["error"]) for each in trials):
        raise CommandError(f"{failed} of {len(trials)} receivers did not take the message.")


async def _ask_service(client: Client, _: Output) -> Json:
    return await client.post("/v1/notifications/test", None)


def _send_from_here(file: Path) -> Json:
    import asyncio
    import os

    from app.common.problems import StartupError
    from app.config import load_config
    from app.events.notify.senders import send_test, senders
    from app.events.notify.wording import Wording

    wording = Wording(os.environ.get("CARETAKER_NAMESPACE", "test"), os.environ.get("CARETAKER_PUBLIC_URL"))
    try:
        return asyncio.run(send_test(senders(load_config(file).notify, wording))).model_dump()
    except StartupError as error:
        raise CommandError(str(error)) from error
