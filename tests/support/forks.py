"""Starts `caretaker` by forking a process that has done its imports, which are most of a short command's time."""

import asyncio
import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
IMPORTED = ("app.cli.main", "app.cli.http", "app.cli.progress", "app.cli.cluster.session")
IMPORTED += ("app.cli.local.session", "app.local.assembly")
_STARTING = threading.Lock()


class Forked:
    """Like an asyncio process."""

    def __init__(self, pid, reader, writer):
        self.pid, self.returncode = pid, None
        self._ending = asyncio.create_task(self._note_end(reader, writer))

    async def _note_end(self, reader, writer):
        with contextlib.closing(writer):
            self.returncode = int(await reader.readline())

    async def wait(self):
        await asyncio.shield(self._ending)
        return self.returncode

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


async def fork_command(args, env, streams):
    """`streams` are the descriptors of its input, output and errors."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(await asyncio.to_thread(_started_server))
    socket.send_fds(connection, [b"\n"], streams)
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    writer.write(json.dumps([args, env]).encode() + b"\n")
    return Forked(int(await reader.readline()), reader, writer)


def _started_server():
    with _STARTING:  # commands that start together share one server
        return _server()


@functools.cache
def _server():
    """It ends when its input closes, and so with the tests, however they end."""
    folder = tempfile.TemporaryDirectory(prefix="caretaker-forks-")
    path = f"{folder.name}/socket"
    server = subprocess.Popen(
        [sys.executable, "-m", __name__, path], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"ready\n"
    return path


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        _, streams, *_ = socket.recv_fds(self.request, 1, 3)
        args, env = json.loads(self.rfile.readline())
        if not (pid := os.fork()):
            os._exit(_run(args, env, streams))
        for stream in streams:
            os.close(stream)
        self.wfile.write(b"%d\n" % pid)
        self.wfile.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _run(args, env, streams):
    from app.__main__ import main

    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["caretaker", *args]
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a shell's background job inherits it as ignored
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        main()
    except SystemExit as ending:
        return ending.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
    return 0


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 64


def _serve(path):
    for name in IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    server = _Server(path, _Handler)
    print("ready", flush=True)
    while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
        server.handle_request()
        server.collect_children()


if __name__ == "__main__":
    _serve(sys.argv[1])
