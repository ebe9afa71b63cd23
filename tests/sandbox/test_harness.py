"""The fixtures that other tests trust."""

import asyncio

import aiohttp
import pytest

from app.sandbox import manifests
from app.sandbox.client import ALL_NAMESPACES, AdminClient, ApiError
from tests.support.cluster import Cluster


@pytest.fixture
async def proxied(sandbox, cluster, proxy):
    async with AdminClient(
        proxy.url, sandbox.ca_file, sandbox.token("caretaker"), cluster.namespace
    ) as client:
        yield client


async def test_teardown_removes_what_the_test_made(sandbox, cluster):
    async with Cluster(sandbox) as other:
        node = await other.add_node()
        await other.run(manifests.deployment("web", 2, stop_seconds="never"))
        await other.create(manifests.pod("held", node=node, finalizers=["example.com/hold"]))
        done = await other.finished_pod("done", namespace=await other.add_namespace(), ago=3600)
        assert done["status"]["phase"] == "Succeeded"
        definition = await other.run(manifests.crd(f"{other.id}.example.com", "Widget"))
        await other.create(manifests.manifest(f"{other.id}.example.com/v1", "Widget", "one"))

    for kind in ("Pod", "Deployment", "ReplicaSet", "Node", "Namespace"):
        assert other.id not in str(await cluster.list(kind, ALL_NAMESPACES))
    assert not await cluster.exists(definition)


async def test_users_have_only_the_rights_they_are_granted(sandbox, cluster):
    async with sandbox.client("viewer") as viewer:
        with pytest.raises(ApiError, match="403"):
            await viewer.list("ConfigMap", cluster.namespace)
        await cluster.grant("viewer", [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}])
        assert await viewer.list("ConfigMap", cluster.namespace) == []


async def test_service_account_tokens_authenticate(cluster):
    await cluster.create(manifests.manifest("v1", "ServiceAccount", "robot"))
    review = {"spec": {"token": await cluster.service_account_token("robot")}}
    answer = await cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
    assert answer["status"]["user"]["username"] == f"system:serviceaccount:{cluster.namespace}:robot"


async def test_webhook_denies_evictions_until_told_otherwise(cluster, webhook):
    pod = await cluster.run(manifests.pod("guarded", node=await cluster.add_node()))
    path = f"{await cluster.path_of(pod)}/eviction"
    eviction = manifests.manifest("policy/v1", "Eviction", "guarded")
    webhook.deny(500)
    with pytest.raises(ApiError, match=f"500 .*{webhook.name}"):
        await cluster.request("POST", path, eviction)
    webhook.allow()
    await cluster.request("POST", path, eviction)
    await cluster.wait_gone(pod)
    assert webhook.reviews == [("guarded", False), ("guarded", True)]


async def test_proxy_answers_as_often_as_told(proxy, proxied):
    proxy.answer(503, "<html>", content_type="text/html", path="/configmaps$", times=1)
    with pytest.raises(ApiError, match="503 <html>"):
        await proxied.list("ConfigMap")
    assert await proxied.list("ConfigMap") == []
    assert [request.status for request in proxy.seen(path="/configmaps$")] == [503, 200]


@pytest.mark.parametrize("after_forwarding", [False, True])
async def test_proxy_drops_before_or_after_the_write(cluster, proxy, proxied, after_forwarding):
    proxy.drop(method="POST", after_forwarding=after_forwarding)
    with pytest.raises(aiohttp.ClientError):
        await proxied.create(manifests.config_map("one"))
    assert await cluster.exists(manifests.config_map("one")) == after_forwarding


async def test_proxy_holds_a_request_until_released(cluster, proxy, proxied):
    rule = proxy.hold(method="POST")
    creating = asyncio.create_task(proxied.create(manifests.config_map("one")))
    assert (await rule.reached()).json()["kind"] == "ConfigMap"
    assert await cluster.list("ConfigMap") == []
    rule.release()
    assert await cluster.exists(await creating)


async def test_proxy_runs_a_hook_before_forwarding(cluster, proxy, proxied):
    proxy.before(lambda _: cluster.create(manifests.config_map("late")), path="/configmaps$", times=1)
    assert len(await proxied.list("ConfigMap")) == 1


async def test_proxy_streams_silences_and_expires_a_watch(cluster, proxy, proxied):
    async with proxied.watch("ConfigMap") as events:
        await cluster.create(manifests.config_map("heard"))
        assert (await anext(events))[1]["metadata"]["name"] == "heard"
        proxy.silence(watch=True)
        async with cluster.watch("ConfigMap") as direct:
            await cluster.create(manifests.config_map("missed"))
            assert [(await anext(direct))[1]["metadata"]["name"] for _ in range(2)] == ["heard", "missed"]
        assert await proxy.expire_watches(path="/configmaps$") == 1
        with pytest.raises(ApiError, match="410"):
            await anext(events)


async def test_proxy_breaks_open_watches(proxy, proxied):
    async with proxied.watch("ConfigMap") as events:
        assert proxy.drop_watches() == 1
        with pytest.raises(aiohttp.ClientError):
            await anext(events)
