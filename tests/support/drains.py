"""Starting and following drains over HTTP, and the scenes that drain tests share."""

from datetime import datetime

from prometheus_client.parser import text_string_to_metric_families

from app.sandbox import manifests
from tests.support.cleanups import submit
from tests.support.waiting import eventually

EVICTIONS = {"method": "POST", "path": "/eviction$"}  # for the proxy's rules


def name_of(obj):
    return obj["metadata"]["name"]


def full_name(obj):
    return f"{obj['metadata']['namespace']}/{name_of(obj)}"


def evicted(proxy):
    """The pods' names, one for each eviction that was sent."""
    return [request.json()["metadata"]["name"] for request in proxy.seen(**EVICTIONS)]


async def node_with_pods(cluster, *names, **options):
    """A new node, and Ready pods on it. They have no controller, so a drain needs `force`."""
    node = await cluster.add_node()
    pods = await cluster.create_all(manifests.pod(name, node=node, **options) for name in names)
    return node, [await cluster.wait_ready(pod) for pod in pods]


async def is_cordoned(cluster, node):
    return (await cluster.get("Node", node))["spec"].get("unschedulable", False)


async def is_untouched(cluster, pod):
    return await cluster.exists(pod) and "deletionTimestamp" not in (await cluster.refresh(pod))["metadata"]


async def let_stop(cluster, pod):
    """Ends a pod with `stop_seconds="never"`, once something has made it terminate."""

    async def terminating():
        return "deletionTimestamp" in (await cluster.refresh(pod))["metadata"]

    await eventually(terminating)
    await cluster.delete(pod, grace=0)


async def until_cached(api, node, pod_count):
    async def cached():
        return (await api.get(f"/v1/nodes/{node}")).json().get("podCount") == pod_count

    await eventually(cached)


async def start(api, *nodes, **options):
    """Starts a drain, with `force` unless told otherwise."""
    body = {"force": True, **({"nodes": list(nodes)} if nodes else {}), **options}
    response = await submit(api, "/v1/drains", json=body)
    assert response.status_code == 202, response.text
    return response.json()


async def current(api, drain, **query):
    async def answered():  # on a busy machine, a slow API server makes for a 503
        response = await api.get(f"/v1/drains/{drain['id']}", params=query)
        assert response.status_code != 503, response.text
        return response.json()

    return await eventually(answered)


async def ended(api, drain, state="succeeded"):
    final = await current(api, drain, wait="45s")
    assert final["state"] == state, final
    return final


async def drained(api, *nodes, **options):
    return await ended(api, await start(api, *nodes, **options))


async def cancel(api, drain):
    """Only for a drain that cannot finish by itself, since any other races with the cancel."""
    (await api.post(f"/v1/drains/{drain['id']}/cancel")).raise_for_status()
    return await ended(api, drain, "cancelled")


async def blocker(api, drain, reason):
    """Waits for a blocker with this reason, and returns it."""

    async def found():
        state = await current(api, drain)
        matching = [each for each in state["blockers"] if each["reason"] == reason]
        assert matching, state
        return matching[0]

    return await eventually(found)


def seconds_taken(drain):
    began, finished = (datetime.fromisoformat(drain[key]) for key in ("startedAt", "finishedAt"))
    return (finished - began).total_seconds()


async def metric(api, name, **labels):
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    (value,) = [
        s.value for family in families for s in family.samples if (s.name, s.labels) == (name, labels)
    ]
    return value
