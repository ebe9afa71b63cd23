"""A maintenance as an operation over HTTP."""

import json
from asyncio import gather

from app.sandbox import manifests
from tests.support import applied, drains
from tests.support.applied import KIND
from tests.support.problems import problem
from tests.support.proxy import status_body
from tests.support.records import answer_where
from tests.support.waiting import eventually

URL = "/v1/maintenances"


def states(maintenance):
    return [node["state"] for node in maintenance["nodes"]]


async def test_any_replica_starts_pauses_releases_follows_and_cancels(serve, cluster, eventually):
    leader = await serve()
    await eventually(lambda: leader.service.services.leadership.leading)
    standby = await serve()
    nodes = [await cluster.add_node() for _ in range(3)]
    await gather(*(drains.until_cached(api, nodes[2], 0) for api in (leader, standby)))
    body = {"nodeSelector": cluster.selector, "paused": True, "drain": {"timeout": 90.5}}
    key = {"Idempotency-Key": "one"}

    plan = (await standby.post(f"{URL}/plan", json=body)).json()
    assert [node["name"] for node in plan["nodes"]] == nodes and await cluster.list(KIND) == []
    answers = await gather(*(api.post(URL, json=body, headers=key) for api in (leader, standby, standby)))
    assert [answer.status_code for answer in answers] == [202] * 3, [answer.text for answer in answers]
    assert sorted(answer.json()["replayed"] for answer in answers) == [False, True, True]
    (path,) = {answer.headers["Location"] for answer in answers}
    problem(
        await leader.post(URL, json=body | {"action": "none"}, headers=key), 422, "idempotency-key-reused"
    )
    started = await answer_where(standby, path, lambda answer: answer["state"] == "running")
    assert (started["requestedBy"], started["applied"], states(started)) == ("admin", False, ["queued"] * 3)
    assert started["request"]["drain"]["waitForJobs"] and started["request"]["drain"]["timeout"] == 90.5
    assert await drains.metric(standby, "caretaker_maintenances", state="paused") == 1

    def release(node, **options):
        return standby.post(f"{path}/nodes/{node}/release", **options)

    assert "queued" in problem(await release(nodes[0]), 409, "not-releasable")
    problem(await release("absent"), 404, "not-found")
    assert not (await standby.post(f"{path}/resume")).json()["request"]["paused"]
    assert (await leader.post(URL, json=body, headers=key)).json()["replayed"]
    await answer_where(standby, path, lambda answer: states(answer)[0] == "acting")
    assert (await standby.post(f"{path}/pause")).json()["pausedBy"] == "admin"
    assert [answer.status_code for answer in await gather(release(nodes[0]), release(nodes[0]))] == [200, 200]
    paused = await answer_where(standby, path, lambda answer: states(answer)[0] == "succeeded")
    assert (states(paused)[1:], paused["pausedBy"], paused["releases"]) == (["queued"] * 2, "admin", [])
    assert (await release(nodes[0])).status_code == 200
    problem(await release(nodes[0], json={"failed": True}), 409, "not-releasable")

    async with standby.stream("GET", f"{path}/events") as stream:
        assert (await standby.post(f"{path}/cancel")).json()["cancelledBy"] == "admin"
        events = [json.loads(line[5:]) async for line in stream.aiter_lines() if line.startswith("data:")]
    assert (events[-1]["state"], states(events[-1])) == ("cancelled", ["succeeded", "skipped", "skipped"])
    assert events[-1]["progress"] == {"total": 3, "done": 1}
    assert (await standby.get(URL, params={"state": "cancelled"})).json()["items"] == [events[-1]]
    assert (await standby.post(f"{path}/resume")).json() == events[-1]

    failing = (await standby.post(URL, json={"nodes": nodes[:1]})).headers["Location"]
    await answer_where(standby, failing, lambda answer: states(answer) == ["acting"])
    (await standby.post(f"{failing}/nodes/{nodes[0]}/release", json={"failed": True})).raise_for_status()
    assert (await standby.get(failing, params={"wait": "45s"})).json()["state"] == "failed"
    assert await drains.is_cordoned(cluster, nodes[0])
    for route in ("pause", "resume", "cancel", f"nodes/{nodes[0]}/release"):
        problem(await standby.post(f"{URL}/absent/{route}"), 404, "not-found")


