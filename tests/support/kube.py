"""The service's client and cache on their own, with no service around them."""

from contextlib import asynccontextmanager

from app.cache.cache import Cache
from app.common.metrics import Metrics
from app.common.tasks import Tasks
from app.kube.client import KubeClient
from app.kube.credentials import Credentials
from app.kube.transport import Transport


@asynccontextmanager
async def kube_client(kubeconfig, **limits):
    transport = Transport(await Credentials.find(kubeconfig))
    try:
        yield KubeClient(transport, Metrics(), **limits)
    finally:
        await transport.close()


@asynccontextmanager
async def running_cache(kubeconfig, silence=30):
    async with kube_client(kubeconfig) as client, Tasks() as tasks:
        cache = Cache(client, tasks, silence, Metrics())
        cache.start()
        yield cache
