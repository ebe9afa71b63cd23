"""Programs to compare with, each run as a process: `python -m tests.benchmarks.peers NAME ARGUMENT`."""

import asyncio
import gc
import json
import os
import sys
import time

from tests.benchmarks.probes import memory_bytes


async def models(kubeconfig):
    """Holds every pod as the client library's models, and prints what that cost."""
    from kubernetes_asyncio import client, config

    await config.load_kube_config(kubeconfig, persist_config=False)
    async with client.ApiClient() as connection:
        core, pods, token = client.CoreV1Api(connection), [], {}
        before, started = memory_bytes(os.getpid()), time.perf_counter()
        while token is not None:
            page = await core.list_pod_for_all_namespaces(limit=500, **token)
            pods += page.items
            token = {"_continue": page.metadata._continue} if page.metadata._continue else None
        seconds = time.perf_counter() - started
    gc.collect()
    print(json.dumps({"bytes": (memory_bytes(os.getpid()) - before) / len(pods), "seconds": seconds}))


def empty_route(port):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})  # as the service

    @app.get("/")
    async def nothing():
        return {}

    uvicorn.run(app, host="127.0.0.1", port=int(port), loop="uvloop", http="httptools", log_level="error")


if __name__ == "__main__":
    _, name, argument = sys.argv
    asyncio.run(models(argument)) if name == "models" else empty_route(argument)
