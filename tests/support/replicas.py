"""Replicas as real processes, each with its own way to the API server."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

LEASE = {"method": "PATCH", "path": "/leases/caretaker$"}  # for the proxy's rules


class Gate:
    """A TCP relay in front of a proxy. While it is shut, new connections wait and old ones go on."""

    def __init__(self, proxy):
        self.waiting = 0
        self._port = urlsplit(proxy.url).port
        self._open = asyncio.Event()
        self._relays = set()
        self.open, self.shut = self._open.set, self._open.clear
        self.open()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader, writer):
        self._relays.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, reader, writer):
        try:
            self.waiting += 1
            await self._open.wait()
            self.waiting -= 1
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        finally:
            writer.close()


async def _copy(reader, writer):
    try:
        with suppress(ConnectionError):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
                await writer.drain()
    finally:
        writer.close()


@asynccontextmanager
async def replicas(sandbox, spawn, **settings):
    """Yields a function that starts one more. Each has a `proxy`, a `gate` and a `pod_name`."""
    numbers = itertools.count(1)
    async with AsyncExitStack() as stack:

        async def add():
            proxy = await stack.enter_async_context(FaultProxy(sandbox))
            gate = await stack.enter_async_context(Gate(proxy))
            name, kubeconfig = f"replica-{next(numbers)}", sandbox.kubeconfig_for("caretaker", gate.url)
            api = await spawn(kubeconfig=kubeconfig, pod_name=name, **settings)
            api.proxy, api.gate, api.pod_name = proxy, gate, name
            return api

        yield add


async def leads(api):
    return (await api.get("/v1/status")).json()["leader"]


async def roles(*apis):
    """Waits for a leader, and returns the replicas with the leader first."""

    async def elected():
        leaders = [api for api in apis if await leads(api)]
        return len(leaders) == 1 and [*leaders, *(api for api in apis if api not in leaders)]

    return await eventually(elected, message="one leader")


def work_since(proxy, moment):
    """The writes that arrived after `moment`, but for the election and access reviews."""
    return [
        (request.method, request.path)
        for request in proxy.requests
        if request.at > moment
        and request.method != "GET"
        and "/leases" not in request.path
        and not request.path.endswith("reviews")
    ]
