"""Triggers: their decisions as tables, and their maintenances in a cluster."""

import asyncio
import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
import yaml

from app.cache import kinds, live
from app.common.problems import StartupError
from app.maintenance.triggers.episodes import Episode, Sighting, decide, note_key
from app.maintenance.triggers.models import TriggerConfig
from app.sandbox import manifests
from tests.support.waiting import eventually

NOW = datetime(2027, 1, 1, tzinfo=UTC)
DEADLINE = {"action": "none", "drain": {"deadline": "110s"}}


def node_record(name, **options):
    node = manifests.node(name, **options)
    node["metadata"] |= {"resourceVersion": "1", "uid": name}
    return live.record_from(kinds.NODES, json.dumps(node).encode())


def trigger(**fields):
    return TriggerConfig.model_validate({"name": "t", "armed": True, "when": {"taint": "bad"}} | fields)


@pytest.mark.parametrize(
    ("matching", "total", "fields", "started", "halted"),
    [
        (5, 5, {}, 5, False),
        (2, 6, {}, 2, False),
        (3, 6, {}, 0, True),
        (3, 9, {}, 3, False),
        (4, 9, {}, 0, True),
        (3, 9, {"maxNodes": 2}, 2, False),
        (3, 9, {"armed": False}, 0, False),
        (3, 6, {"when": {"taint": "bad", "for": "5m"}}, 0, True),
        (6, 6, {"maintenance": DEADLINE}, 6, False),
        (6, 6, {"maintenance": DEADLINE, "maxNodes": 4}, 4, False),
    ],
)
def test_trigger_keeps_to_its_limit_and_halts_for_a_crowd(matching, total, fields, started, halted):
    sightings = [Sighting(node_record(f"n{n}"), NOW, None) for n in range(matching)]
    decision = decide(trigger(**{"maxNodes": 50} | fields), sightings, total, {}, NOW)
    assert (sum(step.do == "start" for step in decision.steps), bool(decision.halt)) == (started, halted)


@pytest.mark.parametrize("seed", range(10))
def test_random_flapping_never_repeats_a_maintenance_or_passes_the_limit(seed):
    chance, config = random.Random(seed), trigger(maxNodes=2, clearFor="10m")
    nodes = {name: Sighting(node_record(name), None, None) for name in "abcde"}
    unfinished, quiet_minutes, owed = {}, dict.fromkeys(nodes, 0), dict.fromkeys(nodes, True)
    starts = 0

    def cordon(name, cordoned):
        nodes[name] = nodes[name]._replace(node=msgspec.structs.replace(nodes[name].node, cordoned=cordoned))

    for minute in range(500):
        now = NOW + timedelta(minutes=minute)
        for name, each in nodes.items():
            if chance.random() < (0.2 if each.since else 0.08):
                nodes[name] = each._replace(since=None if each.since else now)
            if chance.random() < 0.3 and not unfinished.pop(name, None):
                cordon(name, False)
            owed[name] |= quiet_minutes[name] >= 10
            is_quiet = not (nodes[name].since or nodes[name].node.cordoned)
            quiet_minutes[name] = quiet_minutes[name] + 1 if is_quiet else 0
        for _ in range(3):  # each write leads to another pass
            seen = [each for each in nodes.values() if each.since or each.episode]
            for step in decide(config, seen, len(nodes), unfinished, now).steps:
                name = step.sighting.node.name
                if step.do == "start":
                    assert owed[name] and step.sighting.since
                    owed[name], unfinished[name], starts = False, f"m{minute}", starts + 1
                    cordon(name, True)
                    # The leader may die before it notes the maintenance.
                    nodes[name] = nodes[name]._replace(
                        episode=Episode("e", chance.choice([None, f"m{minute}"]))
                    )
                elif step.do == "note":
                    nodes[name] = nodes[name]._replace(episode=step.note)
        out = sum(each.node.cordoned for each in nodes.values())
        assert out <= 2 and (out == 2 or not any(owed[name] and nodes[name].since for name in nodes))
    assert starts > len(nodes)


