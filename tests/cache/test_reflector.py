import asyncio
import base64
import json

import pytest

from app.cache import live
from app.cache.kinds import NODES, PODS, Kind, kind_of
from app.cache.records.base import WireObject
from app.kube.discovery import Discovery, UnknownKind
from app.kube.resources import SECRETS, Resource
from app.sandbox import manifests
from tests.support.kube import kube_client, running_cache, shows
from tests.support.proxy import status_body

MAPS = Resource("", "v1", "configmaps", "ConfigMap")


@pytest.fixture
def maps(cluster):
    return Kind(MAPS, WireObject, namespace=cluster.namespace, page_size=3)


async def test_a_list_is_paged_and_begun_again_when_its_token_expires(cluster, proxy, maps):
    names = [f"map-{number}" for number in range(8)]
    await cluster.create_all(map(manifests.config_map, names))
    proxy.answer(410, where=lambda request: "continue" in request.query, times=1)
    async with running_cache(proxy.kubeconfig) as cache:
        store = cache.watch(maps)
        await shows(store, *names)
    assert store.lists == 1
    assert ["continue" in each.query for each in proxy.seen(watch=False)] == [False, True, False, True, True]
    assert "as=PartialObjectMetadataList;" in proxy.seen(watch=False)[0].headers["Accept"]
    assert "as=PartialObjectMetadata;" in proxy.seen(watch=True)[0].headers["Accept"]


@pytest.mark.parametrize("fault", ["410", "silence", "restart"])
async def test_the_cache_recovers_and_drops_what_vanished_meanwhile(cluster, sandbox, proxy, maps, fault):
    _, gone, replaced = await cluster.create_all(map(manifests.config_map, ["kept", "gone", "replaced"]))
    async with running_cache(proxy.kubeconfig, silence=2 if fault == "silence" else 90) as cache:
        store, removed = cache.watch(maps), set()
        await shows(store, "kept", "gone", "replaced")
        store.follow(lambda old, new: new or removed.add(old.uid))
        proxy.silence_watches()
        if fault == "silence":
            proxy.silence()
        else:
            proxy.hold()
        for each in (gone, replaced):
            await cluster.delete(each)
        await cluster.create_all(map(manifests.config_map, ["replaced", "new"]))
        if fault == "410":
            await proxy.expire_watches()
        elif fault == "restart":
            await asyncio.to_thread(sandbox.stop_api_server)
            proxy.heal()
        assert await store.until(lambda: not store.fresh, 60)
        assert store.get(cluster.namespace, "gone"), "not knowing must not read as gone"
        await asyncio.to_thread(sandbox.start_api_server)
        proxy.heal()
        await shows(store, "kept", "replaced", "new")
        assert removed == {gone["metadata"]["uid"], replaced["metadata"]["uid"]}
        await cluster.create(manifests.config_map("later"))
        await shows(store, "kept", "replaced", "new", "later")


async def test_a_quiet_kind_stays_fresh_without_listing_again(cluster, proxy, maps, eventually):
    async with running_cache(proxy.kubeconfig, silence=3.5) as cache:
        store = cache.watch(maps)
        await eventually(lambda: len(proxy.seen(watch=True)) >= 3)
        await shows(store)
        assert store.lists == 1


@pytest.mark.parametrize(
    ("status", "body", "content_type", "why"),
    [
        (403, None, None, "403"),
        (500, None, None, "500"),
        (404, "404 page not found", None, "404"),
        (200, "<html>Sign in</html>", "text/html", "not JSON"),
        (200, {"metadata": {"resourceVersion": "1"}}, None, "items"),
        (200, '{"metadata": {"resourceVersion": "1"}, "items": [', "application/json", "could not be read"),
    ],
)
async def test_a_failed_list_is_never_an_empty_one_and_stops_no_other_kind(
    cluster, proxy, maps, status, body, content_type, why
):
    await cluster.create(manifests.config_map("kept"))
    async with running_cache(proxy.kubeconfig) as cache:
        store, nodes = cache.watch(maps), cache.watch(NODES)
        await shows(store, "kept")
        proxy.answer(status, body, content_type=content_type, path="configmaps")
        await proxy.expire_watches(path="configmaps")
        assert await store.until(lambda: why in (store.staleness or ""), 45), store.staleness
        assert [record.name for record in store] == ["kept"]
        node = await cluster.add_node()
        assert await nodes.until(lambda: nodes.fresh and nodes.get("", node), 45)


