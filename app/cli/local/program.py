"""`maintain --exec`: run a program here for each drained node, and release the node by its exit status."""

import asyncio
import contextlib
import os
import shlex
import shutil
from collections.abc import AsyncIterator, Callable

from app.cli.client import Client, reference
from app.cli.errors import CommandError, Json, Unavailable
from app.cli.follow import follow
from app.cli.output import Output

_ENDS_ITSELF_WITHIN, _STOPS_WITHIN = 1.0, 5.0
_LAST_OUTPUT_WITHIN = 0.5  # a process that it started may keep the pipe open for good
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>"}


def parse_program(text: str) -> list[str]:
    """Refuse now what would fail only after the first node was drained."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise CommandError(f"--exec cannot be read: {str(error).lower()}") from None
    if not words:
        raise CommandError("--exec needs a program, such as './reboot-and-wait {node}'")
    if found := _SHELL_WORDS.intersection(shlex.split(text, posix=False)):
        raise CommandError(
            f"--exec uses no shell, so {min(found)} would be a plain argument. Use sh -c '...'."
        )
    if "{node}" not in words[0] and shutil.which(words[0]) is None:
        raise CommandError(f"--exec: there is no program {words[0]!r} that you may run")
    return words


def warn_if_it_returns_early(words: list[str], output: Output) -> None:
    if any(word.split()[-1:] == ["reboot"] for word in words):
        output.note(
            "warning: reboot returns before the machine goes down, so its node may be uncordoned and the next "
            "one drained too early. Use a script that waits for the new boot, such as examples/reboot-and-wait."
        )


async def follow_with_program(client: Client, output: Output, maintenance: Json, words: list[str]) -> Json:
    """As `follow`, while the program runs once for each node that comes to wait for its release."""
    path = f"/v1/maintenances/{maintenance['id']}"

    async def act(node: str) -> None:
        failure = await _run([word.replace("{node}", node) for word in words], node, output)
        if failure:
            output.say_if_possible(f"warning: node/{node}: {failure} The node stays cordoned.", "yellow")
        while True:
            try:
                await client.post(f"{path}/nodes/{node}/release", {"failed": bool(failure)})
                return None
            except Unavailable:
                await client.clock.sleep(1)
            except CommandError as error:
                if error.problem.get("status") != 409:  # it was cancelled or released meanwhile
                    raise
                return output.say_if_possible(f"warning: {error}", "yellow")

    async def act_on_each(group: asyncio.TaskGroup) -> None:
        begun: set[str] = set()
        while True:
            with contextlib.suppress(Unavailable):  # `follow` tells of it, and decides when to give up
                async with contextlib.aclosing(client.events(f"{path}/events")) as events:
                    async for latest in events:
                        begun |= {release["node"] for release in latest["releases"]}
                        for node in latest["nodes"]:
                            if node["state"] == "acting" and node["name"] not in begun:
                                begun.add(node["name"])
                                group.create_task(act(node["name"]))
            await client.clock.sleep(1)

    try:
        async with asyncio.TaskGroup() as group:
            acting = group.create_task(act_on_each(group))
            ended = await follow(client, output, maintenance)
            acting.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    except asyncio.CancelledError:
        if not client.local:
            output.say_if_possible(
                "The program runs no more, so each drained node waits for you: "
                f"{client.command} release {reference(maintenance)} NODE"
            )
        raise
    return ended


async def _run(words: list[str], node: str, output: Output) -> str | None:
    """Return why it failed, if it did."""
    output.say_if_possible(f"node/{node}: running {shlex.join(words)}")
    async with _lines_to(lambda line: output.say_if_possible(f"  {node} | {line}")) as pipe:
        try:
            process = await asyncio.create_subprocess_exec(
                *words, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            return f"{words[0]} could not be started: {error.strerror}."
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            output.say_if_possible(f"node/{node}: stopping {words[0]}. The node stays cordoned.", "yellow")
            raise
        finally:
            await _stop(process)
    if status < 0:
        return f"{words[0]} was ended by signal {-status}."
    return f"{words[0]} exited with status {status}." if status else None


async def _stop(process: asyncio.subprocess.Process) -> None:
    """Ctrl-C reaches the program too, so it first gets a moment to end by itself."""
    for patience, send in ((_ENDS_ITSELF_WITHIN, process.terminate), (_STOPS_WITHIN, process.kill)):
        try:
            await asyncio.wait_for(process.wait(), patience)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                send()
    await process.wait()


@contextlib.asynccontextmanager
async def _lines_to(show: Callable[[str], None]) -> AsyncIterator[int]:
    """Yield the end of a pipe to write to. Shown line by line, the output of several nodes does not mix."""
    read_end, write_end = os.pipe()
    reader = asyncio.StreamReader()
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(read_end, "rb")
    )

    async def copy() -> None:
        while not reader.at_eof():
            with contextlib.suppress(ValueError):  # a line too long to hold is left out
                if line := await reader.readline():
                    show(line.decode(errors="replace").rstrip())

    copying = asyncio.create_task(copy())
    try:
        yield write_end
    finally:
        os.close(write_end)
        await asyncio.wait([copying], timeout=_LAST_OUTPUT_WITHIN)
        copying.cancel()
        pipe.close()
