"""A record that was edited, or that a newer release wrote, is unknown, and stops nothing else."""

import json

import pytest

from app.cache.decoding import decode_record
from app.cache.records.registry import record_name
from app.cleanup.models import Cleanup
from app.drain.models import Drain
from app.operations.stored import parse, spec_of, status_of
from app.records.documents import WireDocument
from app.sandbox import manifests
from tests.support import cleanups, drains, idle, records
from tests.support.problems import problem
from tests.support.waiting import eventually

CREATED = "2027-01-01T00:00:00Z"
SPEC = {"request": {"nodes": ["a", "b"]}, "requestedBy": "ann", "createdAt": CREATED}
NODES = [{"name": "a", "uid": "1"}, {"name": "b", "uid": "2"}]
STATUS = {"state": "queued", "progress": {"total": 0, "done": 0}, "nodes": NODES}
RULE = {"type": "finishedPods", "namespaces": ["ci"], "olderThan": 3600}


def document(spec, status):
    metadata = {"name": "one", "resourceVersion": "1", "creationTimestamp": CREATED}
    return decode_record(
        WireDocument, json.dumps({"metadata": metadata, "spec": spec, "status": status}).encode()
    )


def test_only_what_differs_from_the_default_or_fills_a_column_is_stored():
    spelt_out = {"nodes": ["a", "b"], "force": False, "timeout": "1h", "reason": None}
    drain = parse(Drain, document(SPEC | {"request": spelt_out}, {"nodes": NODES, "surges": []}))
    assert (spec_of(drain), status_of(drain)) == (SPEC, STATUS)
    spec = SPEC | {"request": {"rule": RULE}, "rule": RULE, "dryRun": True}
    assert spec_of(parse(Cleanup, document(spec, {}))) == spec


@pytest.mark.parametrize(
    ("spec", "status", "named"),
    [
        (SPEC | {"request": {"nodes": ["a", "b"], "hooks": []}}, STATUS, "request.hooks"),
        (SPEC | {"request": {"nodes": ["a", "b"], "timeout": "soon"}}, STATUS, "request.timeout"),
        (SPEC | {"request": {"nodePool": "old"}}, STATUS, "request.nodePool"),
        (SPEC | {"request": None}, STATUS, "request"),
        (SPEC | {"createdAt": "2027-01-01T00:00:00"}, STATUS, "createdAt"),
        ("text", STATUS, "requestedBy"),
        (SPEC, STATUS | {"state": "paused"}, "state"),
        (SPEC, STATUS | {"nodes": [{"name": "a"}, 7, NODES[1] | {"state": "paused"}]}, "nodes[0].uid"),
        (SPEC, STATUS | {"blockers": [{"reason": "Hook"}] * 50}, "blockers[0]"),
        (SPEC, [], "nodes"),
    ],
)
def test_a_drain_that_is_not_understood_still_names_its_nodes(spec, status, named):
    drain = parse(Drain, document(spec, status))
    assert named in drain.unreadable and drain.unreadable in drain.warnings[0]
    assert sorted(node.name for node in drain.nodes) == ["a", "b"] and not drain.finished


async def test_an_unknown_field_stops_a_drain_which_holds_its_node_until_it_is_cancelled(serve, cluster):
    api = await serve()
    node, (pod,) = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    drain = await drains.start(api, node)
    await eventually(lambda: drains.is_cordoned(cluster, node))
    await records.edit(cluster, "Drain", drain["id"], spec={"request": {"afterHook": "reboot"}})
    path = f"/v1/drains/{drain['id']}"
    shown = await records.answer_where(api, path, lambda each: each["unreadable"])
    assert "request.afterHook" in shown["unreadable"]
    await cluster.delete(pod, grace=0)  # a drain that still ran would succeed

    idle_node, (untouched,) = await drains.node_with_pods(cluster, "untouched")
    request = {"nodes": [idle_node], "force": True, "afterHook": "reboot"}
    planted = await records.plant(cluster, "Drain", "planted", spec=SPEC | {"request": request})
    await drains.drained(api, await cluster.add_node())
    listed = {each["id"]: each["state"] for each in (await api.get("/v1/drains")).json()["items"]}
    assert (listed[drain["id"]], listed["planted"]) == ("running", "queued")
    assert drain["id"] in " ".join((await api.get("/v1/status")).json()["unreadable"])
    for held in (node, idle_node):
        problem(await api.post("/v1/drains", json={"nodes": [held], "force": True}), 409, "node-held")
    problem(await api.post(f"/v1/nodes/{node}/uncordon"), 409, "node-held")

    await drains.cancel(api, drain)
    assert not await drains.is_cordoned(cluster, node)
    assert (await records.stored(cluster, "Drain", drain["id"]))["spec"]["request"]["afterHook"] == "reboot"
    await cluster.delete(planted)
    await records.answer_where(api, f"/v1/nodes/{idle_node}", lambda view: view["drain"] is None)
    assert await drains.is_untouched(cluster, untouched)


