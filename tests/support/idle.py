"""Driving idle leases through the API."""

from tests.support.waiting import eventually

LEASES = "/v1/idle-leases"


def idle_rule(cluster, **options):
    return {"type": "idle", "namespaces": [cluster.namespace], **options}


def reference(obj):
    return {
        "kind": obj["kind"],
        "namespace": obj["metadata"].get("namespace"),
        "name": obj["metadata"]["name"],
    }


async def register(api, name, *objects, status=200, headers=None, **terms):
    body = {"objects": list(map(reference, objects)), "idleAfter": 1, **terms}
    answer = await api.put(f"{LEASES}/{name}", json=body, headers=headers)
    assert answer.status_code == status, answer.text
    return answer.json()


async def touch(api, *names, addresses=()):
    """Returns `unknown`."""
    answer = await api.post(f"{LEASES}/touch", json={"names": names, "addresses": addresses})
    assert answer.status_code == 200, answer.text
    return answer.json()["unknown"]


async def states(api):
    return {lease["name"]: lease["state"] for lease in (await api.get(LEASES)).json()["items"]}


async def states_become(api, expected):
    async def check():
        assert await states(api) == expected
        return True

    await eventually(check)
