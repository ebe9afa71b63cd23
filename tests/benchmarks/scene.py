"""A service process with default settings, beside a share of the sandbox."""

import asyncio
import contextlib
import io
import tempfile
import time
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.service import Services
from tests.support.waiting import eventually

NEW_CRD_DELAY = 6  # the API server holds back creates for a CRD's first five seconds
# So many times the usual tries for work of about two seconds, whose tries differ by more than its target allows.
BRIEF_WORK = 3


@contextlib.asynccontextmanager
async def services(cluster):
    with tempfile.TemporaryDirectory() as folder:
        started = Services(cluster, Path(folder))
        try:
            yield started
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # the harness prints each service's log
                await started.__aexit__()


@contextlib.asynccontextmanager
async def caretaker(sandbox, **settings):
    async with Cluster(sandbox) as home, services(home) as started:
        api = await started.spawn(**settings)

        async def leading():
            return (await api.get("/v1/status")).json()["leader"]

        await eventually(leading)
        await asyncio.sleep(NEW_CRD_DELAY)
        yield api


async def timed(work):
    await asyncio.sleep(1.5)  # lets the controllers finish with the scene, so that each side starts level
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def operate(api, plural, body):
    accepted = await api.post(f"/v1/{plural}", json=body)
    assert accepted.status_code == 202, accepted.text
    operation = (await api.get(accepted.headers["location"], params={"wait": "80s"})).json()
    assert operation["state"] == "succeeded", operation
    return operation
