"""Local mode for the length of one command. However the command ends, what it left unfinished is put back."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator

import httpx
import structlog
import typer

from app.cli.errors import CommandError
from app.cli.output import Output
from app.common.clock import Clock
from app.kube.credentials import Credentials
from app.kube.transport import Transport
from app.local.api import LocalApi, local_api

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.asynccontextmanager
async def local_session(
    credentials: Credentials, output: Output, clock: Clock
) -> AsyncIterator[httpx.AsyncBaseTransport]:
    # The operation says what goes wrong. Only a fault in Caretaker itself is worth a line of the log.
    structlog.configure(
        processors=[structlog.processors.format_exc_info, structlog.processors.LogfmtRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger("error"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    task, loop, causes = asyncio.current_task(), asyncio.get_running_loop(), list[Exception]()

    def interrupt(cause: Exception) -> None:
        if task and not causes:
            causes.append(cause)
            task.cancel()

    def on_loss(why: str) -> None:
        if causes:
            output.say_if_possible(why, "yellow")
        interrupt(CommandError(why))

    def on_signal(number: int) -> None:
        """Asyncio would answer a second Ctrl-C by cancelling the engine, and the rollback would wait for good."""
        if causes and number == signal.SIGINT:
            os._exit(128 + number)  # as a SIGKILL would: the notes on the nodes say what is left to undo
        interrupt(typer.Exit(128 + number))

    transport = Transport(credentials)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(transport.close)
        api = await stack.enter_async_context(local_api(transport, clock, output.note, on_loss))
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, on_signal, number)
                stack.callback(loop.remove_signal_handler, number)
        try:
            yield api
        except asyncio.CancelledError:
            if causes:
                raise causes[0] from None
            raise
        finally:
            causes.append(Exception())  # so that no further signal cuts the rollback short
            await _put_back(api, output)


async def _put_back(api: LocalApi, output: Output) -> None:
    say = output.say_if_possible
    if api.is_busy:
        say("Cancelling, and putting things back. Press Ctrl-C again to leave that to the next run.")
    for operation in await api.stop():
        for warning in operation.warnings:
            say(f"warning: {warning}", "yellow")
        say(f"{operation.id} {operation.state}")
