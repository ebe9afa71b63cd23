"""The stream of a tenant's pod changes."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

from app.apps import pod_events
from app.sandbox import manifests
from tests.support.app_view import APP, VERSION, metric
from tests.support.waiting import eventually


@asynccontextmanager
async def following(api, tenant, **params):
    heard = []

    async def collect(response):
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                heard.append(json.loads(line.removeprefix("data: ")))

    async with api.stream("GET", f"/v1/tenants/{tenant}/pod-events", params=params) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        collecting = asyncio.create_task(collect(response))
        try:
            yield heard
        finally:
            collecting.cancel()
            await asyncio.wait([collecting])


async def readers_are(api, count):
    async def check():
        return await metric(api, "pod_event_readers") == count

    await eventually(check, message=f"{count} readers")


@asynccontextmanager
async def stalled(api, tenant):
    """A connection that asks for the stream and reads nothing. Yields a function that reads it to the end."""
    loop = asyncio.get_running_loop()

    async def rest():
        received = bytearray()
        while chunk := await loop.sock_recv(connection, 1 << 20):
            received += chunk
        return received

    with socket.socket() as connection:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        await loop.sock_connect(connection, (api.base_url.host, api.base_url.port))
        headers = f"Host: localhost\r\nConnection: close\r\nAuthorization: {api.headers['authorization']}"
        request = f"GET /v1/tenants/{tenant}/pod-events HTTP/1.1\r\n{headers}\r\n\r\n"
        await loop.sock_sendall(connection, request.encode())
        yield rest


async def test_a_reader_hears_the_changes_of_its_tenant_or_app_and_no_others(cluster, api):
    tenant, options = cluster.namespace, {"node": "absent", "manual": True, "labels": {APP: "web"}}
    async with following(api, tenant) as everything, following(api, tenant, app="web") as web:
        await cluster.create(manifests.pod("foreign", namespace=await cluster.add_namespace(), **options))
        pod = await cluster.create(manifests.pod("one", **options))
        await cluster.patch(pod, {"metadata": {"annotations": {"shown": "nowhere"}}})
        await cluster.set_pod_ready(pod, True)
        for app in ("db", "web"):
            await cluster.patch(pod, {"metadata": {"labels": {APP: app}}})
        await cluster.delete(pod, grace=0)
        await eventually(lambda: all(len(h) > 4 and h[-1]["type"] == "deleted" for h in (everything, web)))

    def told(heard):
        assert {change["pod"]["name"] for change in heard} == {"one"}
        return [(c["type"], c["pod"]["app"], c["pod"]["ready"]) for c in heard[:4]]

    start = [("added", "web", False), ("modified", "web", True)]
    assert told(everything) == [*start, ("modified", "db", True), ("modified", "web", True)]
    assert told(web) == [*start, ("deleted", "web", True), ("added", "web", True)]
    await readers_are(api, 0)

    async with api.stream("GET", f"/v1/tenants/{tenant}/pod-events") as response:
        await api.stop()
        assert await response.aread() == b""  # a cut connection would raise


async def test_a_reader_that_falls_behind_is_told_to_resync_and_others_go_on(cluster, api):
    tenant = cluster.namespace
    async with following(api, tenant) as heard:
        readers = api.service.services.apps._pod_events._readers[tenant]
        (healthy,) = readers
        async with stalled(api, tenant) as rest:
            await readers_are(api, 2)
            (slow,) = set(readers) - {healthy}
            pod = await cluster.create(manifests.pod("one", node="absent", manual=True))
            await eventually(lambda: heard)
            record = api.service.services.apps.index.pods.get(tenant, "one")
            for _ in range(pod_events.MOST_QUEUED + 1):
                slow.offer(None, record)
            assert slow.dropped and not slow._queue
            assert b"event: resync" in (await rest())[-300:]
        await readers_are(api, 1)
        await cluster.patch(pod, {"metadata": {"labels": {VERSION: "2"}}})
        await eventually(lambda: heard[-1]["pod"]["version"] == "2")
