"""A port-forward to whichever of the service's pods is ready. Unlike the service proxy, it keeps the token."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator

import aiohttp

from app.cli.cluster.finding import PATIENCE, Installed, lacks_right, ready_pods
from app.cli.errors import CommandError, Unavailable
from app.kube.errors import KubeError, Rejected
from app.kube.transport import Transport

# Each message begins with its channel. The first two bytes on each channel repeat the port.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERRORS = 0, 1

LOGIN_REFUSED = "does not accept your login, which may have expired. Log in again."


class Tunnel:
    """Each connection gets a WebSocket of its own, and chooses its pod afresh."""

    def __init__(self, api: Transport, service: Installed) -> None:
        self.failure: CommandError | None = None  # why the latest connection was closed, if we know
        self._api = api
        self._service = service
        self._used: dict[str, float] = {}  # when a connection to each pod last ended
        self._carriers: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yields the path of a socket that other users of the machine cannot open."""
        with tempfile.TemporaryDirectory(prefix="caretaker-") as folder:
            path = f"{folder}/api"
            try:
                server = await asyncio.start_unix_server(self._accept, path)
            except OSError as error:
                raise CommandError(f"Cannot make the socket {path}: {error}. Check TMPDIR.") from error
            try:
                yield path
            finally:
                server.close()
                for task in self._carriers:
                    task.cancel()
                await asyncio.gather(*self._carriers, return_exceptions=True)

    async def pods(self) -> dict[str, int]:
        try:
            pods = await ready_pods(self._api, self._service)
        except KubeError as error:
            raise self._explained(error, "list pods") from error
        if not pods:
            raise Unavailable(f"Caretaker ({self._service}) has no ready pod.")
        return pods

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._carry(reader, writer), name="port-forward")
        self._carriers.add(task)
        task.add_done_callback(self._carriers.discard)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.failure = None
        try:
            pods = await self.pods()
            # A pod on a lost machine stays Ready for a while, and its connections just fall silent.
            # So the pod whose connection ended last is tried last.
            pod = min(pods, key=lambda name: self._used.get(name, 0))
            try:
                async with await self._open(pod, pods[pod]) as socket:
                    await self._relay(pod, socket, reader, writer)
            finally:
                self._used[pod] = asyncio.get_running_loop().time()
        except CommandError as error:
            self.failure = error
        finally:
            writer.close()

    async def _open(self, pod: str, port: int) -> aiohttp.ClientWebSocketResponse:
        target = f"/api/v1/namespaces/{self._service.namespace}/pods/{pod}/portforward?ports={port}"
        try:
            async with asyncio.timeout(PATIENCE):
                return await self._api.websocket(target, _PROTOCOL)
        except TimeoutError:
            raise Unavailable(f"The port-forward to {pod} got no answer in {PATIENCE:g}s.") from None
        except KubeError as error:
            raise self._explained(error, "port-forward (get and create pods/portforward)") from error

    async def _relay(
        self,
        pod: str,
        socket: aiohttp.ClientWebSocketResponse,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        async def send() -> None:
            while data := await reader.read(1 << 16):
                await socket.send_bytes(bytes([_DATA]) + data)

        async def receive() -> None:
            to_skip = {_DATA: 2, _ERRORS: 2}
            async for message in socket:
                if message.type != aiohttp.WSMsgType.BINARY or not message.data:
                    continue
                channel, data = message.data[0], message.data[1:]
                skipped = min(to_skip.get(channel, 0), len(data))
                to_skip[channel] = to_skip.get(channel, 0) - skipped
                if channel == _DATA:
                    writer.write(data[skipped:])
                    await writer.drain()
                elif why := data[skipped:].decode(errors="replace"):
                    self.failure = Unavailable(f"The port-forward to {pod} failed: {why}")
                    return

        directions = [asyncio.create_task(send()), asyncio.create_task(receive())]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in directions:
                task.cancel()
            # A connection that broke is closed like any other, and its user notices.
            await asyncio.gather(*directions, return_exceptions=True)

    def _explained(self, error: KubeError, attempt: str) -> CommandError:
        status = error.status if isinstance(error, Rejected) else None
        if status == 403:
            return lacks_right(f"{attempt} in the namespace {self._service.namespace}, where Caretaker runs")
        if status == 401:
            return CommandError(f"The cluster {LOGIN_REFUSED}")
        return Unavailable(f"Cannot reach Caretaker ({self._service}) through the API server: {error}")
