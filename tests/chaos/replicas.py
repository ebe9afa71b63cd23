"""The two service processes, and a caller that retries as the API's manual asks."""

import asyncio
import itertools
import random

import httpx

from tests.chaos.scene import ENDINGS
from tests.support.waiting import eventually

SETTINGS = {"lease_duration": 3, "watch_silence": 2, "retention_count": 100_000}


class Replica:
    def __init__(self, name, proxy, services, release, ledger):
        """`release` has the `config` and `env` that it starts with."""
        self.name = name
        self.proxy = proxy
        self.process = None
        self.up = False
        # Where this process's own errors go. What it does to the cluster is judged in any case.
        self.findings = ledger.of_first_release if ledger.whole else ledger.violations
        self._options = {"kubeconfig": proxy.kubeconfig, "pod_name": name, **SETTINGS, **release}
        self._services = services
        self._ledger = ledger

    async def start(self):
        self.process = await self._services.spawn(**self._options)
        self.up = True

    async def upgrade(self, release):
        await eventually(lambda: self.up, timeout=90, message=f"{self.name} to be up")
        if "/v1/maintenances" in (await self.process.get("/openapi.json")).text:
            self._ledger.violations.append(f"{self.name} did not run the first release before its upgrade")
        await self.end("SIGTERM")
        self._options |= release
        self.findings = self._ledger.violations
        await self.start()
        self._ledger.work["replicas upgraded"] += 1

    async def end(self, signal):
        self.up = False
        self.process._check_alive()  # one that ended by itself is a finding, not a fault
        if signal == "SIGKILL":
            await self.process.kill()
        elif status := await self.process.terminate():
            self.findings.append(f"{self.name} exited with {status} on SIGTERM")
        for line in self.process.logs():
            if "exception" in line:
                self.findings.append(f"{self.name} logged a crash: {line}")


class Caller:
    def __init__(self, replicas, ledger, seed):
        self._replicas = replicas
        self._ledger = ledger
        self._random = random.Random(seed)
        self._keys = itertools.count()

    async def submit(self, path, body, order):
        """Sends it twice with one key, as after a lost answer, and returns the operation's id."""
        options = {"json": body, "headers": {"Idempotency-Key": f"chaos-{next(self._keys)}"}}
        operation = (await self.send("POST", path, **options))["id"]
        self._ledger.orders[operation] = order
        if (again := (await self.send("POST", path, **options))["id"]) != operation:
            self._ledger.violations.append(f"one key started both {operation} and {again}")
        return operation

    async def ending(self, operation):
        path = f"/v1/{operation.partition('-')[0]}s/{operation}"
        while (answer := await self.send("GET", path, params={"wait": "2s"}))["state"] not in ENDINGS:
            pass
        self._ledger.orders[operation].reported = answer["state"]
        return answer

    async def send(self, method, path, **options):
        while True:
            replica = self._random.choice(self._replicas)
            process, findings = replica.process, replica.findings
            try:
                response = await process.request(method, path, timeout=6, **options)
            except httpx.TransportError:
                pass
            else:
                if response.is_success:
                    return response.json()
                # A replica whose watch has just gone silent may not know yet that an operation has ended.
                behind = response.status_code == 409
                problem = f"{method} {path}: {response.status_code} {response.text}"
                expected = behind or response.status_code in (429, 502, 503, 504)
                if not expected and problem not in findings:
                    findings.append(problem)
            self._ledger.work["requests retried"] += 1
            await asyncio.sleep(0.2)
