"""Probe targets: made-up names and addresses, mapped onto the test's own loopback servers."""

import asyncio
import socket
from collections import Counter
from contextlib import closing, suppress

from app.apps.external.prober import Connector


class Targets:
    def __init__(self):
        self.names = {}
        self.answer = b"HTTP/1.1 200 OK\r\n\r\n"  # None says nothing
        self.attempts = Counter()
        self.requests = []
        self.connector = Connector(resolve=self._resolve, connect=self._connect)
        self._servers = {}

    async def __aenter__(self):
        # Bound but not listening, so it refuses connections and no other program can take its port.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        return self

    async def __aexit__(self, *_):
        for endpoint in list(self._servers):
            self.stop(*endpoint)
        self._closed.close()

    async def listen(self, address, port):
        self._servers[address, port] = await asyncio.start_server(self._serve, "127.0.0.1", 0)

    def stop(self, address, port):
        self._servers.pop((address, port)).close()

    async def _resolve(self, name):
        if name not in self.names:
            raise socket.gaierror(f"no such name: {name}")
        return self.names[name]

    async def _connect(self, address, port):
        self.attempts[address, port] += 1
        server = self._servers.get((address, port))
        return await asyncio.open_connection(*(server.sockets[0] if server else self._closed).getsockname())

    async def _serve(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            self.requests.append(await reader.readuntil(b"\r\n\r\n"))
            if self.answer is None:
                await reader.read()
            else:
                writer.write(self.answer)
