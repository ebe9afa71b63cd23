"""Options that several commands share, and the frame in which a command runs."""

import asyncio
import functools
import inspect
import re
import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

import typer

from app.cli.client import DEFAULT_URL, Client, Connection
from app.cli.cluster.flags import ClusterFlags
from app.cli.errors import CommandError
from app.cli.output import Format, Output

P = ParamSpec("P")
T = TypeVar("T")

Command = Callable[..., None]

INTERRUPTED = 130
PLUGIN = "kubectl caretaker"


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
    """What a command calls, and where it prints."""

    connection: Connection
    output: Output
    cluster: ClusterFlags | None = None  # with these, a kubeconfig leads the way in place of the URL

    def run(
        self, work: Callable[Concatenate[Client, Output, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call it once for a command: local mode remembers nothing from one call to the next."""

        async def connected() -> T:
            async with self.connect() as connection, Client(connection) as client:
                return await work(client, self.output, *args, **kwargs)

        return asyncio.run(connected())

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        if self.cluster is None:
            return nullcontext(self.connection)
        from app.cli.cluster.session import connect  # late: it brings in the Kubernetes client

        return connect(self.cluster, self.connection, self.output)


def with_flags(name: str, group: Callable[..., object]) -> Callable[[Command], Command]:
    """Puts the parameters of `group` in the place of a command's parameter `name`, which gets its result."""

    def decorate(command: Command) -> Command:
        added = inspect.signature(group).parameters

        def framed(*args: Any, **options: Any) -> None:
            result = group(**{each: options.pop(each) for each in added})
            command(*args, **options, **{name: result})

        own = inspect.signature(command).parameters.values()
        return _disguised(
            framed, command, [new for old in own for new in (added.values() if old.name == name else [old])]
        )

    return decorate


def calls_service(command: Command) -> Command:
    """Adds the options that all such commands share, and passes them as the first argument, a `Remote`.

    A command that has more output formats declares `format` itself.
    """
    _, *own = inspect.signature(command).parameters.values()
    has_own_format = any(each.name == "format" for each in own)

    def framed(
        *,
        ctx: typer.Context,
        format: OutputFormat = Format.TEXT,
        cluster: ClusterFlags,
        url: Url = DEFAULT_URL,
        token: Token = None,
        ca_file: CaFile = None,
        **options: Any,
    ) -> None:
        program = PLUGIN if ctx.find_root().info_name == PLUGIN else "caretaker"
        typed = [f"--{name}" for name in ("url", "token") if _was_typed(ctx, name)]
        uses_kubeconfig = cluster.are_given or (program == PLUGIN and "--url" not in typed)
        if uses_kubeconfig and typed:
            raise typer.BadParameter(
                "a kubeconfig chooses the service and the login here, so leave it out", param_hint=typed[0]
            )
        again = shlex.join(
            [*program.split(), *cluster.words(), *(["--url", url] if "--url" in typed else [])]
        )
        connection = Connection(url, token, ca_file, ctx.obj, command=again)
        with reporting(Format.JSON if format in ("json", "yaml") else Format.TEXT) as output:
            remote = Remote(connection, output, cluster if uses_kubeconfig else None)
            command(remote, **options, **({"format": format} if has_own_format else {}))

    *shared, _ = inspect.signature(framed).parameters.values()
    shared = [each for each in shared if not (has_own_format and each.name == "format")]
    return with_flags("cluster", ClusterFlags)(_disguised(framed, command, [*own, *shared]))


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _disguised(framed: Command, command: Command, parameters: list[inspect.Parameter]) -> Command:
    """Typer reads the name, the help and the signature. It passes every value by keyword."""
    functools.update_wrapper(framed, command)
    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    framed.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return framed
