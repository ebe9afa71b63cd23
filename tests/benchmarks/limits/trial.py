"""One row's service process, and what is measured of it whatever the load."""

import asyncio
import contextlib
import http.client
import math
import ssl
import threading
import time
from collections import Counter
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app.common.tasks import for_each
from tests.benchmarks import probes
from tests.benchmarks.scene import services
from tests.support.cluster import Cluster
from tests.support.raw_http import Raw
from tests.support.waiting import eventually

MIB = 2**20
MOST_MEMORY, LONGEST_PROBE = 300, 1


class _Kept(Cluster):
    async def _remove_everything(self):
        """The sandbox is thrown away whole, which is quicker."""


class _Prober(threading.Thread):
    """Asks as a kubelet does, on a new connection each time. It is a thread, so that the load cannot delay it."""

    def __init__(self, port, tls):
        super().__init__()
        self.longest, self.failures, self.stop = 0, 0, threading.Event()
        self._port, self._tls = port, tls

    def run(self):
        listening = False
        while not self.stop.wait(0.05):
            began = time.perf_counter()
            try:
                self.failures += self._status() != 200
            except (OSError, http.client.HTTPException) as error:
                if not listening and isinstance(error, ConnectionRefusedError):
                    continue
                self.failures += 1
            listening = True
            self.longest = max(self.longest, time.perf_counter() - began)

    def _status(self):
        if self._tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self._port, timeout=30, context=self._tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        with contextlib.closing(connection):
            connection.request("GET", "/healthz")
            answer = connection.getresponse()
            answer.read()
            return answer.status


class Trial:
    def __init__(self, sandbox, row, scale):
        self.sandbox, self.row, self.token, self._scale = sandbox, row, sandbox.token(), scale

    async def __aenter__(self):
        self.stack = contextlib.AsyncExitStack()
        self.cluster = await self.stack.enter_async_context(_Kept(self.sandbox))
        self.services = await self.stack.enter_async_context(services(self.cluster))
        return self

    async def __aexit__(self, *_):
        await self.stack.aclose()

    def scaled(self, count):
        return math.ceil(count * self._scale)

    @contextlib.asynccontextmanager
    async def service(self, **settings):
        """Measures from the moment it listens, since some loads are in the cluster before it starts."""
        self.api = api = await self.services.spawn(ready=False, **settings)
        self.tls = None
        if "tls_cert_file" in settings:
            self.tls = ssl.create_default_context(cafile=settings["tls_cert_file"])
            api.base_url = api.base_url.copy_with(scheme="https")
        prober = _Prober(api.base_url.port, self.tls)
        prober.start()
        try:
            await api.wait_ready()
            await eventually(self._is_leading)
            yield api
            leading = await eventually(self._status)
        finally:
            prober.stop.set()
            await asyncio.to_thread(prober.join)
            self.row.at_most("peak memory, MiB", probes.memory_bytes(api.pid, "VmHWM") / MIB, MOST_MEMORY)
            self.row.at_most("longest wait for /healthz, seconds", prober.longest, LONGEST_PROBE)
            self.row.at_most("probes that failed", prober.failures, 0)
        logs = api.logs()
        losses = sum(line["event"] == "lost the lease" for line in logs)
        self.row.at_most("times the Lease was lost", max(losses, not leading["leader"]), 0)
        errors = [line for line in logs if line["level"] == "error"]
        self.row.at_most("errors in the log", len(errors), 0)
        if errors:
            print(f"    the first error: {errors[0]}")

    async def _status(self):
        try:
            answer = await self.api.get("/v1/status")
        except httpx.TransportError:  # a full service closes idle connections first, and ours was one
            return None
        return answer.is_success and answer.json()

    async def _is_leading(self):
        return (status := await self._status()) and status["leader"]

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.api.get("/metrics")).raise_for_status().text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def open_files(self):
        return sum(1 for _ in Path(f"/proc/{self.api.pid}/fd").iterdir())

    def connection(self, data=b"", *, handshake=True):
        return Raw(self.api.base_url.port, data, self.tls if handshake else None)

    async def leave_open(self, requests, **options):
        """Sends each on a connection of its own, which reads nothing, and returns those that were made."""
        opened = []

        async def send(data):
            with contextlib.suppress(OSError):
                opened.append(await self.stack.enter_async_context(self.connection(data, **options)))

        await for_each(requests, send, at_once=50)
        return opened

    async def ask_all(self, requests, at_once):
        """Counts the answers by status. 0 stands for a connection that was cut."""
        statuses = Counter()

        async def ask(data):
            try:
                async with self.connection(data) as connection:
                    statuses[(await connection.answer())[0]] += 1
            except (OSError, asyncio.IncompleteReadError):
                statuses[0] += 1

        await for_each(requests, ask, at_once=at_once)
        return statuses

    def expect(self, what, statuses, *allowed):
        for status, count in sorted(statuses.items()):
            self.row.add(f"{what}: answers with {status}", count)
        others = sum(count for status, count in statuses.items() if status not in allowed)
        self.row.at_most(f"{what}: not {' or '.join(map(str, allowed))}", others, 0)
