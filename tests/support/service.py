"""Runs Caretaker for a test, in the test's event loop or as a process."""

import asyncio
import itertools
import json
import os
import sys
from contextlib import AsyncExitStack

import httpx
import yaml

from app.sandbox import manifests
from app.sandbox.processes import ProcessGroup, free_ports
from tests.support.waiting import eventually


class ServiceClient(httpx.AsyncClient):
    """A client of one running service, with the admin's token."""

    def __init__(self, url, token, namespace):
        headers = {"Authorization": f"Bearer {token}"}
        # Plain HTTP on loopback: loading certificate authorities would only cost time.
        super().__init__(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)
        self.url = url
        self.namespace = namespace

    async def wait_ready(self):
        async def ready():
            self._check_alive()
            try:
                response = await self.get("/readyz")
            except httpx.TransportError:
                return False
            assert response.status_code == 200, response.text
            return True

        await eventually(ready, timeout=90, message="the service to be ready")


class InProcess(ServiceClient):
    def __init__(self, service, task, stopping, *client):
        super().__init__(str(service.url), *client)
        self.service = service
        self._task = task
        self._stopping = stopping

    async def stop(self):
        if not self._stopping.is_set():
            self._stopping.set()
            await self._task

    def _check_alive(self):
        if self._task.done():
            raise RuntimeError("The service stopped.") from self._task.exception()


class Spawned(ServiceClient):
    def __init__(self, process, log_file, *client):
        super().__init__(*client)
        self.pid = process.pid
        self._process = process
        self._log_file = log_file

    async def kill(self):
        self._process.kill()
        return await self.wait()

    async def terminate(self):
        self._process.terminate()
        return await self.wait()

    stop = terminate

    async def wait(self):
        """Returns the exit status. The loop keeps running meanwhile, since the proxy lives in it."""
        await eventually(lambda: self._process.poll() is not None, message="the service to exit")
        return self._process.returncode

    def output(self):
        return self._log_file.read_text(errors="replace")

    def logs(self):
        """The complete JSON lines of its output."""
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]

    def _check_alive(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"The service exited with {self._process.returncode}:\n{self.output()}")


class Services:
    """Every start within a test shares one service namespace, and so its stored records."""

    def __init__(self, cluster, folder):
        self.namespace = cluster.service_namespace
        self._cluster = cluster
        self._folder = folder
        self._numbers = itertools.count(1)
        self._stack = AsyncExitStack()
        cluster.adopt(manifests.namespace(self.namespace))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def serve(self, *, ready=True, connector=None, clock=None, **options):
        from app.main import running
        from app.settings import Settings

        settings = Settings(**self._settings("127.0.0.1:0", options))
        started, stopping = asyncio.get_running_loop().create_future(), asyncio.Event()

        # One task enters and leaves the context, as task groups inside it require.
        async def run():
            async with running(settings, connector, clock) as service:
                started.set_result(service)
                await stopping.wait()

        task = asyncio.create_task(run(), name="service under test")
        await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            await task
        api = InProcess(started.result(), task, stopping, self._cluster.sandbox.token(), settings.namespace)
        self._stack.push_async_callback(api.stop)
        return await self._hand_over(api, ready)

    async def spawn(self, *, ready=True, env=None, **options):
        settings = self._settings(f"127.0.0.1:{free_ports(1)[0]}", options)
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("CARETAKER_")},
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONUNBUFFERED": "1",
            "KUBECONFIG": str(settings.pop("kubeconfig")),
            **{f"CARETAKER_{name.upper()}": str(v) for name, v in settings.items() if v is not None},
            **(env or {}),
        }
        group = ProcessGroup()
        self._stack.callback(group.close)
        process = group.start("service", [sys.executable, "-m", "app", "serve"], environment)
        client = (f"http://{settings['listen']}", self._cluster.sandbox.token(), settings["namespace"])
        api = Spawned(process, group.log_file("service"), *client)
        self._stack.callback(lambda: print(api.output()))  # pytest shows it if the test failed
        return await self._hand_over(api, ready)

    async def _hand_over(self, api, ready):
        self._stack.push_async_callback(api.aclose)
        if ready:
            await api.wait_ready()
        return api

    def _settings(self, listen, options):
        settings = {"listen": listen, "namespace": self.namespace, "config": None, **options}
        settings["kubeconfig"] = options.get("kubeconfig") or self._cluster.sandbox.kubeconfig_for(
            "caretaker"
        )
        if isinstance(settings["config"], dict):
            path = self._folder / f"config-{next(self._numbers)}.yaml"
            path.write_text(yaml.safe_dump(settings["config"]))
            settings["config"] = path
        return settings