async def test_any_kind_is_cached_for_as_long_as_it_is_held(cluster, proxy, eventually):
    group = f"{cluster.id}.example.com"
    await cluster.run(manifests.crd(group, "Widget"))
    await cluster.create(manifests.manifest(f"{group}/v1", "Widget", "one", labels={"a": "b"}))
    async with kube_client(proxy.kubeconfig) as client, running_cache(proxy.kubeconfig) as cache:

        async def resolved():
            try:
                return await Discovery(client).resolve(f"widgets.{group}")
            except UnknownKind:
                return None

        resource = await eventually(resolved)
        with cache.watching(kind_of(resource)) as store:
            with cache.watching(kind_of(resource)) as same:
                assert same is store
            await shows(store, "one")
            assert store.get(cluster.namespace, "one").labels == {"a": "b"}
        await eventually(lambda: not proxy.watches())
        assert not cache.by_name()


async def test_a_secret_made_by_kubectl_apply_leaves_no_value_in_its_record(cluster, sandbox, tmp_path):
    value = "correct-horse"
    encoded = base64.b64encode(value.encode()).decode()
    notes = {"example.com/copy": value, "janitor/ttl": "1h"}
    secret = manifests.manifest(
        "v1", "Secret", "login", namespace=cluster.namespace, annotations=notes, data={"password": encoded}
    )
    kubectl = await asyncio.create_subprocess_exec(
        sandbox.binary("kubectl"),
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--cache-dir={tmp_path}",
        "apply",
        "--validate=false",
        "-f",
        "-",
        stdin=asyncio.subprocess.PIPE,
    )
    await kubectl.communicate(json.dumps(secret).encode())
    assert encoded in str((await cluster.refresh(secret))["metadata"]["annotations"])
    async with running_cache(sandbox.kubeconfig) as cache:
        store = cache.watch(kind_of(Resource("", "v1", "secrets", "Secret")))
        assert await store.until(lambda: store.fresh, 45)
        record = store.get(cluster.namespace, "login")
    assert record.annotations == {"janitor/ttl": "1h"}
    assert value not in repr(record) and encoded not in repr(record)


async def test_a_bookmark_with_an_empty_pod_costs_no_list(cluster, proxy, eventually):
    # The server sends one two seconds before a watch's end, if the kind has changed meanwhile.
    async with running_cache(proxy.kubeconfig, silence=7.5) as cache:
        store = cache.watch(PODS)
        await eventually(lambda: proxy.seen(watch=True))
        await cluster.create(manifests.pod("any"))
        await eventually(lambda: len(proxy.seen(watch=True)) >= 2)
        assert store.lists == 1


@pytest.mark.parametrize("fault", ["429", "503", "error event", "dropped"])
async def test_a_passing_error_on_a_watch_costs_no_list_and_loses_nothing(cluster, proxy, maps, fault):
    gone = await cluster.create(manifests.config_map("gone"))
    async with running_cache(proxy.kubeconfig) as cache:
        store = cache.watch(maps)
        await shows(store, "gone")
        proxy.silence_watches()
        await cluster.delete(gone)
        await cluster.create(manifests.config_map("new"))
        if fault == "error event":
            await proxy.inject({"type": "ERROR", "object": status_body(500)}, end=True)
        else:
            if fault != "dropped":
                proxy.answer(int(fault), "Please try again later.", watch=True, times=2)
            proxy.drop_watches()
        await shows(store, "new")
    assert len(proxy.seen(watch=False)) == 1


async def test_429s_do_not_make_a_failed_connection_count_as_an_outage(cluster, proxy, maps):
    async with running_cache(proxy.kubeconfig) as cache:
        store = cache.watch(maps)
        await shows(store)
        proxy.silence_watches()
        await cluster.create(manifests.config_map("new"))
        throttled = proxy.answer(429, "Please try again later.", watch=True, times=3)
        dropped = proxy.drop(watch=True, times=2)  # aiohttp repeats a GET once by itself
        proxy.drop_watches()
        await shows(store, "new")
    assert (throttled.hits, dropped.hits) == (3, 2)
    assert len(proxy.seen(watch=False)) == 1


async def test_a_version_that_etcd_has_not_reached_is_not_resumed(proxy, maps):
    async with running_cache(proxy.kubeconfig) as cache:
        store = cache.watch(maps)
        await shows(store)
        status = status_body(504) | {"details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}
        await proxy.inject({"type": "ERROR", "object": status}, end=True)
        assert await store.until(lambda: store.fresh and store.lists == 2, 30)


async def test_pages_are_bounded_in_bytes_though_big_objects_follow_small_ones(cluster, sandbox):
    small = [manifests.manifest("v1", "Secret", f"a-{number}") for number in range(41)]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "x" * 250_000}
    big = [manifests.manifest("v1", "Secret", f"b-{number}", annotations=applied) for number in range(40)]
    await cluster.create_all(small + big)
    async with kube_client(sandbox.kubeconfig) as client:
        pages = [page async for page, _ in live.read_pages(client, kind_of(SECRETS), cluster.namespace)]
    names = [record.name for page in pages for record in page]
    assert names == sorted(each["metadata"]["name"] for each in small + big)
    assert max(sum(r.name.startswith("b-") for r in page) for page in pages) * 250_000 <= 2 * live.PAGE_BYTES