async def shown(api, name, states, **fields):
    """Waits until the trigger's nodes are in these states."""

    async def check():
        (view,) = [
            each for each in (await api.get("/v1/triggers")).json().get("items", []) if each["name"] == name
        ] or [None]
        assert view and {node["name"]: node["state"] for node in view["nodes"]} == states, view
        assert fields.items() <= view.items(), view
        return view

    return await eventually(check)


async def maintenances(api):
    return (await api.get("/v1/maintenances")).raise_for_status().json()["items"]


async def ended(api, count):
    async def check():
        found = await maintenances(api)
        assert [each["state"] for each in found] == ["succeeded"] * count, found
        return found

    return await eventually(check)


async def set_condition(cluster, node, kind, status, since):
    condition = {"type": kind, "status": status, "lastTransitionTime": manifests.timestamp(since)}
    await cluster.patch_status(
        manifests.node(node), {"conditions": [*manifests.node_conditions(True), condition]}
    )


async def test_node_gets_one_maintenance_for_each_episode(cluster, serve, clock, proxy):
    condition = f"Deadlock{cluster.id}"

    def report(node, status):
        return set_condition(cluster, node, condition, status, clock.now())

    async def uncordon(node):
        await cluster.patch(manifests.node(node), {"spec": {"unschedulable": None}})

    first, second = await cluster.add_node(), await cluster.add_node()
    when = {"condition": condition, "for": "5m"}
    armed = {"name": "armed", "armed": True, "when": when, "maintenance": {"action": "none"}}
    options = {
        "config": {"triggers": [armed, {"name": "unarmed", "when": when}]},
        "clock": clock,
        "retention": 3600,
    }
    api = await serve(**options, kubeconfig=proxy.kubeconfig)
    for node in (first, second):
        await report(node, "True")
    await shown(api, "armed", {first: "pending", second: "pending"}, matching=2, out=0)

    # This leader stores the maintenance, and never gets to note that on the node.
    def notes_it(request):
        return rb"\"maintenance\":" in request.body

    refusing = proxy.answer(500, method="PATCH", path="/nodes/", where=notes_it)
    clock.skip(301)
    await refusing.reached()
    await shown(api, "unarmed", {first: "reported", second: "reported"}, armed=False)
    metrics = (await api.get("/metrics")).text
    assert 'caretaker_trigger_episodes_total{result="started",trigger="armed"} 1.0' in metrics
    assert 'caretaker_trigger_nodes{state="reported",trigger="unarmed"} 2.0' in metrics
    await api.stop()
    api = await serve(**options)
    (maintenance,) = await ended(api, 1)
    assert (maintenance["trigger"], maintenance["requestedBy"]) == ("armed", "trigger:armed")
    view = await shown(api, "armed", {first: "started", second: "waiting"}, out=1)
    assert view["nodes"][0]["maintenance"] == maintenance["id"] and first in view["nodes"][1]["message"]
    assert not (await cluster.get("Node", second))["metadata"].get("annotations")

    # Its record expires, it is put back, and it flaps.
    await report(second, "False")
    await shown(api, "armed", {first: "started"})
    clock.skip(3601)

    async def expired():
        return not await maintenances(api)

    await eventually(expired)
    await uncordon(first)
    await report(first, "False")

    async def noted_as_clear():
        return "clearSince" in str((await cluster.get("Node", first))["metadata"]["annotations"])

    await eventually(noted_as_clear)
    await report(first, "True")
    await shown(api, "armed", {first: "started"}, out=0, matching=1)
    clock.skip(900)
    await report(first, "False")
    await shown(api, "armed", {first: "clearing"})
    await eventually(noted_as_clear)
    assert not await maintenances(api)

    clock.skip(601)
    await shown(api, "armed", {})
    await report(first, "True")
    await shown(api, "armed", {first: "pending"})
    clock.skip(301)
    (again,) = await ended(api, 1)
    assert again["id"] != maintenance["id"] and again["request"]["nodes"] == [first]


