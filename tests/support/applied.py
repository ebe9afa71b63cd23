"""Applying maintenances with the real kubectl."""

import asyncio
import json
from datetime import UTC, datetime
from typing import NamedTuple

from app.maintenance import policy
from app.sandbox import manifests
from tests.support.records import API_VERSION
from tests.support.waiting import eventually

KIND = f"{API_VERSION}/Maintenance"


class Done(NamedTuple):
    status: int
    output: str


class Kubectl:
    def __init__(self, cluster, folder, kubeconfig=None):
        sandbox = cluster.sandbox
        self._command = (
            sandbox.binary("kubectl"),
            f"--kubeconfig={kubeconfig or sandbox.kubeconfig_for('kubectl')}",
        )
        self._environment = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}  # `kubectl diff` runs diff

    async def run(self, *arguments, manifest=None):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self._command,
            *arguments,
            *(["--filename=-"] if manifest else []),
            env=self._environment,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate(json.dumps(manifest).encode() if manifest else b"")
        return Done(process.returncode, output.decode())

    async def ok(self, *arguments, manifest=None):
        done = await self.run(*arguments, manifest=manifest)
        assert done.status == 0, done.output
        return done.output

    async def refused(self, *arguments, manifest=None):
        done = await self.run(*arguments, manifest=manifest)
        assert done.status != 0, done.output
        return done.output


def maintenance(name, **spec):
    return manifests.manifest(API_VERSION, "Maintenance", name, spec=spec)


async def status_where(cluster, name, condition):
    async def check():
        record = await cluster.get(KIND, name)
        assert "status" in record and condition(record["status"]), record
        return record["status"]

    return await eventually(check)


async def judged(cluster, name):
    """Its status, once a service has accepted or refused it."""
    return await status_where(cluster, name, lambda status: status.get("installation"))


def conditions(status):
    return {each["type"]: each["status"] == "True" for each in status["conditions"]}


async def until_in_force(*installed):
    newest = max(datetime.fromisoformat(each["metadata"]["creationTimestamp"]) for each in installed)
    await eventually(lambda: datetime.now(UTC) > newest + policy.TAKES_EFFECT)