async def test_a_cleanup_that_is_not_understood_is_never_applied_and_can_be_ended(api, cluster):
    pod = await cluster.finished_pod("old", ago=7200)
    preview = await cleanups.preview(api, RULE | {"namespaces": [cluster.namespace]})
    await records.edit(cluster, "Cleanup", preview["id"], spec={"rule": {"onlyIf": "false"}})
    await records.answer_where(api, f"/v1/cleanups/{preview['id']}", lambda each: each["unreadable"])
    problem(await api.post(f"/v1/cleanups/{preview['id']}/apply"), 409, "unreadable-record")

    rule = {"type": "ofANewerRelease"}
    spec = SPEC | {"request": {"rule": rule}, "rule": rule, "dryRun": False}
    for name in ("cancelled", "deleted"):
        await records.plant(cluster, "Cleanup", name, spec=spec, status={"state": "running"})
        record = await records.edit(cluster, "Cleanup", name, metadata={"finalizers": [records.FINALIZER]})
    await records.answer_where(
        api, "/v1/status", lambda status: "ofANewerRelease" in str(status["unreadable"])
    )
    problem(await api.post("/v1/cleanups/cancelled/cancel"), 409, "unreadable-record")
    await records.answer_where(api, "/v1/cleanups/cancelled", lambda error: "(cancelled)" in error["detail"])
    await cluster.delete(record)
    await cluster.wait_gone(record)
    assert await cluster.exists(pod)


async def test_odd_reapers_leases_registrations_and_histories_are_unknown(serve, cluster, clock):
    tenant = cluster.namespace
    config = cleanups.reaper_config(idle.idle_rule(cluster))
    pods = RULE | {"namespaces": [tenant]}
    config["reapers"] += cleanups.reaper_config(pods, name="pods")["reapers"]
    api = await serve(config=config, clock=clock)

    await records.plant(cluster, "Reaper", "pods", spec={"pausedBy": ["ann"]}, status={"deleted": "many"})
    reaper = await cleanups.reaper_where(api, lambda each: each["paused"], "pods")
    assert reaper["halted"] and "cannot be read" in reaper["haltReason"]
    finished = await cluster.finished_pod("old", ago=7200)

    shared, odd, plain = await cluster.create_all(map(manifests.config_map, ("shared", "odd", "plain")))
    for name, pinned in {"shared": shared, "other": shared, "odd": odd, "plain": plain}.items():
        await idle.register(api, name, pinned, idleAfter=600)
    await records.edit(cluster, "IdleLease", "odd", spec={"action": "hibernate"})
    await records.edit(cluster, "IdleLease", "other", spec={"objects": {"uid": shared["metadata"]["uid"]}})
    await records.answer_where(
        api, f"{idle.LEASES}/other", lambda lease: "cannot be read" in str(lease["warnings"])
    )
    clock.skip(1000)
    await cluster.wait_gone(plain)

    apps = f"/v1/tenants/{tenant}/apps"
    for app_id in ("web", "db"):
        (await api.put(f"{apps}/{app_id}", json={})).raise_for_status()
    await records.edit(cluster, "RegisteredApp", record_name(tenant, "db"), spec={"id": 7})
    assert (await records.answer_where(api, f"{apps}/db", lambda app: app.get("status") == "unknown"))[
        "registered"
    ]
    history = {"spec": {"tenant": tenant, "id": "db"}, "status": {"incidents": "none"}}
    odd_history = await records.plant(cluster, "AppHistory", record_name(tenant, "db"), **history)
    await records.answer_where(api, f"{apps}/db/incidents", lambda error: error.get("status") == 409)
    for app_id in ("db", "web"):
        await records.crash(cluster, app_id)
    await records.answer_where(api, f"{apps}/web/incidents", lambda page: page["items"])
    assert (await cluster.refresh(odd_history))["status"] == history["status"]

    assert [await cluster.exists(each) for each in (finished, shared, odd)] == [True] * 3
    assert (await idle.register(api, "odd", odd, idleAfter=600))["expiresAt"] < "9999"
    assert not (await api.post("/v1/reapers/pods/resume")).json()["paused"]
    await cluster.wait_gone(finished)