async def test_crowd_halts_a_trigger_but_not_one_with_a_deadline(cluster, serve):
    nodes = [await cluster.add_node() for _ in range(6)]
    label, taint = f"faulty-{cluster.id}", f"reclaimed-{cluster.id}"
    pinned = {"spec": {"nodeName": nodes[0], "terminationGracePeriodSeconds": 300}}
    await cluster.run(manifests.pod("guarded", labels={"app": "guarded"}, **pinned))
    await cluster.create(manifests.pdb("guarded", min_available=1))
    for node in nodes[:3]:
        await cluster.patch(manifests.node(node), {"metadata": {"labels": {label: "true"}}})
    urgent = {"action": "none", "drain": {"deadline": "60s", "force": True}}
    faulty = {"name": "faulty", "when": {"label": label}, "maintenance": {"action": "none"}}
    spot = {"name": "spot", "when": {"taint": taint}, "maxNodes": 50, "maintenance": urgent}
    api = await serve(config={"triggers": [each | {"armed": True} for each in (faulty, spot)]})

    async def is_halted_by_the_crowd():  # at first it is halted by its caches
        view = await shown(api, "faulty", dict.fromkeys(nodes[:3], "waiting"), halted=True)
        return "3 of 6 nodes match" in view["haltReason"]

    await eventually(is_halted_by_the_crowd)
    assert not await maintenances(api)
    assert 'caretaker_trigger_halted{trigger="faulty"} 1.0' in (await api.get("/metrics")).text

    blocked = (
        (await api.post("/v1/drains", json={"nodes": nodes[:1], "force": True})).raise_for_status().json()
    )
    taints = {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}}
    await asyncio.gather(*(cluster.patch(manifests.node(node), taints) for node in (nodes[0], *nodes[3:])))
    assert {each["trigger"] for each in await ended(api, 4)} == {"spot"}
    assert not await cluster.pods_on(nodes[0])
    assert (await api.get(f"/v1/drains/{blocked['id']}", params={"wait": 30})).json()["state"] == "failed"

    await cluster.patch(manifests.node(nodes[0]), {"metadata": {"labels": {label: None}}})
    await shown(api, "faulty", {nodes[1]: "started", nodes[2]: "waiting"}, halted=False)
    await ended(api, 5)


async def test_faulty_node_is_rebooted_once_though_the_fault_stays(cluster, serve):
    node, label = await cluster.add_node(), f"faulty-{cluster.id}"
    await cluster.patch_status(manifests.node(node), {"nodeInfo": {"bootID": "first"}})
    cluster.adopt(manifests.job("any", namespace=cluster.namespace))
    config = yaml.safe_load((Path(__file__).parents[2] / "examples/reboot.yaml").read_text())
    config["actions"]["reboot"]["job"]["namespace"] = cluster.namespace
    config["triggers"] = [
        {"name": "t", "armed": True, "when": {"label": label}, "maintenance": {"action": "reboot"}}
    ]
    api = await serve(config=config)
    await cluster.patch(manifests.node(node), {"metadata": {"labels": {label: "true"}}})
    (pod,) = await eventually(lambda: cluster.pods_on(node))
    await api.stop()
    await cluster.finish(pod, phase="Failed")
    await cluster.patch_status(manifests.node(node), {"nodeInfo": {"bootID": "second"}})

    api = await serve(config=config)
    await ended(api, 1)
    await shown(api, "t", {node: "started"}, out=0, matching=1)
    assert not await cluster.list("Job") and not (await cluster.get("Node", node))["spec"].get(
        "unschedulable"
    )
    metrics = (await api.get("/metrics")).text
    assert 'caretaker_actions_total{action="reboot",result="succeeded"} 1.0' in metrics
    assert 'caretaker_actions_total{action="reboot",result="failed"} 0.0' in metrics


async def test_trigger_that_cannot_start_says_why_and_starts_when_it_can(cluster, serve):
    broken, lent = await cluster.add_node(ready=False), await cluster.add_node()
    when = {"condition": "Ready", "status": "Unknown"}
    config = {"triggers": [{"name": "t", "armed": True, "when": when, "maintenance": {"action": "none"}}]}
    api = await serve(config=config, read_only=True)
    await shown(api, "t", {broken: "waiting"}, haltReason="The service is read-only.")
    await api.stop()
    assert not (await cluster.get("Node", broken))["metadata"].get("annotations")

    await cluster.set_node_ready(broken, True)
    api = await serve(config=config, max_unfinished_operations=1)
    other = (
        (await api.post("/v1/maintenances", json={"nodes": [lent], "paused": True})).raise_for_status().json()
    )
    await cluster.set_node_ready(broken, False)

    async def is_refused():
        (node,) = (await shown(api, "t", {broken: "waiting"}))["nodes"]
        return "1 maintenances are unfinished" in node["message"]

    await eventually(is_refused)
    (await api.post(f"/v1/maintenances/{other['id']}/cancel")).raise_for_status()

    async def is_done():
        return [each["state"] for each in await maintenances(api) if each["trigger"]] == ["succeeded"]

    await eventually(is_done)
    await shown(api, "t", {broken: "started"}, out=1, halted=False)


