"""What the routes accept and refuse, and the options of a request."""

from app.sandbox import manifests
from tests.support import drains
from tests.support.drains import EVICTIONS, full_name, is_cordoned, is_untouched, node_with_pods


async def test_a_refused_request_and_a_plan_change_nothing(cluster, api):
    node, (pod,) = await node_with_pods(cluster, "scratch", empty_dir=True)
    await drains.until_cached(api, node, 1)
    for body, status in [
        ({"nodes": [node, "nowhere"], "force": True, "deleteEmptyDirData": True}, 404),
        ({"nodeSelector": "pool=nowhere"}, 404),
        ({"nodeSelector": " "}, 422),
        ({"nodes": [node], "nodeSelector": cluster.selector}, 422),
        ({}, 422),
    ]:
        for route in ("/v1/drains", "/v1/drains/plan"):
            assert (await api.post(route, json=body)).status_code == status, (route, body)

    refusal = await api.post("/v1/drains", json={"nodes": [node]})
    plan = (await api.post("/v1/drains/plan", json={"nodes": [node]})).json()
    assert (refusal.status_code, plan["verdict"]) == (409, "refused")
    for answer in (refusal.json(), plan):
        assert [(each["pod"], each["reason"], each["waitingHelps"]) for each in answer["blockers"]] == [
            (full_name(pod), "LocalStorage", False),
            (full_name(pod), "Unmanaged", False),
        ]
    assert (await api.get("/v1/drains")).json()["items"] == []
    assert not await is_cordoned(cluster, node)
    assert await is_untouched(cluster, pod)

    assert len((await drains.drained(api, node, deleteEmptyDirData=True))["warnings"]) == 2
    assert not await cluster.exists(pod)


