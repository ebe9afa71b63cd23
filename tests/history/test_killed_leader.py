"""The history of a cleanup whose leader is killed, or whose requests fail."""

import itertools
import os
import random
import signal
from collections import Counter

from app.sandbox import manifests
from tests.history.test_undo import EXPIRED, KEEP, entries, ttl
from tests.support.cleanups import clean, ended, names, submit
from tests.support.history import found
from tests.support.replicas import roles
from tests.support.restores import restore
from tests.support.waiting import eventually

SEED = int(os.environ.get("CHAOS_SEED", 1))
COUNT = 600  # more than are saved at once


async def test_every_object_that_is_gone_has_one_entry_and_is_restored_and_no_other_has(
    cluster, serve, spawn, proxy, clock
):
    chance = random.Random(SEED)
    made = await cluster.create_all(
        manifests.config_map(f"old-{n:03}", {"n": str(n)}, annotations=EXPIRED) for n in range(COUNT)
    )
    body, accepted, spared = {"rule": ttl(cluster.namespace, "cm"), "dryRun": False}, None, set()

    def writes(shelf):
        return {"path": "/secrets", "where": lambda request: f"caretaker-{shelf}".encode() in request.body}

    for moment, nth in [
        ({"method": "DELETE", "path": "/configmaps/"}, chance.randrange(20, 150)),
        chance.choice([(writes("entries"), 1), (writes("saved"), 1)]),
        ({"method": "DELETE", "path": "/configmaps/"}, chance.randrange(1, 50)),
    ]:
        leader = await spawn(kubeconfig=proxy.kubeconfig, lease_duration=3, ready=False)
        counter, killed = itertools.count(1), []

        async def kill(_, leader=leader, counter=counter, nth=nth, killed=killed):
            if next(counter) == nth:
                os.kill(leader.pid, signal.SIGKILL)  # with no wait, so that this request is still passed on
                killed.append(True)

        rule = proxy.before(kill, **moment)
        if not accepted:
            await leader.wait_ready()
            accepted = await submit(leader, "/v1/cleanups", json=body)
        await eventually(lambda killed=killed: killed, timeout=60)
        rule.remove()
        # These may have been saved, and must now stay. They are too far ahead for a delete to be on its way.
        for each in chance.sample(made[450:500], 3) if not spared else ():
            spared.add((await cluster.patch(each, KEEP))["metadata"]["name"])

    api = await serve(lease_duration=3, clock=clock)
    cleanup = await ended(api, accepted)
    assert cleanup["state"] == "succeeded"

    history = api.service.services.history
    everything = {each["metadata"]["name"]: each["data"] for each in made}
    gone = everything.keys() - spared
    assert await names(cluster, "ConfigMap") - {"kube-root-ca.crt"} == spared

    assert (await restore(api, operation=cleanup["id"]))["counts"] == {"restored": len(gone)}
    assert {each["metadata"]["name"]: each["data"] for each in await cluster.list("ConfigMap")} == everything
    clock.skip(300)  # by now no delete is in doubt
    assert Counter(entry.name for entry in await found(history)) == Counter(gone)


async def test_when_a_cleanup_ends_any_replica_has_its_entries_though_answers_were_lost(
    cluster, serve, proxy
):
    doomed = ["answered", "unanswered"]
    await cluster.create_all(manifests.config_map(name, annotations=EXPIRED) for name in doomed)
    leader = await serve(kubeconfig=proxy.kubeconfig)
    await roles(leader)
    standby = await serve()
    lost = proxy.drop(after_forwarding=True, method="DELETE", path="/configmaps/unanswered", times=1)
    refused = proxy.answer(
        500, path="/secrets", where=lambda each: b"caretaker-entries" in each.body, times=2
    )

    cleanup = await clean(leader, ttl(cluster.namespace, "cm"))

    assert sorted(each["name"] for each in await entries(standby, operation=cleanup["id"])) == doomed
    assert (cleanup["state"], cleanup["warnings"], lost.hits, refused.hits) == ("succeeded", [], 1, 2)
