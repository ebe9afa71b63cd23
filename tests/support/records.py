"""Reading and editing the service's own records behind its back."""

from app.sandbox import manifests
from tests.support.app_view import APP
from tests.support.waiting import eventually

API_VERSION = "caretaker.internal/v1"
FINALIZER = "caretaker.internal/rollback"


async def stored(cluster, kind, name):
    return await cluster.get(f"{API_VERSION}/{kind}", name, cluster.service_namespace)


async def all_stored(cluster, kind):
    records = await cluster.list(f"{API_VERSION}/{kind}", cluster.service_namespace)
    return {record["metadata"]["name"]: record for record in records}


async def edit(cluster, kind, name, **parts):
    return await cluster.patch(await stored(cluster, kind, name), parts)


async def plant(cluster, kind, name, **parts):
    record = manifests.manifest(API_VERSION, kind, name, namespace=cluster.service_namespace)
    return await cluster.create(record | parts)


async def finalizers_become(cluster, drain, expected):
    async def check():
        record = await stored(cluster, "Drain", drain["id"])
        return record["metadata"].get("finalizers", []) == expected and record

    return await eventually(check)


async def answer_where(api, path, condition):
    async def check():
        answer = (await api.get(path)).json()
        assert condition(answer), answer
        return answer

    return await eventually(check)


async def crash(cluster, app_id):
    """Gives the app a pod that was killed for its memory, which its history must record."""
    pod = await cluster.create(manifests.pod(app_id, node="nowhere", manual=True, labels={APP: app_id}))
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": manifests.timestamp()}}
    container = {"name": pod["spec"]["containers"][0]["name"], "image": "x", "imageID": "", "ready": False}
    await cluster.patch_status(
        pod, {"containerStatuses": [container | {"restartCount": 1, "lastState": killed}]}
    )
