import asyncio
import functools
import io
import itertools
import json
import os
import pty
import sys
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from app.cli.main import cli
from app.cli.output import Output
from tests.support.clock import SkippingClock
from tests.support.forks import fork_command
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("CARETAKER_") and not name.startswith("CARETAKER_SANDBOX_"):
            monkeypatch.delenv(name)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _cached_bytecode(monkeypatch, tmp_path_factory):
    """Where bytecode is turned off, as in many containers, compiling takes most of each command's time."""
    if sys.dont_write_bytecode:
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


class Command:
    """A running `caretaker`, with what it has printed so far."""

    def __init__(self, process, stdout_file, stderr_file):
        self.process = process
        self._files = stdout_file, stderr_file

    @property
    def stdout(self):
        return self._files[0].read_text(errors="replace")

    @property
    def stderr(self):
        return self._files[1].read_text(errors="replace")

    def json(self):
        return json.loads(self.stdout)

    async def prints(self, text, timeout=60):
        def printed():
            ended = self.process.returncode is not None
            if text in self.stdout + self.stderr:
                return True
            if ended:
                pytest.fail(f"It ended without printing {text!r}:\n{self.stdout}{self.stderr}")
            return False

        await eventually(printed, timeout=timeout, message=f"the command to print {text!r}")

    async def ends(self, status=0):
        assert await self.process.wait() == status, self.stdout + self.stderr
        assert "Traceback" not in self.stdout + self.stderr, self.stderr
        return self


@pytest.fixture
async def launch(tmp_path):
    """Starts the command. With `typed`, it runs on a terminal and gets that input. `into` takes its output."""
    commands, numbers = [], itertools.count()

    async def launch(*args, api=None, env=None, typed=None, into=None):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "200"}
        if api is not None:
            environment["CARETAKER_URL"] = api.url
            environment["CARETAKER_TOKEN"] = api.headers["Authorization"].removeprefix("Bearer ")
        number = next(numbers)
        files = [tmp_path / f"command-{number}.{stream}" for stream in ("out", "err")]
        stdout, stderr = (stack.enter_context(file.open("wb", buffering=0)) for file in files)
        stdin, terminal = stack.enter_context(open(os.devnull)).fileno(), None  # noqa: ASYNC230, SIM115
        if typed is not None:
            stdin = terminal = _open_terminal(stack, stdout, typed)
        streams = {"stdin": stdin, "stdout": into or terminal or stdout.fileno(), "stderr": stderr.fileno()}
        if args[0] in ("demo", "serve"):  # how these start and end is what their tests look at
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-m", "app", *args, env=environment | (env or {}), **streams
            )
        else:
            process = await fork_command(args, environment | (env or {}), list(streams.values()))
        commands.append(Command(process, *files))
        return commands[-1]

    async with AsyncExitStack() as stack:
        yield launch
        for command in commands:
            if command.process.returncode is None:
                command.process.kill()
            await command.process.wait()


def _open_terminal(stack, transcript, typed):
    ours, theirs = pty.openpty()
    loop = asyncio.get_running_loop()
    loop.add_reader(ours, lambda: transcript.write(os.read(ours, 65536)))
    stack.callback(os.close, ours)
    stack.callback(os.close, theirs)
    stack.callback(loop.remove_reader, ours)
    os.write(ours, typed.encode())
    return theirs


@pytest.fixture
def caretaker(launch):
    """Runs the command to its end, and checks its exit status."""

    async def run(*args, status=0, **options):
        return await (await launch(*args, **options)).ends(status)

    return run


@pytest.fixture
def here(monkeypatch):
    """Runs the command in a thread, which spares the start of a process. Returns its stdout."""

    async def run(api, *args, status=0):
        printed = io.StringIO()
        monkeypatch.setattr("app.cli.options.Output", functools.partial(Output, stdout=printed))
        token = api.headers["Authorization"].removeprefix("Bearer ")
        words = [*args, "--url", api.url, "--token", token]
        code = await asyncio.to_thread(cli, words, prog_name="caretaker", standalone_mode=False)
        assert (code or 0) == status, printed.getvalue()
        return printed.getvalue()

    return run


class _ImpatientClock(SkippingClock):
    async def sleep(self, seconds):
        self.skip(seconds)


_built = functools.cache(typer.main.get_command)  # CliRunner would build every command again for each call


def run_here(args, env, clock):
    with CliRunner().isolation(env=env) as streams:
        with pytest.raises(SystemExit) as ending:
            _built(cli).main(args, prog_name="caretaker", obj=clock)
        sys.stdout.flush()
        sys.stderr.flush()
        stdout, stderr, output = (stream.getvalue().decode() for stream in streams)
    return SimpleNamespace(exit_code=ending.value.code or 0, stdout=stdout, stderr=stderr, output=output)


@pytest.fixture
def scripted():
    """A loopback server that records requests and gives `answers` in turn, for what a real one rarely does.

    An answer is (status, JSON), a list of events to stream, bytes to send as a page, None to hang up, or a
    function that gives one of these.
    """
    clock = _ImpatientClock()
    script = SimpleNamespace(answers=[], requests=[], clock=clock)

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=json.loads(body or "null"))
            script.requests.append(request)
            answer = script.answers.pop(0) if script.answers else (400, {"title": "End of the script"})
            if callable(answer):
                answer = answer()
            match answer:
                case None:
                    return
                case bytes(content):
                    status = 200
                case list(events):
                    data = (json.dumps(event, ensure_ascii=False) for event in events)
                    status, content = 200, "".join(f": ping\r\n\r\ndata: {d}\r\n\r\n" for d in data).encode()
                case (status, document):
                    content = json.dumps(document).encode()
            self.send_response(status)
            if isinstance(answer, list):
                self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = {"CARETAKER_URL": f"http://127.0.0.1:{server.server_port}", "CARETAKER_TOKEN": "secret"}
        script.run = lambda *args: run_here(args, env, clock)
        yield script
        server.shutdown()
