"""Reading and editing the service's own records behind its back."""

from app.sandbox import manifests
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
