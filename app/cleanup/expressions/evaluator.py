"""Shares two worker processes between all rules: one for ordinary expressions, and one for costly ones."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from weakref import WeakValueDictionary

import msgspec

from app.cache.records.keep import DUE
from app.cleanup.expressions import worker
from app.cleanup.expressions.language import Answer, Program
from app.cleanup.expressions.worker import Reply, Request
from app.common.clock import Clock
from app.kube.resources import Resource

CPU_LIMIT = 0.5  # seconds, for one object
OVER_LIMIT = f"it needs more than {CPU_LIMIT:g} s or {worker.MEMORY >> 20} MiB"
_COSTLY = 0.002  # CPU seconds an object, which is about twenty times the usual
_COSTLY_FOR = 300.0
_MOST_OVERRUNS = 3  # in a row
_PATIENCE = 60.0  # for a worker that gets no CPU


class EvaluatorFailed(Exception):
    """Through no fault of the expression."""


class Demoted(Exception):
    """The rule has turned out to be costly. It must give up its place among the others, and try again."""


class GaveUp(Exception):
    """The expression is over the limits on one object after another."""


class _Process:
    """Not one of asyncio's, which cannot be ended without a wait."""

    def __init__(self, niceness: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(niceness)],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # out of Ctrl-C's reach; it ends when its input does
            )

    @property
    def has_ended(self) -> bool:
        return self._child.poll() is not None

    async def send(self, request: Request) -> None:
        await self._loop.sock_sendall(self._socket, worker.frame(request))

    async def receive(self) -> Reply | None:
        """None if the process has ended."""
        received = b""
        while len(received) < 4 + int.from_bytes(received[:4]):
            if not (more := await self._loop.sock_recv(self._socket, 1 << 16)):
                return None
            received += more
        return msgspec.msgpack.decode(received[4:], type=Reply)

    def status(self) -> Awaitable[int]:
        return self._loop.run_in_executor(None, self._child.wait)

    def end(self) -> None:
        self._socket.close()
        self._child.kill()
        threading.Thread(target=self._child.wait).start()


class Lane:
    """One worker, at which rules take turns. It starts when it is needed."""

    def __init__(self, *, batch: int, cpu_limit: float, niceness: int, rest: float) -> None:
        self.batch = batch
        self.cpu_limit = cpu_limit
        self.lists = asyncio.Semaphore(4)  # each list holds pages of whole objects while it waits for a turn
        self._niceness = niceness
        self._rest = rest  # for each CPU second
        self._turn = asyncio.Lock()
        self._process: _Process | None = None
        self._places = WeakValueDictionary[tuple[str, str], asyncio.Lock]()

    def place(self, team: str | None, queue: str) -> contextlib.AbstractAsyncContextManager[None]:
        """A team has one place in each queue, however many rules it runs."""
        return self._places.setdefault((team, queue), asyncio.Lock()) if team else contextlib.nullcontext()

    async def ask(self, request: Request, team: str | None) -> Reply | None:
        """None if the request was over a limit."""
        async with self.place(team, "turns"), self._turn:
            try:
                async with asyncio.timeout(_PATIENCE):
                    reply = await self._exchange(request)
            except BaseException as error:
                self.stop()  # or the next rule would get this one's answers
                if isinstance(error, OSError):
                    raise EvaluatorFailed(str(error) or "it does not answer") from error
                raise
            if self._rest:
                await asyncio.sleep(self._rest * (reply.cpu_seconds if reply else self.cpu_limit))
            return reply

    def stop(self) -> None:
        if self._process:
            self._process.end()
            self._process = None

    async def _exchange(self, request: Request) -> Reply | None:
        if self._process is None or self._process.has_ended:
            self.stop()
            self._process = _Process(self._niceness)
            if await self._process.receive() is None:
                raise EvaluatorFailed(f"it ended with status {await self._process.status()} as it started")
        await self._process.send(request)
        reply = await self._process.receive()
        if reply is None and await self._process.status() in (-signal.SIGKILL, -signal.SIGTERM):
            raise EvaluatorFailed("it was killed")
        return reply


class Evaluator:
    def __init__(self) -> None:
        self.quick = Lane(batch=100, cpu_limit=0.1, niceness=0, rest=0)
        self.slow = Lane(batch=1, cpu_limit=CPU_LIMIT, niceness=10, rest=1)
        self.waiting_bytes = 0  # of the watch events that all rules have yet to evaluate
        self._users = 0

    @contextlib.contextmanager
    def session(self, program: Program, clock: Clock, team: str | None = None) -> Iterator["Session"]:
        """The workers end with the last session."""
        self._users += 1
        try:
            yield Session(self, program, clock, team)
        finally:
            self._users -= 1
            if not self._users:
                self.quick.stop()
                self.slow.stop()


class Session:
    """One rule's use of the workers."""

    def __init__(self, evaluator: Evaluator, program: Program, clock: Clock, team: str | None) -> None:
        self._team = team
        self._evaluator = evaluator
        self._program = program
        self._clock = clock
        self._costly_until = float("-inf")
        self._overruns = 0

    @property
    def lane(self) -> Lane:
        return self._evaluator.slow if self._clock.monotonic() < self._costly_until else self._evaluator.quick

    async def answers(self, resource: Resource, bodies: list[bytes]) -> AsyncIterator[Answer]:
        """One for each body, in order."""
        lane, done = self.lane, 0
        while done < len(bodies):
            batch = bodies[done : done + lane.batch]
            request = Request(self._program, resource.api_version, resource.kind, DUE, batch, lane.cpu_limit)
            reply = await lane.ask(request, self._team)
            is_quick = lane is self._evaluator.quick
            for answer in reply.answers if reply else [] if is_quick else [Answer(error=OVER_LIMIT)]:
                done += 1
                yield answer
            if reply is None or reply.cpu_seconds > max(_COSTLY * len(reply.answers), worker.SLICE):
                self._costly_until = self._clock.monotonic() + _COSTLY_FOR
                if is_quick:
                    raise Demoted
            self._overruns = 0 if reply else self._overruns + 1
            if self._overruns >= _MOST_OVERRUNS:
                raise GaveUp
