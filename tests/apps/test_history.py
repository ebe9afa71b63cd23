import time
from datetime import UTC, datetime, timedelta

from app.apps.recorder import WRITE_GAP
from app.cache.records.registry import record_name
from app.sandbox import manifests
from tests.support import records

ID = "app.kubernetes.io/instance"
START = datetime.now(UTC) - timedelta(minutes=30)


def at(second):
    return manifests.timestamp(START + timedelta(seconds=second))


def ended(second, reason="OOMKilled", code=137):
    return {
        "terminated": {"reason": reason, "exitCode": code, "message": "last words", "finishedAt": at(second)}
    }


async def add_pod(cluster, name, app):
    return await cluster.create(manifests.pod(name, node=f"{cluster.id}-away", manual=True, labels={ID: app}))


async def report(cluster, pod, restarts, state=None, last=None):
    status = {
        "name": "main",
        "image": manifests.IMAGE,
        "imageID": "",
        "ready": False,
        "restartCount": restarts,
    }
    status |= {"state": state or {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last or {}}
    await cluster.patch_status(pod, {"phase": "Running", "containerStatuses": [status]})


async def add_event(cluster, subject, reason, message, second=0):
    about = {
        "kind": subject["kind"],
        **{key: subject["metadata"][key] for key in ("name", "namespace", "uid")},
    }
    fields = {"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": at(second)}
    return await cluster.create(manifests.manifest("v1", "Event", cluster.unique("event"), count=1, **fields))


def reader(api, cluster, eventually):
    async def shows(path, fields, expected):
        async def check():
            response = await api.get(f"/v1/tenants/{cluster.namespace}/apps/{path}")
            assert response.status_code == 200, response.text
            items = response.json()["items"]
            assert [tuple(each[field] for field in fields.split()) for each in items] == expected
            return items

        return await eventually(check)

    return shows


async def test_records_are_made_once_and_outlast_restarts_the_pod_and_the_event(cluster, serve, eventually):
    api = await serve(lease_duration=2)
    shows = reader(api, cluster, eventually)
    pod = await add_pod(cluster, "hungry", "web")
    await report(cluster, pod, 0, state=ended(1))
    await shows("web/incidents", "reason count", [("OOMKilled", 1)])
    await report(cluster, pod, 0, last=ended(1))
    await report(cluster, pod, 1, state={"running": {"startedAt": at(2)}}, last=ended(1))
    deployment = await cluster.create(manifests.deployment("web", labels={ID: "web"}))
    scaled = [("manual", "Deployment", "ScalingReplicaSet", 1, None)]
    scaling = await shows("web/scaling-records", "type kind reason count ruleId", scaled)
    (event,) = [each for each in await cluster.list("Event") if each["reason"] == "ScalingReplicaSet"]
    assert scaling[0]["message"] == event["message"]
    killed = [("hungry", "main", "OOMKilled", "last words", 137, 1, at(1), at(1))]
    incident_fields = "pod container reason message exitCode count firstAt lastAt"
    await shows("web/incidents", incident_fields, killed)

    await api.stop()
    await report(cluster, await add_pod(cluster, "unwatched", "other"), 1, last=ended(5, "Error", 1))
    api = await serve(lease_duration=2)
    shows = reader(api, cluster, eventually)
    await shows("other/incidents", "pod reason", [("unwatched", "Error")])
    # Apps are stored in turn, so once this shows, all that was seen again at start has been stored.
    await report(cluster, await add_pod(cluster, "later", "marker"), 1, last=ended(6))
    await shows("marker/incidents", "pod", [("later",)])
    await shows("web/incidents", incident_fields, killed)
    assert await shows("web/scaling-records", "type kind reason count ruleId", scaled) == scaling

    await api.stop()
    await cluster.delete(pod, grace=0)
    await cluster.delete(deployment)
    await cluster.delete_all("Event", cluster.namespace)
    shows = reader(await serve(lease_duration=2), cluster, eventually)
    await shows("web/incidents", incident_fields, killed)
    assert await shows("web/scaling-records", "type kind reason count ruleId", scaled) == scaling


async def test_scaling_records_follow_their_events(cluster, proxy, serve, eventually):
    shows = reader(await serve(kubeconfig=proxy.kubeconfig), cluster, eventually)
    database = await cluster.create(manifests.statefulset("db", labels={ID: "db"}))
    await add_event(cluster, database, "SuccessfulCreate", "create Claim data-db-0 Pod db-0 success")
    await add_event(cluster, database, "FailedCreate", "not a scaling")

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 9}
    scaler = await cluster.create(
        manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)
    )
    event = await add_event(cluster, scaler, "SuccessfulRescale", "New size: 2")
    await shows("db/scaling-records", "type kind reason", [("manual", "StatefulSet", "SuccessfulCreate")])
    await cluster.patch(scaler, {"metadata": {"labels": {ID: "web", "rule_id": "cpu"}}})
    await shows("web/scaling-records", "type ruleId message count", [("hpa", "cpu", "New size: 2", 1)])
    await cluster.patch(event, {"count": 2, "message": "New size: 3", "lastTimestamp": at(1)})
    await shows("web/scaling-records", "message count lastAt", [("New size: 3", 2, at(1))])

    watch = {"path": "/events$", "query": {"fieldSelector": "involvedObject.kind=HorizontalPodAutoscaler"}}
    await eventually(lambda: proxy.silence_watches(**watch))
    await add_event(cluster, scaler, "SuccessfulRescale", "missed", 2)
    assert await proxy.expire_watches(**watch)
    await shows("web/scaling-records", "message count", [("missed", 1), ("New size: 3", 2)])

    # A replay is not in the order of versions, so one that is cut cannot be resumed from its last line.
    await eventually(lambda: proxy.silence_watches(**watch))
    await add_event(cluster, scaler, "SuccessfulRescale", "cut off", 3)
    sent = await add_event(cluster, scaler, "SuccessfulRescale", "sent", 4)
    await proxy.inject({"type": "ADDED", "object": sent}, **watch)
    earlier = [("missed",), ("New size: 3",)]
    await shows("web/scaling-records", "message", [("sent",), *earlier])
    await eventually(
        lambda: time.monotonic() - proxy.watches(**watch)[0].at > 0.7
    )  # long enough to be healthy
    proxy.drop_watches(**watch)
    await shows("web/scaling-records", "message", [("sent",), ("cut off",), *earlier])

    proxy.answer(500, method="PUT", path="/apphistories/", times=1)
    for second in range(10, 65):
        await add_event(cluster, scaler, "SuccessfulRescale", str(second), second)
    await shows("web/scaling-records", "message", [(str(second),) for second in range(64, 14, -1)])


