import asyncio

import pytest

from app.cleanup.items import BATCH_SIZE
from app.cleanup.limits import Flow, Sightings
from app.cleanup.pipeline import Pipeline
from app.cleanup.rules.ttl import Ttl
from app.common.tasks import Moment
from app.events.event import Actor, Events
from app.sandbox import manifests
from tests.support.cleanups import clean, ended, preview, reaper_where
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}


def ttl(cluster, kind):
    return {"type": "ttl", "namespaces": [cluster.namespace], "kinds": [kind]}


async def test_reaper_works_while_others_are_halted_or_hang_in_their_deletes(cluster, proxy, serve):
    kinds = {"hanging": "configmaps", "forbidden": "services", "unknown": "nothings", "healthy": "secrets"}
    reapers = [
        {
            "name": name,
            "armed": True,
            "rule": {"type": "ttl", "namespaces": [cluster.namespace], "kinds": [kind]},
        }
        for name, kind in kinds.items()
    ]
    maps = await asyncio.gather(
        *(cluster.create(manifests.config_map(f"m{n}", annotations=EXPIRED)) for n in range(80))
    )
    hanging = proxy.hold(method="DELETE", path="/configmaps/")
    proxy.answer(403, method="GET", path="/services$")
    api = await serve(kubeconfig=proxy.kubeconfig, config={"reapers": reapers})
    await hanging.reached()
    await reaper_where(api, lambda reaper: "403" in (reaper["haltReason"] or ""), "forbidden")
    await reaper_where(api, lambda reaper: "nothings" in (reaper["haltReason"] or ""), "unknown")

    await cluster.wait_gone(
        await cluster.create(manifests.manifest("v1", "Secret", "old", annotations=EXPIRED))
    )

    # No hanging request had to time out, and be sent again, to make room.
    assert len({request.path for request in hanging.requests}) == hanging.hits < len(maps)
    hanging.release()
    await cluster.wait_gone(*maps)


@pytest.mark.parametrize(("answered", "hanging_at_once"), [(0, 21), (BATCH_SIZE, 26)])
async def test_a_cleanup_widens_once_its_deletes_prove_quick_and_still_leaves_room(
    cluster, proxy, serve, answered, hanging_at_once
):
    names = [*(f"a{n}" for n in range(answered)), *(f"b{n}" for n in range(40))]
    await cluster.create_all(manifests.config_map(name, annotations=EXPIRED) for name in names)
    await cluster.create(manifests.manifest("v1", "Secret", "old", annotations=EXPIRED))
    hanging = proxy.hold(method="DELETE", path="/configmaps/b")
    api = await serve(kubeconfig=proxy.kubeconfig)
    accepted = await api.post("/v1/cleanups", json={"rule": ttl(cluster, "cm"), "dryRun": False})
    await eventually(lambda: hanging.hits >= hanging_at_once)

    assert (await clean(api, ttl(cluster, "secrets")))["counts"] == {"deleted": 1}

    assert hanging.hits == hanging_at_once
    hanging.release()
    assert (await ended(api, accepted))["counts"] == {"deleted": len(names)}


async def test_objects_that_were_already_gone_do_not_prove_that_deletes_are_quick(cluster, proxy, serve):
    gone = (
        manifests.config_map(f"a{n}", annotations=EXPIRED, labels={"gone": ""}) for n in range(BATCH_SIZE)
    )
    await cluster.create_all(
        [*gone, *(manifests.config_map(f"b{n}", annotations=EXPIRED) for n in range(40))]
    )
    api = await serve(kubeconfig=proxy.kubeconfig)
    previewed = await preview(api, ttl(cluster, "cm"))
    await cluster.delete_all("ConfigMap", labels="gone")
    hanging = proxy.hold(method="DELETE", path="/configmaps/b")
    await api.post(f"/v1/cleanups/{previewed['id']}/apply")
    await eventually(lambda: hanging.hits >= 21)

    await preview(api, ttl(cluster, "secrets"))  # by its end, any further deletes would have arrived

    assert hanging.hits == 21


async def test_a_cleanup_that_began_with_one_slot_takes_more_once_they_are_free(cluster, proxy, serve):
    names = ["a", *(f"b{n}" for n in range(9))]
    for kind in ("ConfigMap", "Secret"):
        await cluster.create_all(manifests.manifest("v1", kind, name, annotations=EXPIRED) for name in names)
    maps, first, rest = (
        proxy.hold(method="DELETE", path=path) for path in ("/configmaps/", "/secrets/a$", "/secrets/b")
    )
    api = await serve(kubeconfig=proxy.kubeconfig, max_in_flight=8)
    early = await api.post("/v1/cleanups", json={"rule": ttl(cluster, "cm"), "dryRun": False})
    await maps.reached()
    late = await api.post("/v1/cleanups", json={"rule": ttl(cluster, "secrets"), "dryRun": False})
    await first.reached()
    maps.release()
    await ended(api, early)
    assert not rest.hits

    first.release()

    await eventually(lambda: rest.hits == 5)
    rest.release()
    assert (await ended(api, late))["counts"] == {"deleted": len(names)}


async def test_a_cleanup_with_one_slot_lets_others_run_while_it_finds_its_objects_gone(cluster, serve):
    await cluster.create_all(manifests.config_map(f"m{n}", annotations=EXPIRED) for n in range(3))
    dependencies = (await serve(max_in_flight=2)).service.services.cleanups._dependencies
    async with Pipeline(
        Ttl.model_validate(ttl(cluster, "cm")), dependencies, Sightings()
    ).opened() as pipeline:
        found = (await pipeline.survey()).items
        await cluster.delete_all("ConfigMap")
        await eventually(lambda: not len(pipeline.target.stores[0]))
        moments = []

        def done(item, result):
            assert result.outcome == "alreadyGone" and all(each.has_passed for each in moments)
            moments.append(Moment())

        await pipeline.remove(found, Actor(Events(), "someone", "ttl"), done)

    assert len(moments) == 3


@pytest.mark.parametrize(
    ("turns", "pause", "is_quick"),
    [
        ([], 0, False),
        ([(500, 1)], 0, True),
        ([(20, 0.01)], 0, False),  # too few to tell
        ([(500, 240)], 0, False),
        ([(500, 1), (500, 240)], 0, False),
        ([(500, 240), (500, 1)], 0, True),
        ([(500, 1)], 120, False),  # as between a reaper's passes
    ],
)
def test_only_many_recent_answers_show_that_deletes_are_quick(turns, pause, is_quick):
    elapsed = []
    flow = Flow(lambda: sum(elapsed))
    for sent, seconds in turns:
        with flow.measured():
            flow.sent += sent
            elapsed.append(seconds)
    elapsed.append(pause)
    assert flow.is_quick == is_quick
