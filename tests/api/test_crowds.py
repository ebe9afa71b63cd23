"""Many callers, and a cluster that does not answer them."""

import asyncio
import contextlib

from app.api.reviewer import REFUSAL_BURST
from app.sandbox import manifests
from tests.support import idle
from tests.support.problems import problem
from tests.support.raw_http import Raw, request


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def ask(api, target, token):
    async with Raw(api.base_url.port, request(target, token=token)) as connection:
        return (await connection.answer())[0]


async def test_waits_and_streams_are_capped_and_released_when_their_callers_hang_up(
    serve, cluster, sandbox, eventually
):
    api = await serve(max_connections=16)
    capacity, node = api.service.services.capacity, await cluster.add_node()
    await cluster.run(
        manifests.pod("stays", node=node, annotations={"sandbox.caretaker.internal/stop-seconds": "never"})
    )
    drain = (await api.post("/v1/drains", json={"nodes": [node], "force": True})).headers["Location"]
    targets = [f"{drain}?wait=1h", f"{drain}/events", f"/v1/tenants/{cluster.namespace}/pod-events"]
    async with contextlib.AsyncExitStack() as stack:
        callers = [
            await stack.enter_async_context(Raw(api.base_url.port, request(target, token=sandbox.token())))
            for target in (targets * 3)[:8]
        ]
        await eventually(lambda: capacity.waits.used == 8)
        for target in targets:
            refused = await api.get(target)
            assert "8 waits and streams are open" in problem(refused, 429, "busy")
            assert refused.headers["Retry-After"]
        assert (await api.get(drain)).json()["finishedAt"] is None
        for caller in callers:
            caller.hang_up()
        await eventually(lambda: (capacity.waits.used, capacity.requests.used) == (0, 0))
    assert (await api.get(drain, params={"wait": "10ms"})).json()["finishedAt"] is None
    assert "caretaker_pod_event_readers 0.0" in (await api.get("/metrics")).text


async def test_reviews_are_merged_and_bad_tokens_lock_out_no_good_caller(
    serve, proxy, sandbox, clock, eventually
):
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock, auth_cache_ttl="5m")
    capacity, held = api.service.services.capacity, proxy.hold(path="tokenreviews")
    async with Raw(api.base_url.port, request("/v1/status", token=sandbox.token())):
        await held.reached()
        crowd = asyncio.gather(*(ask(api, "/v1/status", sandbox.token()) for _ in range(50)))
        await eventually(lambda: capacity.requests.used == 51)
        assert held.hits == 1
    await held.reached(2)  # the caller that asked for all has hung up, so one other asks
    held.release()
    assert set(await crowd) == {200}
    assert (len(proxy.seen(path="tokenreviews")), len(proxy.seen(path="/subjectaccessreviews"))) == (2, 1)

    statuses, stop = [], asyncio.Event()

    async def flood(worker):
        async with Raw(api.base_url.port) as connection:
            while not stop.is_set():
                await connection.send(request("/v1/status", token=f"bad-{worker}-{len(statuses)}"))
                statuses.append((await connection.answer())[0])

    proxy.requests.clear()
    flooding = asyncio.gather(*map(flood, range(24)))
    try:
        await eventually(lambda: statuses.count(429) > 10 * REFUSAL_BURST)
        clock.skip(301)  # what was granted is reviewed again
        assert (await api.get("/v1/status")).status_code == 200
        assert await ask(api, "/v1/status", sandbox.token("kubectl")) == 200  # never seen before
    finally:
        stop.set()
        await flooding
    assert set(statuses) == {401, 429}
    assert len(proxy.seen(path="tokenreviews")) <= statuses.count(401) + 2 < len(statuses) / 2

    denied = [
        ask(api, f"/v1/tenants/t{n}/resources", sandbox.token("nobody")) for n in range(3 * REFUSAL_BURST)
    ]
    assert set(await asyncio.gather(*denied)) == {403, 429}


