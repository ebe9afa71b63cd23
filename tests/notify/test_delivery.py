"""From what happens in a real control plane to what a loopback server receives."""

from app.sandbox import manifests
from tests.support import drains, records, restores
from tests.support.cleanups import clean, names, preview, reaper_config, reaper_where
from tests.support.policies import account, may, policy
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
    cluster, spawn, serve, proxy, clock, receivers
):
    node = await cluster.add_node()
    shop = await cluster.run(manifests.deployment("shop"))
    brief = {"terminationGracePeriodSeconds": 1}
    slow = await cluster.run(manifests.pod("slow", node=node, stop_seconds="never", spec=brief))
    await cluster.add_node()
    budget = await cluster.run(manifests.pdb("shop", max_unavailable=0))
    notify = [
        receivers.webhook("hook", "drainBlocked"),
        receivers.chat("drainBlocked"),
        receivers.webhook("down", "drainBlocked"),
        receivers.webhook("patient", "drainBlocked", after="1h"),
        receivers.webhook("digest", "deleted"),
    ]
    # The leader is also killed between a delete and its answer.
    maps = [await cluster.create(manifests.config_map(f"map-{n}", annotations=EXPIRED)) for n in range(3)]
    config = reaper_config(restores.ttl(cluster.namespace, "cm", maxDeletionsPerHour=2)) | {"notify": notify}
    deletes = proxy.hold(method="DELETE", path="/configmaps/")
    receivers.status["down"] = 503
    options = {"config": config, "public_url": CONSOLE, "lease_duration": 4}
    first = await spawn(**options, log_level="debug", kubeconfig=proxy.kubeconfig)
    await drains.until_cached(first, node, 2)
    drain = await drains.start(first, node, reason="<!channel> @here", force=True)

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

    await outboxes_hold(cluster, hook=0, chat=0, down=1, patient=0, digest=0)
    await eventually(lambda: receivers.attempts["down"])
    assert 'caretaker_notifications_waiting{receiver="down"} 1.0' in (await first.get("/metrics")).text
    await deletes.reached()
    await first.kill()
    await cluster.delete(maps[0])
    assert TOKEN not in first.output() and f":{receivers.port}" not in first.output()

    receivers.status["down"] = 200
    second = await serve(**options | {"lease_duration": 15}, clock=clock)
    await eventually(lambda: leads(second))
    assert await receivers.got("down", "drainBlocked") == receivers.attempts["down"][0]  # its id too

    deleted = await receivers.got("digest", "deleted", clock)
    assert [item["name"] for item in deleted["data"]["items"]] == ["map-0"]
    await reaper_where(second, lambda view: "maxDeletionsPerHour" in (view["haltReason"] or ""))
    assert await names(cluster, "ConfigMap") >= {"map-1", "map-2"}

    await cluster.delete(budget)  # the slow pod keeps the drain going
    for name in ("hook", "down"):
        assert (
            "no longer holds up" in (await receivers.got(name, "drainBlocked.cleared", clock))["data"]["text"]
        )
    await outboxes_hold(cluster, hook=0, chat=0, down=0, patient=0, digest=0)
    assert receivers.types("hook") == receivers.types("down") == ["drainBlocked", "drainBlocked.cleared"]
    assert len(receivers.received["chat"]) == 2 and "no longer" in receivers.received["chat"][1]["text"]

    # A wait that was expected to end is a block after ten minutes.
    clock.skip(60)
    await drains.blocker(second, drain, "Terminating")
    clock.skip(600)
    assert "/slow" in (await receivers.got("hook", "drainBlocked", clock, 2))["data"]["text"]
    await drains.let_stop(cluster, slow)
    await receivers.got("hook", "drainBlocked.cleared", clock, 2)
    assert not receivers.attempts["patient"]


async def test_deletions_come_as_digests_and_a_team_hears_only_of_its_own(cluster, serve, clock, receivers):
    shop = await cluster.add_namespace(labels={"team": "shop"})
    doomed = await cluster.add_namespace(labels={"team": "shop"}, annotations=EXPIRED)
    await cluster.create(manifests.config_map("theirs", namespace=shop, annotations=EXPIRED))
    await cluster.create_all(manifests.config_map(f"map-{n}", annotations=EXPIRED) for n in range(60))
    rule = {"type": "ttl", "namespaces": [cluster.namespace, shop], "kinds": ["cm"]}
    events = ("deletionDue", "deleted", "reaperHalted", "cleanupSucceeded", "restoreSucceeded")
    config = {
        "reapers": [{"name": "maps", "armed": True, "rule": rule | {"warnBefore": "1h"}}],
        "notify": [
            receivers.webhook("all", *events),
            receivers.webhook("team", *events[:3], namespaceSelector="team=shop"),
        ],
    }
    api = await serve(config=config, clock=clock, public_url=CONSOLE)

    async def soon(name, type):
        return (await receivers.got(name, type, clock))["data"]

    await reaper_where(
        api, lambda v: sum("Notice has" in c["message"] for c in v["candidates"]) == 61, "maps"
    )
    due = await soon("all", "deletionDue")
    assert due["count"] == 61 and due["items"][0]["dueAt"] and due["link"].endswith("/ui/#/reapers/maps")
    assert [item["name"] for item in (await soon("team", "deletionDue"))["items"]] == ["theirs"]

    # A team hears that its own policy is halted.
    one_too_many = await cluster.create(
        manifests.manifest("v1", "Secret", "s", namespace=shop, annotations=EXPIRED)
    )
    await account(cluster, "janitor", may("get list watch delete", "secrets"), namespace=shop)
    strict = {"type": "ttl", "kinds": ["secrets"], "maxDeletions": 0}
    await cluster.create(policy("strict", strict, namespace=shop, armed=True))
    halted = await soon("team", "reaperHalted")
    assert "maxDeletions" in halted["text"] and halted["reaper"] == f"{shop}.strict"
    await cluster.delete(one_too_many)
    await soon("team", "reaperHalted.cleared")

    clock.skip(3600)
    await reaper_where(api, lambda view: view["totals"]["deleted"] == 61, "maps")
    deleted = await soon("all", "deleted")
    assert (deleted["count"], len(deleted["items"])) == (61, 50) and "And 51 more." in deleted["text"]
    assert deleted["link"].endswith("/ui/#/history?reaper=maps")
    await soon("team", "deleted")

    await preview(api, rule)
    cleanup = await clean(api, {"type": "ttl", "namespaces": [doomed], "kinds": ["ns"]})
    assert (await soon("all", "cleanupSucceeded"))["operation"] == cleanup["id"]
    assert (await receivers.got("team", "deleted", clock, 2))["data"]["items"][0]["name"] == doomed

    await cluster.create(manifests.config_map("mistake", annotations=EXPIRED))
    mistake = await restores.delete_expired(api, cluster.namespace, "cm")
    await restores.restore(api, operation=mistake["id"], dry_run=True)
    restore = await restores.restore(api, operation=mistake["id"])
    restored = await soon("all", "restoreSucceeded")
    assert "1 restored" in restored["text"] and restored["link"].endswith(f"/restores/{restore['id']}")
    halts = ["reaperHalted", "reaperHalted.cleared"]
    assert receivers.types("team") == ["deletionDue", *halts, "deleted", "deleted"]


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


