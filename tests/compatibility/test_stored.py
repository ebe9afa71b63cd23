"""What the first release stored opens whole, and it can finish and read what this release stored."""

from asyncio import gather

from app.sandbox import manifests
from tests.compatibility import first_release, scene, surface
from tests.support import cleanups, drains, records, surges
from tests.support.policies import EXPIRED, TTL, account, cluster_policy, may, policy, status_where
from tests.support.problems import problem
from tests.support.records import FINALIZER
from tests.support.replicas import roles
from tests.support.waiting import eventually


async def test_the_first_releases_records_give_the_answers_that_it_gave(api, serve, cluster):
    saved = first_release.fixture("stored")
    assert {record["kind"] for record in saved["records"]} == set(scene.KINDS)
    await api.stop()  # it has made the namespace and the CRDs
    await cluster.create_all(
        record | {"metadata": record["metadata"] | {"namespace": api.namespace}}
        for record in saved["records"]
    )
    api = await serve(read_only=True, retention=scene.DECADES, config=scene.configuration(saved["tenant"]))
    answers = await scene.answers(api, saved["answers"])
    for path, expected in saved["answers"].items():
        assert scene.like(expected, answers[path]) == expected, path
    assert "caretaker" not in str((await api.get("/v1/status")).json()["unreadable"])
    assert not any(
        each["unreadable"] for kind in ("drains", "cleanups") for each in answers[f"/v1/{kind}"]["items"]
    )


async def begin_surge(api, cluster, name):
    """A drain of two nodes that has cordoned, tainted and surged, and waits for a pod to become Ready."""
    app = await surges.deploy(cluster, name, budget=1, bounds=(1, 1), manual=True)
    await drains.until_cached(api, app.node, 1)
    drain = await drains.start(api, app.node, await cluster.add_node(), surge=True, reason="kernel")
    await records.answer_where(api, f"/v1/drains/{drain['id']}", lambda d: d["surges"] and d["blockers"])
    return app, drain


async def finish_surge(api, cluster, app, drain):
    await cluster.set_pod_ready(await app.newcomer(), True)
    await drains.ended(api, drain)
    for node in drain["nodes"]:
        assert (await cluster.get("Node", node["name"]))["spec"] == {"unschedulable": True}
    assert not await cluster.pods_on(app.node)
    await app.assert_as_before()


async def use_what_the_first_release_lacks(api, cluster, reaper):
    """Returns a finished cleanup with a new rule. The policy `reaper` has deleted one object, and is paused."""
    here = await cluster.add_namespace()
    ttl, names = TTL | {"namespaces": [here]}, ("paced", "warned")
    await gather(
        account(cluster, "janitor", may("list delete patch", "configmaps"), namespace=here),
        cluster.create_all(
            manifests.config_map(name, namespace=here, labels={name: "yes"}, annotations=EXPIRED)
            for name in names
        ),
    )
    paced = ttl | {"selector": "paced", "maxDeletionsPerHour": 5, "undoFor": "1d"}
    warned = TTL | {"selector": "warned", "warnBefore": "1h"}
    rule = {"type": "expression", "namespaces": [here], "kinds": ["cm"], "where": "false", "olderThan": 0}
    wide, _, cleanup = await gather(
        cluster.create(cluster_policy(reaper, paced, armed=True)),
        cluster.create(policy("warned", warned, namespace=here, armed=True)),
        cleanups.clean(api, rule),
    )
    await status_where(cluster, wide, lambda status: status["totals"]["deleted"] == 1)
    with_notice = f"metadata.name={here}.warned"
    await eventually(lambda: cluster.list("caretaker.internal/v1/Reaper", api.namespace, fields=with_notice))
    (await api.post(f"/v1/reapers/{reaper}/pause")).raise_for_status()
    await cluster.delete(wide)  # other tests share the cluster; its record stays
    return cleanup


async def test_each_release_finishes_what_the_other_began(
    cluster, serve, spawn, proxy, tmp_path, monkeypatch
):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")  # as in a pod; the kubeconfig names the server
    code, config = first_release.extract(tmp_path / "first"), scene.configuration(cluster.namespace)
    new = await serve(config=config, lease_duration=120)
    paths = await scene.fill(new, cluster)
    metrics = dict(surface.metric_facts((await new.get("/metrics")).text))
    assert surface.broken(first_release.fixture("floor")["metrics"], metrics) == {}
    paced = config["reapers"][0] | {"name": cluster.unique("paced")}
    unknown, (app, drain) = await gather(
        use_what_the_first_release_lacks(new, cluster, paced["name"]),
        begin_surge(new, cluster, "rolled-back"),
    )
    await records.finalizers_become(cluster, drain, [FINALIZER])

    # A rollback replaces the pods one by one, so the first release is up before this one stops.
    old = await first_release.start(
        spawn,
        code,
        config={"reapers": [*config["reapers"], paced]},
        kubeconfig=proxy.kubeconfig,
        retention_count=1,
    )
    seen = (await old.get(f"/v1/reapers/{paced['name']}")).json()
    assert seen["paused"] and seen["totals"] == {"deleted": 1, "failed": 0}
    assert len((await old.get("/v1/cleanups")).json()["items"]) == 2
    problem(await old.get(f"/v1/cleanups/{unknown['id']}"), 409, "unreadable-record")
    read_by_old = await scene.answers(old, paths)
    assert scene.like(read_by_old, await scene.answers(new, paths)) == read_by_old
    await new.stop()
    await roles(old)
    record = await records.finalizers_become(cluster, drain, [])
    await finish_surge(old, cluster, app, drain)

    # Had this release been killed instead, the finalizer would have stayed.
    await cluster.patch(record, {"metadata": {"finalizers": [FINALIZER]}})
    await drains.drained(old, await cluster.add_node())
    deletions = {"method": "DELETE", "path": f"/drains/{drain['id']}$"}
    await eventually(lambda: proxy.seen(**deletions))
    app, drain = await begin_surge(old, cluster, "upgraded")
    assert await cluster.exists(record)
    assert len(proxy.seen(**deletions)) <= 2 + len(proxy.seen(path="/drains", where=is_other_write))

    new = await serve(config=config)
    await old.stop()
    await finish_surge(new, cluster, app, drain)
    await cluster.wait_gone(record)


def is_other_write(request):
    return request.method in ("POST", "PATCH")
