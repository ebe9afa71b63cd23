"""From what happens in a real control plane to what a loopback server receives."""

from app.sandbox import manifests
from tests.support import drains, records
from tests.support.cleanups import clean, preview, reaper_where
from tests.support.receivers import TOKEN
from tests.support.replicas import leads
from tests.support.rolls import Pool, Roll
from tests.support.waiting import eventually

CONSOLE = "https://caretaker.example.com"
EXPIRED = {"caretaker.internal/expires": "2001-01-01"}


async def what_is_off(api):
    return str((await api.get("/v1/status")).json()["disabledFeatures"])


def outboxes_hold(cluster, **waiting):
    async def check():
        stored = await records.all_stored(cluster, "Outbox")
        assert {name: record["status"]["waiting"] for name, record in stored.items()} == waiting
        return True

    return eventually(check)


async def test_a_stuck_drain_is_told_once_when_it_sticks_and_once_when_it_clears_across_a_kill(
    cluster, spawn, serve, clock, receivers
):
    node = await cluster.add_node()
    shop = await cluster.run(manifests.deployment("shop"))
    await cluster.add_node()
    budget = await cluster.run(manifests.pdb("shop", max_unavailable=0))
    notify = [
        receivers.webhook("hook", "drainBlocked"),
        receivers.chat("drainBlocked"),
        receivers.webhook("down", "drainBlocked"),
        receivers.webhook("patient", "drainBlocked", after="1h"),
    ]
    receivers.status["down"] = 503
    options = {"config": {"notify": notify}, "public_url": CONSOLE, "lease_duration": 4}
    first = await spawn(**options, log_level="debug")
    await drains.until_cached(first, node, 1)
    drain = await drains.start(first, node, reason="<!channel> @here")

    blocked = (await receivers.got("hook", "drainBlocked"))["data"]
    (item,) = blocked["items"]
    assert (item["kind"], item["name"], item["node"]) == ("Deployment", "shop", node)
    assert "Relax the budget" in item["message"] and item["reason"] == "<!channel> @here"
    assert blocked["link"] == f"{CONSOLE}/ui/#/drains/{drain['id']}"
    (chat,) = await eventually(lambda: receivers.received["chat"])
    text = chat["text"]
    assert all(
        part in text for part in (node, f"{cluster.namespace}/shop", "Relax the budget", blocked["link"])
    )
    assert "<!channel>" not in text and "@here" not in text
    for place, name in (("default", node), (cluster.namespace, "shop")):
        about = f"involvedObject.name={name},reason=DrainBlocked"
        (event,) = await eventually(lambda: cluster.list("Event", place, fields=about))  # noqa: B023
        assert event["type"] == "Warning" and "Relax the budget" in event["message"]
    assert event["involvedObject"]["uid"] == shop["metadata"]["uid"]

    await outboxes_hold(cluster, hook=0, chat=0, down=1, patient=0)
    await eventually(lambda: receivers.attempts["down"])
    assert 'caretaker_notifications_waiting{receiver="down"} 1.0' in (await first.get("/metrics")).text
    await first.kill()
    assert TOKEN not in first.output() and f":{receivers.port}" not in first.output()

    receivers.status["down"] = 200
    second = await serve(**options | {"lease_duration": 15}, clock=clock)
    await eventually(lambda: leads(second))
    assert await receivers.got("down", "drainBlocked") == receivers.attempts["down"][0]  # its id too

    await cluster.delete(budget)
    for name in ("hook", "down"):
        await receivers.got(name, "drainBlocked.cleared")
    await outboxes_hold(cluster, hook=0, chat=0, down=0, patient=0)
    assert receivers.types("hook") == receivers.types("down") == ["drainBlocked", "drainBlocked.cleared"]
    assert len(receivers.received["chat"]) == 2 and "no longer" in receivers.received["chat"][1]["text"]
    assert not receivers.attempts["patient"]


