"""Starts the sandbox and the service, gives the tour, and stops both however it ends."""

import asyncio
import json
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import aiohttp
from pydantic import ValidationError
from pydantic_settings import PydanticBaseSettingsSource

from app.cli.client import Client, Connection
from app.cli.errors import CommandError, Json, Unavailable
from app.cli.output import Output
from app.cli.tour import on_call, scene, stops
from app.common.logs import configure_logging
from app.common.problems import StartupError
from app.sandbox.client import ApiError
from app.sandbox.control_plane import Sandbox
from app.sandbox.errors import SandboxError
from app.settings import Settings

_USUAL_PORT = 8080
_TOUR_SECONDS = 300
_LOG_NAME = "caretaker.log"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _DemoSettings(Settings):
    """Ignores the environment: a real service's reapers or read-only mode have no place in the demo."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[PydanticBaseSettingsSource, ...]:
        return (sources["init_settings"],)


def free_address(preferred_port: int) -> str:
    try:
        socket.create_server(("127.0.0.1", preferred_port)).close()
    except OSError:
        return "127.0.0.1:0"
    return f"127.0.0.1:{preferred_port}"


def run_demo(output: Output, listen: str | None, *, keep_serving: bool) -> None:
    if listen is not None:
        _check_listen(listen)
    # Until the event loop takes over, either signal unwinds the stack as Ctrl-C does.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    output.say("Starting etcd and a Kubernetes control plane on loopback. Only the kubelets are simulated.")
    try:
        with Sandbox() as sandbox, _logging_to(sandbox.folder / _LOG_NAME, output):
            kubeconfig = sandbox.kubeconfig_for("caretaker")
            (config := sandbox.folder / "caretaker.yaml").write_text(json.dumps(on_call.CONFIG))
            address = listen or free_address(_USUAL_PORT)
            settings = _DemoSettings(
                listen=address, kubeconfig=kubeconfig, config=config, cluster_name="demo"
            )
            asyncio.run(_serve(sandbox, settings, output, keep_serving))
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except (SandboxError, StartupError, ApiError, aiohttp.ClientError) as error:
        raise CommandError(str(error)) from error


@contextmanager
def _logging_to(path: Path, output: Output) -> Iterator[None]:
    """Keeps the service's log and audit lines, which it writes to stdout, out of the tour."""
    with path.open("w", buffering=1) as file, redirect_stdout(file):
        configure_logging("info", "json")
        try:
            yield
        except Exception:
            # The file is about to go with the sandbox.
            output.say("\n".join(["The service's last log lines:", *path.read_text().splitlines()[-10:]]))
            raise


def _check_listen(listen: str) -> None:
    """Fails before the control plane has taken its time to start."""
    try:
        host, port = _DemoSettings(listen=listen).address
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except ValidationError as error:
        raise CommandError(f"--listen is {listen!r}; write HOST:PORT, such as 127.0.0.1:8080") from error
    except OSError as error:
        raise CommandError(f"Cannot listen on {listen}: {error.strerror}") from error


async def _serve(sandbox: Sandbox, settings: Settings, output: Output, keep_serving: bool) -> None:
    from app.main import running  # late, so that a missing program is reported at once

    task = asyncio.current_task()
    assert task is not None
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    failure = None
    async with running(settings) as service:
        connection = Connection(service.url, sandbox.token())
        try:
            result = await _tour(sandbox, connection, output)
            if keep_serving:
                async with sandbox.client() as cluster, Client(connection) as client:
                    result |= await on_call.stage(client, cluster)
        except (CommandError, ApiError, aiohttp.ClientError) as error:
            failure = error  # raised outside, where no task group wraps it
        else:
            if keep_serving:
                _invite(output, connection, sandbox, result)
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
                task.uncancel()
            else:
                output.document(result)
                output.say("\nThe tour worked.", "bold green")
    if failure:
        raise failure


async def _tour(sandbox: Sandbox, connection: Connection, output: Output) -> Json:
    output.say("Starting three nodes and their workloads.")
    try:
        async with (
            asyncio.timeout(_TOUR_SECONDS),
            sandbox.client(namespace=scene.NAMESPACE) as cluster,
            Client(connection) as client,
        ):
            await scene.build(cluster)
            await _wait_until_ready(client)
            return {
                "plan": await stops.show_forecast(client, output),
                "drain": await stops.show_drain(client, cluster, output),
                "cleanup": await stops.show_cleanup(client, cluster, output),
                "restore": await stops.show_undo(client, cluster, output),
            }
    except TimeoutError as error:
        raise CommandError(f"The tour did not end within {_TOUR_SECONDS} s") from error


async def _wait_until_ready(client: Client) -> None:
    while True:
        with suppress(Unavailable):  # the client pauses between its own attempts
            await client.get("/readyz")
            return


def _invite(output: Output, connection: Connection, sandbox: Sandbox, result: Json) -> None:
    kubeconfig = sandbox.kubeconfig
    docs = f"{connection.url}/docs"
    access = {"url": connection.url, "docs": docs, "token": connection.token, "kubeconfig": str(kubeconfig)}
    console = f"{connection.url}/ui/#token={connection.token}"
    output.document(access | {"console": console} | result)
    output.say(
        "\nYour turn. The console shows a blocked drain, and a maintenance that waits for you.", "bold"
    )
    output.say(
        f"  Console     {console}\n"
        f"  Swagger UI  {docs} (press Authorize, and paste the token)\n"
        f"  Token       {connection.token}\n"
        f"  Kubeconfig  {kubeconfig}\n"
        f"  Audit log   {sandbox.folder / _LOG_NAME}\n\n"
        "Or, in another terminal:\n"
        f"  export CARETAKER_URL={connection.url} CARETAKER_TOKEN={connection.token}\n"
        f"  {_own_name()} drain {scene.EXAMPLE_NODE}\n"
        f"  {_own_name()} cleanup finishedPods -n {scene.NAMESPACE} --older-than 1h\n\n"
        "Ctrl-C stops everything and removes the cluster."
    )


def _own_name() -> str:
    """Under `make demo`, the command is in a virtualenv that is not on PATH."""
    script = Path(sys.argv[0])
    return str(script) if script.name == "caretaker" and not shutil.which("caretaker") else "caretaker"
