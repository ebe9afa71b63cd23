import asyncio
import json
from datetime import UTC, datetime, timedelta

from app.operations.expiry import expired
from app.operations.store import Summary
from app.sandbox import manifests
from tests.support.problems import problem

DRAIN = "caretaker.internal/v1/Drain"


async def slow_drain(cluster):
    """A request whose drain runs until the returned pod is removed."""
    node = await cluster.add_node()
    pod = await cluster.run(manifests.pod(cluster.unique("pod"), node=node, stop_seconds="never"))
    return {"nodes": [node], "force": True}, pod


async def start(api, body, **options):
    response = await api.post("/v1/drains", json=body, **options)
    assert response.status_code == 202, response.text
    return response.headers["Location"]


async def quick_drain(api, cluster):
    location = await start(api, {"nodes": [await cluster.add_node()]})
    drain = (await api.get(location, params={"wait": "60s"})).json()
    assert drain["state"] == "succeeded"
    return drain["id"]


async def stored(cluster):
    return await cluster.list(DRAIN, cluster.service_namespace)


async def cordoned(cluster, body):
    return (await cluster.get("Node", body["nodes"][0]))["spec"].get("unschedulable", False)


async def evicted(cluster, pod):
    return "deletionTimestamp" in (await cluster.refresh(pod))["metadata"]


