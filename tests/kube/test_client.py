import asyncio
import time

import pytest

from app.kube.errors import Conflict, Expired, ObjectMissing, Rejected, Unreachable, WriteRefused
from app.kube.resources import PODS, Resource
from app.sandbox import manifests
from tests.support.kube import kube_client

MAPS = Resource("", "v1", "configmaps", "ConfigMap")


@pytest.fixture
async def client(proxy):
    async with kube_client(proxy.kubeconfig) as client:
        yield client


async def failure(request):
    with pytest.raises(Rejected) as caught:
        await request
    return caught.value


def evict(client, pod, uid=None):
    meta = pod["metadata"]
    options = {"preconditions": {"uid": uid or meta["uid"]}}
    body = manifests.manifest("policy/v1", "Eviction", meta["name"], deleteOptions=options)
    return client.create(f"{PODS.path(meta['namespace'], meta['name'])}/eviction", body)


async def test_only_a_404_that_names_the_object_means_gone(client, cluster, proxy):
    path = MAPS.path(cluster.namespace, "absent")
    assert type(await failure(client.get(path))) is ObjectMissing
    undefined = Resource("nowhere.example.com", "v1", "widgets", "Widget").path(cluster.namespace, "absent")
    proxy.answer(404, "<html>no such upstream</html>", content_type="text/html", path="absent", times=1)
    for target in (path, undefined, f"/api/v1/namespaces/{cluster.namespace}/widgets/absent"):
        error = await failure(client.get(target))
        assert (type(error), error.status) == (Rejected, 404)


async def test_a_delete_honours_its_preconditions_and_a_dry_run(client, cluster):
    first = await cluster.create(manifests.config_map("kept"))
    await cluster.patch(first, {"data": {"changed": "yes"}})
    path, meta = MAPS.path(cluster.namespace, "kept"), first["metadata"]
    assert type(await failure(client.delete(path, "another-uid"))) is Conflict
    assert type(await failure(client.delete(path, meta["uid"], meta["resourceVersion"]))) is Conflict
    await client.delete(path, meta["uid"], dryRun=["All"])
    assert await cluster.exists(first)
    await client.delete(path, meta["uid"])
    assert not await cluster.exists(first)


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a%2Fb"])
def test_no_name_can_address_a_collection_or_another_path(name):
    for namespace, own in ((name, "x"), ("x", name)):
        with pytest.raises(ValueError, match="cannot name"):
            MAPS.path(namespace, own)


async def test_refused_evictions_carry_their_cause(client, cluster):
    pod = await cluster.run(manifests.pod("web", node=await cluster.add_node(), labels={"app": "web"}))
    await cluster.run(manifests.pdb("web", min_available=1))
    for uid in (None, "of-a-replaced-pod"):  # the budget is checked before the UID
        error = await failure(evict(client, pod, uid))
        assert (error.status, error.causes, error.retry_after) == (429, {"DisruptionBudget"}, None)
    await cluster.run(manifests.pdb("second", {"app": "web"}, min_available=0))
    error = await failure(evict(client, pod))
    assert (error.status, error.causes) == (500, set())
    assert await cluster.exists(pod)


async def test_a_terminating_namespace_is_told_from_a_missing_right(client, cluster, sandbox, eventually):
    namespace = await cluster.add_namespace(finalizers=[])
    pod = await cluster.create(manifests.pod("held", namespace=namespace, finalizers=["example.com/hold"]))
    await cluster.delete(manifests.namespace(namespace))

    async def refusal():
        try:
            await evict(client, pod)
        except Rejected as error:
            return error

    error = await eventually(refusal)
    assert (error.status, error.causes) == (403, {"NamespaceTerminating"})
    async with kube_client(sandbox.kubeconfig_for("nobody")) as nobody:
        error = await failure(nobody.get(MAPS.collection(namespace)))
    assert (error.status, error.causes, error.passing) == (403, set(), False)


async def test_answers_from_something_in_between_are_typed(client, proxy):
    proxy.answer(429, "Too many requests", headers={"Retry-After": "3"}, times=1)
    error = await failure(client.get("/version"))
    assert (error.retry_after, error.causes, error.passing) == (3, set(), True)
    proxy.answer(410, times=1)
    assert type(await failure(client.get("/version"))) is Expired
    proxy.answer(200, "<html>Sign in</html>", content_type="text/html", times=1)
    with pytest.raises(Unreachable, match="text/html"):
        await client.get("/version")
    proxy.drop()
    with pytest.raises(Unreachable, match=r"connection[^<]*$"):
        await client.get("/version")


async def test_a_write_whose_answer_is_lost_is_not_repeated_in_secret(client, cluster, proxy):
    made = await cluster.create(manifests.config_map("once"))
    path = MAPS.path(cluster.namespace, "once")
    for method, write in (
        ("PUT", lambda: client.replace(path, made | {"data": {"a": "b"}})),
        ("DELETE", lambda: client.delete(path, made["metadata"]["uid"])),
    ):
        await client.get(path)  # only a request on a connection that was used before would be repeated
        proxy.drop(after_forwarding=True, method=method, times=1)
        with pytest.raises(Unreachable):
            await write()
        assert len(proxy.seen(method=method)) == 1


async def test_a_fence_stops_writes_and_not_reads(client, cluster):
    def fence():
        raise WriteRefused("no")

    path = MAPS.collection(cluster.namespace)
    with pytest.raises(WriteRefused):
        await client.fenced(fence).create(path, manifests.config_map("refused"))
    assert b"refused" not in await client.fenced(fence).get(path)


async def test_requests_in_flight_are_limited_and_bulk_work_leaves_room(proxy):
    held = proxy.hold(path="/version")
    async with kube_client(proxy.kubeconfig, max_in_flight=4) as client, asyncio.TaskGroup() as group:
        for _ in range(10):
            group.create_task(client.bulk().get("/version"))
        await held.reached(3)
        await client.get("/api")
        assert held.hits == 3
        for _ in range(10):
            group.create_task(client.get("/version"))
        await held.reached(4)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.get("/api"), 0.3)
        assert held.hits == 4
        held.release()
    assert len(proxy.seen(path="/version")) == 20


async def test_a_rate_limit_spaces_requests(proxy):
    async with kube_client(proxy.kubeconfig, rate_limit=20) as client:
        started = time.monotonic()
        await asyncio.gather(*(client.get("/version") for _ in range(11)))
    assert proxy.requests[-1].at - started >= 0.49