async def test_a_drain_holds_its_node_until_it_ends(cluster, api):
    node, (pod,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    drain = await drains.start(api, node)
    for route, body in [
        ("/v1/drains", {"nodes": [node], "force": True}),
        (f"/v1/nodes/{node}/uncordon", None),
    ]:
        response = await api.post(route, json=body)
        assert (response.status_code, response.json()["drain"]) == (409, drain["id"])
    assert (await api.get(f"/v1/nodes/{node}")).json()["drain"] == drain["id"]
    await drains.let_stop(cluster, pod)
    await drains.ended(api, drain)
    assert await is_cordoned(cluster, node)
    assert (await api.post(f"/v1/nodes/{node}/uncordon")).json()["drain"] is None
    assert not await is_cordoned(cluster, node)


async def test_nodes_show_who_cordoned_them_and_why(cluster, api):
    node, _ = await node_with_pods(cluster, "web")
    foreign = await cluster.add_node(unschedulable=True, ready=False)
    await drains.until_cached(api, node, 1)
    for name in (node, foreign):
        assert (await api.post(f"/v1/nodes/{name}/cordon", json={"reason": "disk"})).status_code == 200
    assert await is_cordoned(cluster, node)
    listed = (await api.get("/v1/nodes", params={"selector": cluster.selector})).json()["items"]
    fields = ("name", "ready", "podCount", "cordoned", "cordonedBy", "cordonReason")
    assert [tuple(each[field] for field in fields) for each in listed] == [
        (node, True, 1, True, "admin", "disk"),
        (foreign, False, 0, True, "sandbox", None),
    ]
    view = (await api.post(f"/v1/nodes/{node}/uncordon")).json()
    assert (view["cordoned"], view["cordonedBy"], view["cordonReason"]) == (False, None, None)
    for method, suffix in [("GET", ""), ("POST", "/cordon"), ("POST", "/uncordon")]:
        assert (await api.request(method, f"/v1/nodes/nowhere{suffix}")).status_code == 404


async def test_selected_nodes_go_as_many_at_a_time_as_asked(cluster, api):
    scenes = [await node_with_pods(cluster, name, stop_seconds="never") for name in "abc"]
    last = scenes[2][0]
    await drains.until_cached(api, last, 1)
    drain = await drains.start(api, nodeSelector=cluster.selector, maxParallelNodes=2)
    assert not await is_cordoned(cluster, last)
    for index in (1, 2, 0):  # the second and third finish while the first is still held up
        await drains.let_stop(cluster, scenes[index][1][0])
    final = await drains.ended(api, drain)
    assert final["progress"] == {"total": 3, "done": 3}
    assert [(each["name"], each["state"]) for each in final["nodes"]] == [(n, "succeeded") for n, _ in scenes]


async def test_a_failed_node_does_not_stop_the_others_and_is_uncordoned_on_request(cluster, api):
    stuck, _ = await node_with_pods(cluster, "stuck", stop_seconds="never")
    empty = await cluster.add_node()
    drain = await drains.start(api, stuck, empty, timeout=3, uncordonOnFailure=True)
    final = await drains.ended(api, drain, "failed")
    assert final["error"]["nodes"] == [stuck]
    assert [each["state"] for each in final["nodes"]] == ["failed", "succeeded"]
    assert [await is_cordoned(cluster, node) for node in (stuck, empty)] == [False, True]


async def test_unselected_daemon_set_and_mirror_pods_stay(cluster, api):
    node, (chosen,) = await node_with_pods(cluster, "chosen", labels={"app": "web"})
    other = await cluster.run(manifests.pod("other", node=node, empty_dir=True))
    await drains.drained(api, node, podSelector="app in (web)")
    assert not await cluster.exists(chosen)
    assert await is_untouched(cluster, other)

    await cluster.run(manifests.daemonset("agent"))
    (agent,) = await cluster.list("Pod", labels="app=agent")
    mirror = await cluster.run(
        manifests.pod("static", node=node, annotations={"kubernetes.io/config.mirror": "x"})
    )
    await drains.drained(api, node, deleteEmptyDirData=True)
    assert not await cluster.exists(other)
    assert [await is_untouched(cluster, pod) for pod in (agent, mirror)] == [True, True]


async def test_the_grace_period_is_the_pods_own_unless_given(cluster, api, eventually):
    own = {"terminationGracePeriodSeconds": 600}
    for asked, expected in [(None, 600), (-1, 600), (77, 77)]:
        node, (pod,) = await node_with_pods(cluster, f"asked{asked}".lower(), stop_seconds="never", spec=own)
        await drains.start(api, node, gracePeriodSeconds=asked)

        async def grace(pod=pod):
            return (await cluster.refresh(pod))["metadata"].get("deletionGracePeriodSeconds")

        assert await eventually(grace) == expected


async def test_disable_eviction_bypasses_budgets_and_needs_its_own_right(cluster, serve, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node, (pod,) = await node_with_pods(cluster, "db", labels={"app": "db"})
    await cluster.run(manifests.pdb("db", min_available=1))
    rule = {"apiGroups": ["api.caretaker.internal"], "resources": ["drains"], "verbs": ["create"]}
    await cluster.grant("operator", [rule])
    body = {"nodes": [node], "force": True, "disableEviction": True}
    operator = {"Authorization": f"Bearer {cluster.sandbox.token('operator')}"}
    response = await api.post("/v1/drains", json=body, headers=operator)
    assert response.status_code == 403
    assert "override" in response.json()["detail"]
    assert not await is_cordoned(cluster, node)

    await drains.drained(api, node, disableEviction=True)
    assert not await cluster.exists(pod)
    assert not proxy.seen(**EVICTIONS)
    (deletion,) = proxy.seen(method="DELETE", path="/pods/db$")
    assert deletion.json()["preconditions"] == {"uid": pod["metadata"]["uid"]}


async def test_an_unreachable_node_is_named_and_skip_wait_ends_the_wait(cluster, api):
    node, (pod,) = await node_with_pods(cluster, "lost", stop_seconds="never")
    await cluster.set_node_ready(node, False)
    drain = await drains.start(api, node, gracePeriodSeconds=1)
    assert "skipWaitForDeleteTimeout" in (await drains.blocker(api, drain, "NodeUnreachable"))["message"]
    await drains.cancel(api, drain)
    final = await drains.drained(api, node, skipWaitForDeleteTimeout=2)
    assert any(f"{full_name(pod)} is not confirmed stopped" in warning for warning in final["warnings"])
    assert await cluster.exists(pod)