async def test_maintenance_that_was_only_half_stored_does_not_use_up_the_episode(
    cluster, serve, clock, proxy
):
    label = f"faulty-{cluster.id}"
    node = await cluster.add_node(labels={label: "true"})
    refusing = proxy.answer(500, method="PATCH", path="/status", where=lambda sent: b"trigger:t" in sent.body)
    entry = {"name": "t", "armed": True, "when": {"label": label}, "maintenance": {"action": "none"}}
    api = await serve(config={"triggers": [entry]}, kubeconfig=proxy.kubeconfig, clock=clock)
    await refusing.reached()

    async def one_has(state):
        clock.skip(100 if state == "failed" else 1)
        return [each for each in await maintenances(api) if each["state"] == state]

    await eventually(lambda: one_has("failed"))
    refusing.remove()
    (done,) = await eventually(lambda: one_has("succeeded"))
    assert (await shown(api, "t", {node: "started"}))["nodes"][0]["maintenance"] == done["id"]


async def test_service_does_not_start_without_a_webhooks_secret(serve, tmp_path):
    webhook = {"url": "http://127.0.0.1:1", "secretFile": str(tmp_path / "absent")}
    with pytest.raises(StartupError, match=r"actions\.replace\.webhook: .*absent cannot be read"):
        await serve(config={"actions": {"replace": {"webhook": webhook}}})


async def test_an_episode_does_not_end_by_a_cache_that_has_missed_the_faults_return(
    cluster, serve, clock, proxy
):
    node, condition = await cluster.add_node(), f"Deadlock{cluster.id}"
    config = {"name": "t", "armed": True, "when": {"condition": condition}, "maintenance": {"action": "none"}}
    api = await serve(
        config={"triggers": [config]}, clock=clock, kubeconfig=proxy.kubeconfig, watch_silence="10m"
    )

    async def note():
        return (await cluster.get("Node", node))["metadata"]["annotations"][note_key("t")]

    async def is_clearing():
        return "clearSince" in await note()

    await set_condition(cluster, node, condition, "True", clock.now())
    (first,) = await ended(api, 1)
    await set_condition(cluster, node, condition, "False", clock.now())
    await cluster.patch(manifests.node(node), {"spec": {"unschedulable": None}})
    await eventually(is_clearing)
    await shown(api, "t", {node: "clearing"})
    assert proxy.silence_watches(path="/nodes$")
    await set_condition(cluster, node, condition, "True", clock.now())
    clock.skip(601)

    await shown(api, "t", {node: "started"})
    assert first["id"] in await note() and len(await maintenances(api)) == 1


async def test_a_new_leader_counts_a_maintenance_that_its_watch_has_missed(cluster, serve, proxy):
    first, second = await cluster.add_node(), await cluster.add_node()
    label = f"faulty-{cluster.id}"
    opens = datetime.now(UTC) + timedelta(hours=6)  # so that no cordon shows the first maintenance
    later = {"action": "none", "windows": [{"from": f"{opens:%H}:00", "to": f"{opens:%H}:30"}]}
    config = {"triggers": [{"name": "t", "armed": True, "when": {"label": label}, "maintenance": later}]}
    leader = await serve(config=config)
    standby = await serve(config=config, kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await eventually(lambda: proxy.silence_watches(path="/maintenances$"))
    for node in (first, second):
        await cluster.patch(manifests.node(node), {"metadata": {"labels": {label: "true"}}})
        await eventually(lambda: maintenances(leader))
    await shown(standby, "t", {first: "started", second: "waiting"})

    await leader.stop()

    await eventually(lambda: maintenances(standby))
    assert len(await cluster.list("caretaker.internal/v1/Maintenance")) == 1