async def test_many_crashes_make_few_writes_and_the_newest_fifty_stay(cluster, proxy, serve, eventually):
    shows = reader(await serve(kubeconfig=proxy.kubeconfig), cluster, eventually)
    pods = [await add_pod(cluster, f"pod-{number}", "web") for number in range(55)]
    for restarts in (1, 2):
        for number, pod in enumerate(pods):
            await report(cluster, pod, restarts, last=ended(100 * restarts + number, "Error", 1))
    newest = [(f"pod-{number}", at(200 + number)) for number in range(54, 4, -1)]
    await shows("web/incidents", "pod lastAt", newest)
    await report(cluster, pods[-1], 3, last=ended(300, "Error", 1))
    latest, *_ = await shows("web/incidents", "pod lastAt", [("pod-54", at(300)), *newest[1:]])
    assert (latest["count"], latest["firstAt"]) == (2, at(254)), (
        "its first crash was no longer among the newest"
    )

    writes = [each.at for each in proxy.seen(path="/apphistories") if each.method in ("POST", "PUT")]
    assert len(writes) - 1 <= (writes[-1] - writes[0]) / (0.9 * WRITE_GAP)


async def test_a_history_expires_only_if_its_app_is_really_gone(cluster, proxy, serve, eventually):
    await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m", retention=0.5)
    for path in ("/pods$", "/registeredapps$"):
        await eventually(lambda: proxy.silence_watches(path=path))  # noqa: B023

    async def plant(kind, app):
        name = record_name(cluster.namespace, app)
        spec = {"tenant": cluster.namespace, "id": app}
        return await records.plant(cluster, kind, name, spec=spec, status={})

    await add_pod(cluster, "pod", "deployed")
    await plant("RegisteredApp", "registered")
    odd = await records.plant(cluster, "AppHistory", "odd", spec={"tenant": "a/b", "id": "="}, status={})
    *kept, gone = [await plant("AppHistory", app) for app in ("deployed", "registered", "vanished")]

    await cluster.wait_gone(odd)
    await cluster.wait_gone(gone)
    assert list((await records.all_stored(cluster, "AppHistory")).values()) == kept