async def test_an_operation_is_stored_before_its_202(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    body = {"nodes": [await cluster.add_node()]}
    proxy.answer(500, method="POST", path="/drains$", times=1)
    problem(await api.post("/v1/drains", json=body), 503, "cluster-unavailable")
    assert not await stored(cluster) and not await cordoned(cluster, body)

    location = await start(api, body)
    [record] = await stored(cluster)
    assert location == f"/v1/drains/{record['metadata']['name']}"
    assert record["spec"]["requestedBy"] == "admin"


async def test_an_idempotency_key_names_one_operation(serve, cluster, proxy, sandbox):
    api = await serve(kubeconfig=proxy.kubeconfig)
    body, key = {"nodes": [await cluster.add_node()]}, {"Idempotency-Key": "first"}
    answers = await asyncio.gather(*(api.post("/v1/drains", json=body, headers=key) for _ in range(8)))
    [location] = {answer.headers["Location"] for answer in answers}
    assert sorted(answer.json()["replayed"] for answer in answers) == [False] + [True] * 7
    assert not (await api.get(location, params={"wait": 60})).json()["replayed"]
    assert "replayed" not in str(await stored(cluster))
    assert await start(api, {**body, "timeout": "1h"}, headers=key) == location  # the default, spelt out
    problem(
        await api.post("/v1/drains", json={**body, "force": True}, headers=key), 422, "idempotency-key-reused"
    )

    lost = {"Idempotency-Key": "answer lost"}
    proxy.drop(after_forwarding=True, method="POST", path="/drains$", times=1)
    problem(await api.post("/v1/drains", json=body, headers=lost), 503, "cluster-unavailable")
    await api.get(await start(api, body, headers=lost), params={"wait": 60})
    assert len(await stored(cluster)) == 2

    await api.stop()
    api = await serve()
    replay = await api.post("/v1/drains", json=body, headers=key)
    assert (replay.headers["Location"], replay.json()["replayed"]) == (location, True)
    other_user = {**key, "Authorization": f"Bearer {sandbox.token('kubectl')}"}
    assert await start(api, body, headers=other_user) != location


async def test_waits_and_events_follow_an_operation_to_its_end(api, cluster, eventually):
    body, pod = await slow_drain(cluster)
    location = await start(api, body)
    await eventually(lambda: evicted(cluster, pod))
    assert (await api.get(location, params={"wait": "200ms"})).json()["finishedAt"] is None

    waiting, events = asyncio.create_task(api.get(location, params={"wait": "1m"})), []
    async with api.stream("GET", f"{location}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
                await cluster.delete(pod, grace=0)
    assert events[0]["finishedAt"] is None
    assert (events[-1]["state"], events[-1]["progress"]) == ("succeeded", {"total": 1, "done": 1})
    assert (await waiting).json() == events[-1]
    assert (await api.get(f"{location}/events")).text.count("data: ") == 1
    assert (await api.post(f"{location}/cancel")).json() == events[-1]


async def test_cancelling_is_idempotent_and_deleting_the_record_cancels_too(api, cluster, eventually):
    body, pod = await slow_drain(cluster)
    location = await start(api, body)
    await eventually(lambda: evicted(cluster, pod))
    assert (await api.post(f"{location}/cancel")).status_code == 200
    drain = (await api.get(location, params={"wait": 60})).json()
    assert (drain["state"], drain["cancelledBy"]) == ("cancelled", "admin")
    assert (await api.post(f"{location}/cancel")).json() == drain
    assert not await cordoned(cluster, body)

    location = await start(api, body)
    await eventually(lambda: cordoned(cluster, body))
    async with api.stream("GET", f"{location}/events") as stream:
        await cluster.delete_all(DRAIN, api.namespace)
        assert b"succeeded" not in await stream.aread()

    async def uncordoned():
        return not await cordoned(cluster, body)

    await eventually(uncordoned)
    problem(await api.get(location), 404, "not-found")


async def test_a_burst_cannot_pass_the_limit_on_unfinished_operations(serve, cluster):
    api = await serve(max_unfinished_operations=2)
    bodies = [body for body, _ in await asyncio.gather(*(slow_drain(cluster) for _ in range(5)))]
    answers = await asyncio.gather(*(api.post("/v1/drains", json=body) for body in bodies))
    answers.sort(key=lambda answer: answer.status_code)
    assert [answer.status_code for answer in answers] == [202, 202, 429, 429, 429]
    problem(answers[-1], 429, "busy")
    assert answers[-1].headers["Retry-After"]
    await api.post(f"{answers[0].headers['Location']}/cancel")
    await api.get(answers[0].headers["Location"], params={"wait": 60})
    await start(api, json.loads(answers[-1].request.content))


async def test_finished_operations_expire_by_count_and_then_by_age(serve, cluster, eventually):
    async def only(*names):
        return {record["metadata"]["name"] for record in await stored(cluster)} == set(names)

    api = await serve(retention_count=2)
    running = (await start(api, (await slow_drain(cluster))[0])).rpartition("/")[2]
    finished = [await quick_drain(api, cluster) for _ in range(3)]
    await eventually(lambda: only(running, *finished[1:]))
    await api.stop()
    api = await serve(retention="1s")
    await start(api, {"nodes": [await cluster.add_node()]})
    await eventually(lambda: only(running))


def test_expiry_names_the_next_moment_to_look():
    now, hour = datetime(2027, 1, 1, tzinfo=UTC), timedelta(hours=1)
    summaries = [Summary(now, f"{age}h", "failed", now - age * hour) for age in (1, 2, 3)]
    assert expired(summaries, 3 * 3600, 10, now) == (["3h"], now + hour)
    assert expired(summaries, 3 * 3600, 1, now) == (["2h", "3h"], now + 2 * hour)


async def test_operations_are_listed_newest_first_and_by_kubectl(api, cluster, sandbox, tmp_path):
    ids = [await quick_drain(api, cluster) for _ in range(3)]
    unreadable = manifests.manifest(
        "caretaker.internal/v1", "Drain", "edited", namespace=api.namespace, spec={}
    )
    await cluster.create(unreadable)
    first = (await api.get("/v1/drains", params={"limit": 2})).json()
    await quick_drain(api, cluster)  # a newcomer must not shift the next page
    second = (await api.get("/v1/drains", params={"limit": 2, "cursor": first["next"]})).json()
    assert [each["id"] for each in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert (await api.get("/v1/drains", params={"state": "failed"})).json() == {"items": [], "next": None}
    problem(await api.get("/v1/drains/edited"), 409, "unreadable-record")

    kubectl = await asyncio.create_subprocess_exec(
        sandbox.binary("kubectl"),
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--cache-dir={tmp_path}",
        "get",
        "drains",
        ids[0],
        "-n",
        api.namespace,
        stdout=asyncio.subprocess.PIPE,
    )
    header, row = (await kubectl.communicate())[0].decode().splitlines()
    assert " ".join(header.split()) == "NAME STATE FIRST NODE DONE TOTAL BLOCKED BY REQUESTED BY AGE"
    assert row.split()[:6] == [ids[0], "succeeded", f"{cluster.id}-node-1", "0", "0", "admin"]
