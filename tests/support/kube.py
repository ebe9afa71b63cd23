"""The service's client and cache on their own, with no service around them."""

from contextlib import asynccontextmanager, nullcontext

from app.cache.cache import Cache
from app.common.clock import Clock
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
async def running_cache(source, silence=30, clock=None):
    """`source` is a kubeconfig or a client."""
    connected = nullcontext(source) if isinstance(source, KubeClient) else kube_client(source)
    async with connected as client, Tasks() as tasks:
        cache = Cache(client, tasks, silence, Metrics(), 1800, clock or Clock())
        cache.start()
        yield cache


async def shows(store, *names):
    """Waits until the store is fresh and has just these objects."""

    def cached():
        return sorted(record.name for record in store)

    assert await store.until(lambda: store.fresh and cached() == sorted(names), 60), (
        store.staleness,
        cached(),
    )
