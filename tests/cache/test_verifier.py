"""A cache can be wrong while its watch looks healthy."""

import pytest

from app.cache import live
from app.cache.kinds import Kind
from app.cache.records.base import WireObject
from app.kube.resources import CONFIG_MAPS, SECRETS
from app.sandbox import manifests
from tests.support.kube import kube_client, running_cache, shows


@pytest.fixture
def maps(cluster):
    return Kind(CONFIG_MAPS, WireObject, namespace=cluster.namespace, page_size=3)


async def test_a_check_of_a_busy_kind_and_a_failed_check_leave_it_fresh(
    cluster, proxy, maps, clock, eventually
):
    made = await cluster.create_all(manifests.config_map(f"map-{number}") for number in range(5))

    async def change_between_pages(_):
        await cluster.delete(made[4])
        await cluster.patch(made[3], {"metadata": {"labels": {"changed": "yes"}}})
        await cluster.create(manifests.config_map("map-5"))

    async with running_cache(proxy.kubeconfig, clock=clock) as cache:
        store, changes_of_freshness = cache.watch(maps), []
        await shows(store, *(f"map-{number}" for number in range(5)))
        with store.subscribed(lambda *_: None, lambda: changes_of_freshness.append(store.staleness)):
            second_page = proxy.before(change_between_pages, where=lambda r: "continue" in r.query, times=1)
            clock.skip(1800)
            await second_page.reached()
            refusal = proxy.answer(500, watch=False)
            await eventually(lambda: clock.skip(1800) or refusal.hits >= 2)
            await shows(store, "map-0", "map-1", "map-2", "map-3", "map-5")
            assert (store.lists, changes_of_freshness) == (1, [])


async def test_what_the_watch_lost_is_found_in_time_and_the_other_kinds_are_checked_too(
    cluster, proxy, maps, clock
):
    secrets = Kind(SECRETS, WireObject, namespace=cluster.namespace)
    gone, _ = await cluster.create_all(map(manifests.config_map, ["gone", "stays"]))
    async with running_cache(proxy.kubeconfig, silence=90, clock=clock) as cache:
        store = cache.watch(maps)
        await shows(store, "gone", "stays")
        clock.skip(900)
        other = cache.watch(secrets)
        await shows(other)
        proxy.silence_watches()
        await cluster.delete(gone)
        await cluster.create(manifests.manifest("v1", "Secret", "new"))
        clock.skip(900)
        await shows(store, "stays")
        await shows(other, "new")


async def test_a_live_read_that_contradicts_the_cache_has_it_checked_at_once(cluster, proxy, maps):
    async with kube_client(proxy.kubeconfig) as client, running_cache(client, silence=90) as cache:
        store = cache.watch(maps)
        await shows(store)
        proxy.silence_watches()
        await cluster.create_all(map(manifests.config_map, ["read", "unread"]))
        assert await live.read_one(client.bulk(), maps, cluster.namespace, "read")
        await shows(store, "read", "unread")


async def test_a_change_to_an_object_that_was_never_seen_has_the_cache_checked_at_once(cluster, proxy, maps):
    async with running_cache(proxy.kubeconfig, silence=90) as cache:
        store = cache.watch(maps)
        await shows(store)
        proxy.silence_watches()
        _, changed = await cluster.create_all(map(manifests.config_map, ["missed", "changed"]))
        await proxy.inject({"type": "MODIFIED", "object": changed})
        await shows(store, "missed", "changed")


async def test_a_watch_that_is_ahead_of_etcd_is_replaced_though_every_object_agrees(
    cluster, proxy, maps, clock, eventually
):
    async with running_cache(proxy.kubeconfig, silence=90, clock=clock) as cache:
        store = cache.watch(maps)
        await shows(store)
        proxy.silence_watches()
        await proxy.inject({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "999999999"}}})
        await eventually(lambda: store.version == "999999999")
        clock.skip(1800)
        assert await store.until(lambda: store.fresh and store.lists == 2, 30)
        assert int(store.version) < 999999999
