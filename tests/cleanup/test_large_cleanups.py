"""Cleanups that find more than they can list, and many cleanups at once."""

import asyncio
import contextlib

import pytest

from app.cleanup.executor import SURVEYS_AT_ONCE
from app.cleanup.service import LONG_READS_AT_ONCE
from app.common.problems import Busy
from app.sandbox import manifests
from tests.support.cleanups import apply, clean, ended, items, names, outcomes, preview
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/ttl": "0s"}


async def expired(cluster, letters, **metadata):
    return await cluster.create_all(
        [manifests.config_map(name, annotations=EXPIRED, **metadata) for name in letters]
    )


def ttl(cluster, **fields):
    return {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], **fields}


async def left(cluster):
    return "".join(sorted(name for name in await names(cluster, "ConfigMap") if len(name) == 1))


async def test_applying_a_cut_off_preview_warns_and_a_direct_cleanup_deletes_beyond_its_list(cluster, serve):
    api = await serve(max_cleanup_items=3)
    await expired(cluster, "abcdefghij")

    previewed = await preview(api, ttl(cluster))
    assert (previewed["counts"], previewed["remaining"]) == ({"wouldDelete": 3}, 7)
    assert "lists 3 of 10" in previewed["warnings"][0]
    applied = await apply(api, previewed)
    assert (applied["counts"], applied["remaining"]) == ({"deleted": 3}, 7)
    assert "cut off, and the 7" in applied["warnings"][0]
    assert (await clean(api, ttl(cluster, maxDeletions=6)))["state"] == "failed"
    assert await left(cluster) == "defghij"

    direct = await clean(api, ttl(cluster, maxDeletions=7))

    assert await left(cluster) == ""
    assert (direct["state"], direct["counts"], direct["warnings"]) == ("succeeded", {"deleted": 7}, [])
    assert (direct["unlisted"], direct["remaining"], direct["progress"]) == (4, 0, {"total": 7, "done": 7})
    assert await outcomes(api, direct) == dict.fromkeys("def", "deleted")


async def test_next_leader_deletes_the_unlisted_objects_that_were_chosen_and_no_others(cluster, proxy, serve):
    first = await serve(kubeconfig=proxy.kubeconfig, max_cleanup_items=2)
    *_, replaced, reprieved, _ = await expired(cluster, "bcdefgh")
    proxy.hold(method="DELETE", path="/configmaps/[e-h]$")
    accepted = await first.post("/v1/cleanups", json={"rule": ttl(cluster, maxDeletions=7), "dryRun": False})

    async def three_are_stored_as_deleted():
        return (await first.get(accepted.headers["location"])).json()["counts"] == {
            "deleted": 3,
            "pending": 4,
        }

    await eventually(three_are_stored_as_deleted)
    await first.stop()
    await cluster.delete(replaced)
    await expired(cluster, "afz")
    await cluster.patch(reprieved, {"metadata": {"annotations": None}})

    second = await serve()
    cleanup = await ended(second, accepted)

    assert await left(cluster) == "afgz"
    assert (cleanup["state"], cleanup["counts"]) == ("succeeded", {"deleted": 5, "alreadyGone": 1, "kept": 1})
    assert (cleanup["unlisted"], cleanup["remaining"], cleanup["progress"]) == (5, 0, {"total": 7, "done": 7})
    assert await outcomes(second, cleanup) == dict.fromkeys("bc", "deleted")


async def test_deletion_that_finishes_late_keeps_its_message(cluster, serve):
    api = await serve()
    (slow,) = await expired(cluster, "a", finalizers=["foregroundDeletion", "example.com/slow"])
    accepted = await api.post("/v1/cleanups", json={"rule": ttl(cluster), "dryRun": False})

    async def terminating():
        return "deletionTimestamp" in (await cluster.refresh(slow))["metadata"]

    await eventually(terminating)
    await cluster.patch(slow, {"metadata": {"finalizers": None}})

    item = (await items(api, await ended(api, accepted)))["a"]
    assert item["outcome"] == "deleted" and item["message"].startswith(
        "By caretaker.internal/ttl, it expired at"
    )


async def test_cleanups_take_turns_to_choose_and_one_that_waits_gives_up_its_turn(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig)
    await expired(cluster, "a")
    many = range(SURVEYS_AT_ONCE + 2)

    def stores_items(request):
        return b"/attachment" in request.body

    async def start(**body):
        return await asyncio.gather(*(api.post("/v1/cleanups", json=body) for _ in many))

    async def all_running(count):
        page = (await api.get("/v1/cleanups", params={"state": "running"})).json()
        return len(page["items"]) == count

    proxy.answer(403, path="/limitranges")
    await start(rule=ttl(cluster, kinds=["limitranges"]))  # these wait for evidence
    hanging = proxy.hold(method="DELETE", path="/configmaps/a$")
    storing = proxy.hold(method="PATCH", path="/cleanups/", where=stores_items)
    deleting = await start(rule=ttl(cluster), dryRun=False)
    await eventually(lambda: all_running(2 * len(many)))
    await storing.reached(SURVEYS_AT_ONCE)
    other_type = await api.post("/v1/cleanups", json={"rule": {"type": "stuckPods", "namespaces": ["none"]}})
    assert (await storing.reached(SURVEYS_AT_ONCE + 1)).path.endswith(other_type.json()["id"])
    assert storing.hits == SURVEYS_AT_ONCE + 1

    storing.remove()
    await hanging.reached(len(many))
    assert (await preview(api, ttl(cluster)))["counts"] == {"wouldDelete": 1}
    hanging.remove()
    assert {(await ended(api, each))["state"] for each in deleting} == {"succeeded"}


async def test_a_reader_of_a_long_list_that_gets_no_turn_is_told_to_try_again(api):
    cleanups = api.service.services.cleanups
    async with contextlib.AsyncExitStack() as readers:
        for _ in range(LONG_READS_AT_ONCE):
            await readers.enter_async_context(cleanups.long_read())
        with pytest.raises(Busy, match="long lists"):
            await readers.enter_async_context(cleanups.long_read())
    async with cleanups.long_read():  # the turns were given back
        pass
