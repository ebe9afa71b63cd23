import asyncio

from app.sandbox import manifests
from tests.support.cleanups import reaper_where

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}


async def test_reaper_works_while_others_are_halted_or_hang_in_their_deletes(cluster, proxy, serve):
    kinds = {"hanging": "configmaps", "forbidden": "services", "unknown": "nothings", "healthy": "secrets"}
    reapers = [
        {
            "name": name,
            "armed": True,
            "rule": {"type": "ttl", "namespaces": [cluster.namespace], "kinds": [kind]},
        }
        for name, kind in kinds.items()
    ]
    maps = await asyncio.gather(
        *(cluster.create(manifests.config_map(f"m{n}", annotations=EXPIRED)) for n in range(80))
    )
    hanging = proxy.hold(method="DELETE", path="/configmaps/")
    proxy.answer(403, method="GET", path="/services$")
    api = await serve(kubeconfig=proxy.kubeconfig, config={"reapers": reapers})
    await hanging.reached()
    await reaper_where(api, lambda reaper: "403" in (reaper["haltReason"] or ""), "forbidden")
    await reaper_where(api, lambda reaper: "nothings" in (reaper["haltReason"] or ""), "unknown")

    await cluster.wait_gone(
        await cluster.create(manifests.manifest("v1", "Secret", "old", annotations=EXPIRED))
    )

    # No hanging request had to time out, and be sent again, to make room.
    assert len({request.path for request in hanging.requests}) == hanging.hits < len(maps)
    hanging.release()
    await cluster.wait_gone(*maps)