async def test_reads_answer_503_while_the_api_server_is_frozen(serve, proxy, sandbox, cluster):
    api = await serve(kubeconfig=proxy.kubeconfig, auth_cache_ttl="1h")
    reads = [
        lambda: api.get("/v1/nodes/absent"),
        lambda: api.get("/v1/drains/absent"),
        lambda: api.get("/v1/drains/absent?wait=1h"),
        lambda: api.get("/v1/drains/absent/events"),
        lambda: api.get("/v1/cleanups/absent/items"),
        *[lambda: api.post("/v1/drains/plan", json={"nodes": ["absent"]})] * 4,
    ]
    assert {(await read()).status_code for read in reads} == {404}
    reads += [lambda: api.get("/v1/reapers"), *[lambda: api.get("/v1/status", headers=bearer("new"))] * 3]
    proxy.silence()
    for answer in await asyncio.gather(*(read() for read in reads)):
        assert "did not answer within 4s" in problem(answer, 503, "cluster-unavailable"), answer.url
    assert (await api.get("/healthz")).status_code == 200


async def test_a_write_outlasts_a_slow_request_and_answers_503_only_if_the_api_server_is_frozen(
    serve, proxy, cluster, eventually
):
    api, node = await serve(kubeconfig=proxy.kubeconfig, auth_cache_ttl="1h"), await cluster.add_node()
    slow = proxy.hold(method="PATCH", path=f"/nodes/{node}")
    cordon = asyncio.create_task(api.post(f"/v1/nodes/{node}/cordon"))
    await eventually(lambda: len(proxy.seen(path="^/version")) >= 2)
    slow.release()
    assert (await cordon).status_code == 200

    lease = {
        "objects": [{"kind": "deploy", "namespace": cluster.namespace, "name": "absent"}],
        "idleAfter": 9,
    }
    writes = [
        lambda: api.post("/v1/drains", json={"nodes": ["absent"]}),
        lambda: api.post("/v1/drains/absent/cancel"),
        lambda: api.post("/v1/cleanups/absent/apply"),
        lambda: api.post("/v1/nodes/absent/cordon"),
        lambda: api.put("/v1/idle-leases/absent", json=lease),
        lambda: api.delete("/v1/idle-leases/absent"),
    ]
    assert {(await write()).status_code for write in writes} == {404}
    writes.append(lambda: api.post(f"/v1/nodes/{node}/uncordon"))
    frozen = proxy.hold(path="^/(version|api/|apis/(apps|caretaker))")
    for answer in await asyncio.gather(*(write() for write in writes)):
        assert "within 4s. The request may still" in problem(answer, 503, "cluster-unavailable"), answer.url
    requests = api.service.services.capacity.requests
    assert requests.used == len(writes)
    frozen.release()
    await eventually(lambda: requests.used == 0)
    assert not (await cluster.get("Node", node))["spec"].get("unschedulable")


async def test_a_touch_of_many_unknown_leases_costs_one_list_and_misses_no_new_lease(
    serve, proxy, cluster, eventually
):
    api, other = await serve(kubeconfig=proxy.kubeconfig), await serve()
    await eventually(lambda: proxy.silence_watches(path="/idleleases$"))
    await idle.register(other, "new", await cluster.create(manifests.config_map("used")), idleAfter="1h")
    unknown = [f"unknown-{n}" for n in range(2000)]
    proxy.requests.clear()
    answer = await api.post("/v1/idle-leases/touch", json={"names": [*unknown, "new"]})
    assert answer.json() == {"unknown": unknown}
    assert not proxy.seen(path="/idleleases/unknown")


async def test_metrics_can_be_made_to_need_the_right_to_get_their_url(serve, cluster, eventually):
    api = await serve(metrics_auth="kubernetes")
    del api.headers["Authorization"]
    problem(await api.get("/metrics"), 401, "unauthenticated")
    await cluster.create(manifests.manifest("v1", "ServiceAccount", "scraper"))
    scraper = bearer(await cluster.service_account_token("scraper"))
    refused = await api.get("/metrics", headers=scraper)
    assert "may not get the non-resource URL /metrics" in problem(refused, 403, "forbidden")

    rbac, name = "rbac.authorization.k8s.io", cluster.unique("scraper")
    rules = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    await cluster.create(manifests.manifest(f"{rbac}/v1", "ClusterRole", name, rules=rules))
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "scraper", "namespace": cluster.namespace}],
    }
    await cluster.create(manifests.manifest(f"{rbac}/v1", "ClusterRoleBinding", name, **binding))

    async def scraped():
        return "caretaker_leader" in (await api.get("/metrics", headers=scraper)).text

    await eventually(scraped)
    assert (await api.get("/healthz")).json() == {"status": "ok"}