async def test_deletions_come_as_digests_and_a_team_hears_only_of_its_own(cluster, serve, clock, receivers):
    shop = await cluster.add_namespace(labels={"team": "shop"})
    doomed = await cluster.add_namespace(labels={"team": "shop"}, annotations=EXPIRED)
    await cluster.create(manifests.config_map("theirs", namespace=shop, annotations=EXPIRED))
    await cluster.create_all(manifests.config_map(f"map-{n}", annotations=EXPIRED) for n in range(60))
    rule = {"type": "ttl", "namespaces": [cluster.namespace, shop], "kinds": ["cm"]}
    events = ("deletionDue", "deleted", "reaperHalted", "cleanupSucceeded")
    config = {
        "reapers": [{"name": "maps", "armed": True, "rule": rule | {"warnBefore": "1h", "maxDeletions": 61}}],
        "notify": [
            receivers.webhook("all", *events),
            receivers.webhook("team", *events[:3], namespaceSelector="team=shop"),
        ],
    }
    api = await serve(config=config, clock=clock, public_url=CONSOLE)

    async def soon(name, type):
        def has_come():
            if type not in receivers.types(name):
                clock.skip(2)
            return type in receivers.types(name)

        await eventually(has_come)
        return (await receivers.got(name, type))["data"]

    await reaper_where(
        api, lambda v: sum("Notice has" in c["message"] for c in v["candidates"]) == 61, "maps"
    )
    due = await soon("all", "deletionDue")
    assert due["count"] == 61 and due["items"][0]["dueAt"] and due["link"].endswith("/ui/#/reapers/maps")
    assert [item["name"] for item in (await soon("team", "deletionDue"))["items"]] == ["theirs"]

    one_too_many = await cluster.create(manifests.config_map("extra", annotations=EXPIRED))
    assert "maxDeletions" in (await soon("all", "reaperHalted"))["text"]
    await cluster.delete(one_too_many)
    await soon("all", "reaperHalted.cleared")

    clock.skip(3600)
    await reaper_where(api, lambda view: view["totals"]["deleted"] == 61, "maps")
    deleted = await soon("all", "deleted")
    assert (deleted["count"], len(deleted["items"])) == (61, 50) and "And 51 more." in deleted["text"]
    assert deleted["link"].endswith("/ui/#/history?reaper=maps")
    await soon("team", "deleted")

    await preview(api, rule)
    cleanup = await clean(api, {"type": "ttl", "namespaces": [doomed], "kinds": ["ns"]})
    assert (await soon("all", "cleanupSucceeded"))["operation"] == cleanup["id"]
    await cluster.wait_gone(manifests.namespace(doomed))
    clock.skip(10)
    await eventually(lambda: len(receivers.received["team"]) == 3)
    assert receivers.received["team"][-1]["data"]["items"][0]["name"] == doomed
    assert receivers.types("team") == ["deletionDue", "deleted", "deleted"]


async def test_what_a_leader_could_not_store_is_told_from_the_records(cluster, serve, proxy, receivers):
    pool = Pool(cluster)
    await pool.add()
    (node,) = pool.nodes
    taint = f"{cluster.id}/bad"
    events = ("triggerFired", "nodeReady", "drainSucceeded", "maintenanceFailed")
    config = {
        "triggers": [
            {"name": "bad", "armed": True, "when": {"taint": taint}, "maintenance": {"action": "manual"}}
        ],
        "notify": [receivers.webhook("hook", *events), receivers.webhook("leaving", "deleted")],
    }
    api = await serve(config=config, kubeconfig=proxy.kubeconfig)
    await outboxes_hold(cluster, hook=0, leaving=0)
    assert "outboxes" not in await what_is_off(api)

    # Without the right to store them, messages still go out.
    proxy.answer(403, method="PUT", path="/outboxes/")
    receivers.status["hook"] = 503
    await cluster.patch(manifests.node(node), {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}})
    started = await eventually(lambda: receivers.attempts["hook"])
    roll = Roll(api, started[0]["data"]["operation"])
    await roll.reaches("acting")
    assert "outboxes" in await what_is_off(api)
    await api.stop()

    receivers.status["hook"] = 200
    api = await serve(config=config | {"notify": config["notify"][:1]})
    assert "The trigger bad started" in (await receivers.got("hook", "triggerFired"))["data"]["title"]
    assert node in (await receivers.got("hook", "drainSucceeded"))["data"]["text"]
    ready = (await receivers.got("hook", "nodeReady"))["data"]
    assert f"caretaker release {ready['operation']} {node}" in ready["text"]

    await Roll(api, ready["operation"]).release(node, failed=True)
    await receivers.got("hook", "maintenanceFailed")
    await receivers.got("hook", "nodeReady.cleared")
    await outboxes_hold(cluster, hook=0)
    assert sorted(receivers.types("hook")) == sorted([*events, "nodeReady.cleared"])

    assert (await api.post("/v1/notifications/test")).json() == {"items": [{"name": "hook", "error": None}]}
    assert receivers.types("hook")[-1] == "test"