async def test_a_half_stored_request_is_completed_by_its_repeat_and_the_limit_holds_for_applied_ones(
    serve, cluster, proxy
):
    api, node = (
        await serve(kubeconfig=proxy.kubeconfig, max_unfinished_operations=1),
        await cluster.add_node(),
    )
    request = {"json": {"nodes": [node], "paused": True}, "headers": {"Idempotency-Key": "one"}}
    failing = proxy.answer(500, method="PATCH", path="/maintenances/.*/status$")
    problem(await api.post(URL, **request), 503, "cluster-unavailable")
    assert len(await cluster.list(KIND)) == 1 and (await api.get(URL)).json()["items"] == []
    failing.remove()
    first = (await api.post(URL, **request)).json()
    assert (first["requestedBy"], first["replayed"], len(await cluster.list(KIND))) == ("admin", False, 1)

    problem(await api.post(URL, json=request["json"]), 429, "busy")
    waiting, dropped = [cluster.unique("m") for _ in range(2)]
    for name in (waiting, dropped):
        await cluster.create(applied.maintenance(name, nodes=[node], action="none"))
        await applied.status_where(cluster, name, lambda status: "unfinished" in status.get("waitingFor", ""))
    assert await drains.metric(api, "caretaker_maintenances", state="unaccepted") == 2
    for name in (dropped, first["id"]):
        await api.post(f"{URL}/{name}/cancel")
        assert (await api.get(f"{URL}/{name}?wait=45s")).json()["state"] == "cancelled"
    assert (await api.get(f"{URL}/{waiting}?wait=45s")).json()["state"] == "succeeded"


async def test_without_its_rights_all_else_works_and_the_status_says_what_is_off(
    serve, cluster, proxy, clock
):
    refusing = proxy.answer(403, path="/maintenances")
    api, node = await serve(kubeconfig=proxy.kubeconfig, clock=clock), await cluster.add_node()
    status = await answer_where(api, "/v1/status", lambda status: status["disabledFeatures"])
    assert [each["name"] for each in status["disabledFeatures"]] == ["maintenances"]
    assert "maintenances.caretaker.internal" not in [each["kind"] for each in status["caches"]]
    for answer in (await api.get(URL), await api.post(URL, json={"nodes": [node]})):
        assert "the right to list" in problem(answer, 503, "maintenances-off")
    await drains.drained(api, node)

    refusing.remove()
    clock.skip(61)
    await answer_where(api, URL, lambda answer: answer.get("items") == [])
    assert (await api.get("/v1/status")).json()["disabledFeatures"] == []

    # The right is taken away again, with a finished maintenance in the cache.
    done = (await api.post(URL, json={"nodes": [node], "action": "none"})).json()
    await answer_where(api, f"{URL}/{done['id']}", lambda answer: answer["finishedAt"])
    proxy.answer(403, path="/maintenances")
    proxy.drop_watches(path="/maintenances$")
    await eventually(lambda: not api.service.services.maintenances.store.documents.fresh)
    await drains.drained(api, await cluster.add_node())


async def test_it_starts_without_the_crd_and_the_right_to_create_it(serve, cluster, proxy):
    await (await serve()).stop()
    crd = manifests.manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "maintenances.caretaker.internal"
    )
    await cluster.delete(crd)
    await cluster.wait_gone(crd)
    proxy.answer(403, method="POST", path="/customresourcedefinitions")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await answer_where(api, URL, lambda answer: "CRD" in answer.get("detail", ""))
    await drains.drained(api, await cluster.add_node())


async def test_a_read_only_service_plans_and_stores_nothing(serve, cluster):
    api, node = await serve(read_only=True), await cluster.add_node()
    name = drains.name_of(await cluster.create(applied.maintenance(cluster.unique("m"), nodes=[node])))
    assert (await api.post(f"{URL}/plan", json={"nodes": [node]})).status_code == 200
    problem(await api.post(URL, json={"nodes": [node]}), 403, "read-only")
    for route in ("pause", "resume", "cancel", f"nodes/{node}/release"):
        problem(await api.post(f"{URL}/{name}/{route}"), 403, "read-only")
    assert "status" not in await cluster.get(KIND, name)


async def test_a_request_that_the_cluster_will_not_store_is_invalid_and_not_an_outage(cluster, serve, proxy):
    node = await cluster.add_node()
    api = await serve(kubeconfig=proxy.kubeconfig)
    request = {"nodes": [node], "paused": True, "returnTimeout": 1e-237}
    proxy.answer(422, status_body(422, "a ticket is required"), method="POST", path="/maintenances$", times=1)

    refused = await api.post("/v1/maintenances", json=request)

    assert "a ticket is required" in problem(refused, 422, "invalid-request")
    assert (await api.post("/v1/maintenances", json=request)).status_code == 202
