"""Options that several commands share, and the frame in which a command runs."""

import asyncio
import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

import typer

from app.cli.client import DEFAULT_URL, Client, Connection
from app.cli.errors import CommandError
from app.cli.output import Format, Output

P = ParamSpec("P")
T = TypeVar("T")

INTERRUPTED = 130


def _checked_key(key: str | None) -> str | None:
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise typer.BadParameter("use ASCII letters, digits and punctuation, without spaces")
    return key


Url = Annotated[str, typer.Option("--url", envvar="CARETAKER_URL", help="Where the service listens.")]
Token = Annotated[
    str | None,
    typer.Option("--token", envvar="CARETAKER_TOKEN", help="A bearer token that the cluster accepts."),
]
CaFile = Annotated[
    Path | None,
    typer.Option("--ca-file", envvar="CARETAKER_CA_FILE", help="The authority to trust for TLS, as PEM."),
]
OutputFormat = Annotated[
    Format, typer.Option("--output", "-o", help="With json, stdout holds one JSON document and nothing else.")
]
IdempotencyKey = Annotated[
    str | None,
    typer.Option(
        "--idempotency-key",
        callback=_checked_key,
        help="A repeat with the same key joins the first operation instead of starting another.",
    ),
]


@contextmanager
def reporting(format: Format) -> Iterator[Output]:
    """Turns what can go wrong into a message and an exit status."""
    output = Output(format)
    try:
        yield output
    except CommandError as error:
        output.document(error.problem)
        output.error(str(error))
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


@dataclass(frozen=True)
class Remote:
    """The service that a command calls, and where the command prints."""

    connection: Connection
    output: Output

    def run(
        self, work: Callable[Concatenate[Client, Output, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        async def connected() -> T:
            async with Client(self.connection) as client:
                return await work(client, self.output, *args, **kwargs)

        return asyncio.run(connected())


def calls_service(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that all such commands share, and passes them as the first argument, a `Remote`."""

    def framed(
        *,
        context: typer.Context,
        format: OutputFormat = Format.TEXT,
        url: Url = DEFAULT_URL,
        token: Token = None,
        ca_file: CaFile = None,
        **options: Any,
    ) -> None:
        with reporting(format) as output:
            command(Remote(Connection(url, token, ca_file, context.obj), output), **options)

    _, *own = inspect.signature(command).parameters.values()
    *shared, _ = inspect.signature(framed).parameters.values()
    framed.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]  # Typer reads it
    return functools.update_wrapper(framed, command)
