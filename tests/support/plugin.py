"""Running `kubectl caretaker`, and a stand-in for the kubelet's end of a port-forward."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from app.sandbox import manifests
from tests.support.loopback import https_server

ROOT = Path(__file__).parents[2]
PROGRAMS = {"kubectl-caretaker": "plugin", "kubectl_complete-caretaker": "complete_plugin"}


async def start_kubectl(kubectl, folder, *arguments):
    """The real kubectl, which finds this checkout's plugin. Its output and errors come in one pipe."""
    for program, function in PROGRAMS.items():
        if not (script := folder / program).exists():
            script.write_text(f"#!{sys.executable}\nfrom app.__main__ import {function}\n{function}()\n")
            script.chmod(0o755)
    environment = {"PATH": f"{folder}:{os.defpath}", "HOME": str(folder), "PYTHONPATH": str(ROOT)}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("PYTHONPYCACHE")}
    streams = {
        "stdin": asyncio.subprocess.DEVNULL,
        "stdout": asyncio.subprocess.PIPE,
        "stderr": asyncio.subprocess.STDOUT,
    }
    return await asyncio.create_subprocess_exec(kubectl, *map(str, arguments), env=environment, **streams)


async def finished(process, status=0):
    try:
        output = (await process.stdout.read()).decode()
        assert await process.wait() == status, output
        return output
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


class PortForwards:
    """Speaks the kubelet's WebSocket protocol to the real API server, and leads every pod to one service."""

    def __init__(self, cluster, url):
        self.reached = []  # the pod of each connection
        self.refusing = set()  # pods in which nothing listens
        self._cluster = cluster
        self._port = urlsplit(url).port

    @asynccontextmanager
    async def on(self, *nodes):
        async with https_server(self._cluster.sandbox, self._forward) as address:
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": urlsplit(address).port}},
            }
            for node in nodes:
                await self._cluster.patch_status(manifests.node(node), status)
            yield self

    async def _forward(self, request):
        _, verb, namespace, name = request.path.split("/")
        assert (verb, request.query["port"]) == ("portForward", "8080")
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + (8080).to_bytes(2, "little"))
        if name in self.refusing:
            await socket.send_bytes(b"\1error forwarding port 8080: connection refused")
            return socket
        self.reached.append(name)
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)

        async def inward():
            async for message in socket:
                assert message.data[0] == 0
                writer.write(message.data[1:])

        async def outward():
            with suppress(ConnectionError):
                while data := await reader.read(4096):
                    await socket.send_bytes(b"\0" + data)

        gone = self._cluster.wait_gone(await self._cluster.get("Pod", name, namespace))
        tasks = [asyncio.create_task(each) for each in (inward(), outward(), gone)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            writer.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return socket