async def test_a_new_leader_clears_nothing_by_a_cache_that_is_behind(cluster, serve, proxy, clock, receivers):
    topics = {"ready": "nodeReady", "blocked": "drainBlocked"}
    options = {"config": {"notify": [receivers.webhook(*each) for each in topics.items()]}, "clock": clock}
    leader = await serve(**options)
    standby = await serve(**options, kubeconfig=proxy.kubeconfig, watch_silence="1h")
    for path in ("/maintenances$", "/drains$"):
        await eventually(lambda: proxy.silence_watches(path=path))  # noqa: B023
    pool = Pool(cluster)
    lent, stuck = await pool.add(2)
    await pool.guarded_pod(stuck)
    roll = await Roll.start(leader, pool, nodes=[lent])
    drain = await drains.start(leader, stuck, force=True)
    for name, topic in topics.items():
        await receivers.got(name, topic, clock)

    await leader.stop()

    def has_asked_twice():
        clock.skip(5)
        asked = (proxy.seen(method="GET", path=f"/{name}$") for name in (roll.id, drain["id"]))
        return all(len(reads) > 1 for reads in asked) or all(receivers.types(t)[1:] for t in topics)

    await eventually(has_asked_twice)
    await proxy.expire_watches(path="/(maintenances|drains)$")
    await Roll(standby, roll.id).post("cancel")
    await drains.cancel(standby, drain)
    cleared = [await receivers.got(name, f"{topic}.cleared", clock) for name, topic in topics.items()]
    assert [each["data"]["text"] for each in cleared if "record is gone" in each["data"]["text"]] == []


async def test_a_new_leader_does_not_tell_again_of_what_was_cleared(cluster, serve, proxy, clock, receivers):
    options = {"config": {"notify": [receivers.webhook("ready", "nodeReady")]}, "clock": clock}
    leader = await serve(**options)
    standby = await serve(**options, kubeconfig=proxy.kubeconfig, watch_silence="1h")
    pool = Pool(cluster)
    first, second = await pool.add(2)
    roll = await Roll.start(leader, pool, nodes=[first])
    await receivers.got("ready", "nodeReady", clock)

    async def standby_shows_it():
        return (await standby.get(f"/v1/maintenances/{roll.id}")).json()["nodes"][0]["state"] == "acting"

    await eventually(standby_shows_it)
    proxy.silence_watches(path="/maintenances$")
    await roll.post("cancel")
    await receivers.got("ready", "nodeReady.cleared", clock)
    asked = len(proxy.seen(method="GET", path=f"/{roll.id}$"))
    await leader.stop()

    def has_asked_twice():
        clock.skip(5)
        return proxy.seen(method="GET", path=f"/{roll.id}$")[asked + 1 :] or receivers.types("ready")[2:]

    await eventually(has_asked_twice)
    await proxy.expire_watches(path="/maintenances$")
    await Roll.start(standby, pool, nodes=[second])
    assert second in (await receivers.got("ready", "nodeReady", clock, number=2))["data"]["text"]


async def test_a_backlog_shares_its_writes(cluster, serve, proxy, clock, receivers):
    receivers.status["hook"] = 503
    config = {"notify": [receivers.webhook("hook", "cleanupSucceeded")]}
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, clock=clock)
    rule = {"type": "ttl", "kinds": ["pods"], "namespaces": [cluster.namespace]}
    ended = [(await clean(api, rule))["id"] for _ in range(30)]
    await outboxes_hold(cluster, hook=30)
    before = len(proxy.seen(method="PUT", path="/outboxes/"))

    receivers.status["hook"] = 200

    await receivers.got("hook", "cleanupSucceeded", clock, number=30)
    assert [body["data"]["operation"] for body in receivers.received["hook"]] == ended
    assert len(proxy.seen(method="PUT", path="/outboxes/")) - before < 20
    await outboxes_hold(cluster, hook=0)
