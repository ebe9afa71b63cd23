"""A Maintenance under kubectl, and the kinds that are not for applying."""

from asyncio import gather

from app.maintenance.store import INSTALLATION
from app.sandbox import manifests
from tests.support import applied, drains, records
from tests.support.applied import KIND, Kubectl, conditions, maintenance, status_where
from tests.support.problems import problem


async def test_apply_pause_wait_diff_and_apply_again(serve, cluster, clock, eventually, tmp_path):
    api, kubectl = await serve(clock=clock, retention="1h"), Kubectl(cluster, tmp_path)
    node, other, name = await cluster.add_node(), await cluster.add_node(), cluster.unique("m")
    path = f"/v1/maintenances/{name}"
    manifest = maintenance(name, nodes=[node], paused=True, drain={"timeout": "10m"})
    await kubectl.ok("apply", manifest=manifest)
    assert conditions(await applied.judged(cluster, name))["Paused"]
    assert "paused: false" in problem(await api.post(f"{path}/resume"), 409, "paused-in-spec")
    changed = maintenance(name, **manifest["spec"] | {"nodes": [other], "maxUnavailable": 2, "drain": None})
    refusal = await kubectl.refused("apply", manifest=changed)
    assert all(f"spec.{field}: Invalid value" in refusal for field in ("nodes", "maxUnavailable", "drain"))

    # A caller's pause outlasts the change in git.
    assert (await api.post(f"{path}/pause")).json()["pausedBy"] == "admin"
    manifest["spec"]["paused"] = False
    await kubectl.ok("apply", manifest=manifest)
    status = await status_where(cluster, name, lambda status: status["observedGeneration"] == 2)
    assert conditions(status)["Paused"] and not await drains.is_cordoned(cluster, node)
    (await api.post(f"{path}/resume")).raise_for_status()
    await status_where(cluster, name, lambda status: status["nodes"][0].get("state") == "acting")
    (await api.post(f"{path}/nodes/{node}/release")).raise_for_status()
    await kubectl.ok("wait", "--for=condition=Complete", "--timeout=60s", f"maintenance/{name}")
    assert not await drains.is_cordoned(cluster, node)

    posted = (await api.post("/v1/maintenances", json={"nodes": [other], "action": "none"})).json()
    assert (await api.get(f"/v1/maintenances/{posted['id']}?wait=45s")).json()["state"] == "succeeded"
    before = (await api.get(path)).json()
    clock.skip(7200)
    await cluster.wait_gone(maintenance(posted["id"]))
    assert await kubectl.ok("diff", manifest=manifest) == ""
    assert "unchanged" in await kubectl.ok("apply", manifest=manifest)
    record = await cluster.get(KIND, name)
    assert (record["spec"], record["metadata"]["generation"]) == (manifest["spec"], 2)
    assert (await api.get(path)).json() == before and before["applied"]
    assert (await kubectl.ok("get", "maintenances")).split()[7:11] == [name, "succeeded", "1", "1"]

    async def explained():  # the API server publishes a new CRD's schema a little later
        return "Europe/Berlin" in (await kubectl.run("explain", "maintenance.spec.windows.timeZone")).output

    await eventually(explained)


async def test_deleting_one_puts_back_its_nodes_except_under_an_action(api, cluster, tmp_path):
    (slow, _), empty = (
        await drains.node_with_pods(cluster, "slow", stop_seconds="never"),
        await cluster.add_node(),
    )
    await drains.until_cached(api, slow, 1)
    elsewhere = maintenance(cluster.unique("m"), nodes=[empty], action="none")
    elsewhere["metadata"]["annotations"] = {INSTALLATION: "another-caretaker"}
    await cluster.create(elsewhere)
    name = cluster.unique("m")
    manifest = maintenance(name, nodes=[slow, empty], maxUnavailable=2, drain={"force": True})
    await cluster.create(manifest)
    await status_where(
        cluster, name, lambda status: [n.get("state") for n in status["nodes"]] == ["draining", "acting"]
    )
    assert (await cluster.get(KIND, name))["metadata"]["finalizers"] == [records.FINALIZER]

    await Kubectl(cluster, tmp_path).ok("delete", "--timeout=60s", manifest=manifest)
    assert [await drains.is_cordoned(cluster, node) for node in (slow, empty)] == [False, True]
    assert "status" not in await cluster.refresh(elsewhere)
    assert (await api.get("/v1/maintenances")).json()["items"] == []


async def test_an_applied_drain_or_reaper_gets_an_event_that_names_the_right_way(api, cluster, eventually):
    node = await cluster.add_node()
    await drains.drained(api, node)
    specs = {"Drain": {"nodes": [node]}, "Reaper": {"rule": {"type": "finishedPods"}}}
    await records.plant(cluster, "Reaper", "own", spec={"pausedBy": "admin"})
    places = api.namespace, cluster.namespace
    await gather(
        *(
            cluster.create(manifests.manifest(records.API_VERSION, kind, "mine", namespace=place, spec=spec))
            for kind, spec in specs.items()
            for place in places
        )
    )

    async def advice(place):
        events = await cluster.list("Event", place, fields="reason=WrongResource")
        assert [each["involvedObject"]["name"] for each in events] == ["mine", "mine"]
        return {each["involvedObject"]["kind"]: each["message"] for each in events}

    for place in places:
        messages = await eventually(lambda place=place: advice(place))
        assert "Apply a Maintenance" in messages["Drain"] and "configuration file" in messages["Reaper"]
