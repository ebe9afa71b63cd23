"""Driving cleanups and reapers through the API."""

import secrets

from tests.support.waiting import eventually, patiently


async def submit(api, path, **options):
    """The key keeps a repeated request from starting a second cleanup."""
    return await patiently(api.post, path, headers={"Idempotency-Key": secrets.token_hex(8)}, **options)


async def ended(api, accepted):
    assert accepted.status_code == 202, accepted.text
    cleanup = (await patiently(api.get, accepted.headers["location"], params={"wait": "80s"})).json()
    assert cleanup["finishedAt"], cleanup
    return cleanup


async def preview(api, rule):
    return await ended(api, await submit(api, "/v1/cleanups", json={"rule": rule}))


async def clean(api, rule):
    return await ended(api, await submit(api, "/v1/cleanups", json={"rule": rule, "dryRun": False}))


async def apply(api, cleanup):
    return await ended(api, await submit(api, f"/v1/cleanups/{cleanup['id']}/apply"))


async def items(api, cleanup):
    """By name."""
    answer = await patiently(api.get, f"/v1/cleanups/{cleanup['id']}/items", params={"limit": 10_000})
    return {item["name"]: item for item in answer.json()["items"]}


async def outcomes(api, cleanup):
    return {name: item["outcome"] for name, item in (await items(api, cleanup)).items()}


def reaper_config(rule, *, armed=True, name="reaper", **options):
    return {"reapers": [{"name": name, "armed": armed, "rule": rule, **options}]}


async def reaper_where(api, condition, name="reaper"):
    async def check():
        reaper = (await patiently(api.get, f"/v1/reapers/{name}")).json()
        assert condition(reaper), reaper
        return reaper

    return await eventually(check)


async def cached(api, kind, count):
    """Waits until the service holds at least so many objects of a kind."""

    async def check():
        caches = (await api.get("/v1/status")).json()["caches"]
        return any(cache["kind"] == kind and cache["fresh"] and cache["count"] >= count for cache in caches)

    await eventually(check)


async def names(cluster, kind, namespace=None):
    return {obj["metadata"]["name"] for obj in await cluster.list(kind, namespace)}
