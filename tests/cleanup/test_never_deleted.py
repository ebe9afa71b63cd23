"""Random objects, changes and faults, against a model of what may be deleted."""

import asyncio
import random
from contextlib import suppress

import pytest

from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support.cleanups import reaper_where
from tests.support.waiting import eventually

KEEP, EXPIRES = "caretaker.internal/keep", "caretaker.internal/expires"
PAST, FUTURE = "2020-01-01", "2999-01-01"
WATCHED = "/(configmaps|secrets)$"


def is_garbage(obj, namespace):
    metadata = obj["metadata"]
    labels, notes = metadata.get("labels", {}), metadata.get("annotations", {})
    allowed = (
        metadata["namespace"] == namespace and labels.get("tier") == "ci" and notes.get(KEEP, PAST) == PAST
    )
    return allowed and (notes.get(EXPIRES) == PAST or labels.get("parent") == "gone")


class World:
    """Remembers the last version that it wrote of each object. One that is not garbage must still be there."""

    def __init__(self, cluster, seed, outside):
        self.cluster, self.rng, self.outside = cluster, random.Random(seed), outside
        self.written = {}
        self._lock = asyncio.Lock()

    def _marks(self):
        pick = self.rng.choice
        return {
            "labels": {
                "tier": pick(["ci"] * 4 + ["production", None]),
                "parent": pick(["gone", "gone", "alive", "", None]),
                "service": pick(["unlistable", None]),
            },
            "annotations": {
                KEEP: pick([None] * 5 + [PAST, "true", FUTURE, "perhaps"]),
                EXPIRES: pick([PAST, PAST, FUTURE, "03/04/2020", None]),
            },
        }

    async def add(self, name, **labels):
        namespace = self.rng.choice([self.cluster.namespace] * 5 + [self.outside])
        marks = self._marks()
        marks["labels"] |= labels
        given = {part: {k: v for k, v in values.items() if v is not None} for part, values in marks.items()}
        self.written[name] = await self.cluster.create(
            manifests.config_map(name, namespace=namespace, **given)
        )

    async def change(self, name):
        async with self._lock:
            before = await self.check(name)
            if self.rng.random() < 0.3:
                await self.cluster.delete(before)
                await self.add(name)
            else:
                with suppress(ApiError):  # reaped already; the next check says whether it was garbage
                    self.written[name] = await self.cluster.patch(before, {"metadata": self._marks()})

    async def check(self, name):
        obj = self.written[name]
        assert is_garbage(obj, self.cluster.namespace) or await self.cluster.exists(obj), obj
        return obj

    async def until_garbage_is_gone(self):
        async def gone():
            async with self._lock:
                left = await self.cluster.list("ConfigMap")
                return not any(is_garbage(obj, self.cluster.namespace) for obj in left)

        await eventually(gone)


def inject_fault(proxy, rng):
    html = {"body": "<html>Sign in</html>", "content_type": "text/html"}
    answer = rng.choice([{"status": 403}, {"status": 500}, {"status": 404, **html}, {"status": 200, **html}])
    rng.choice(
        [
            lambda: (
                proxy.answer(**answer, times=1, method="GET", path=WATCHED),
                proxy.drop_watches(path=WATCHED),
            ),
            lambda: proxy.answer(**answer, times=2, method="GET", path="/secrets/"),
            lambda: proxy.answer(**answer, times=2, method="DELETE"),
            lambda: proxy.drop(after_forwarding=rng.random() < 0.5, times=1, method="DELETE"),
            lambda: proxy.silence_watches(path=rng.choice(["/secrets$", "/configmaps$"])),
        ]
    )()


@pytest.mark.parametrize("seed", [1, 2])
async def test_nothing_protected_out_of_scope_or_unknown_is_ever_deleted(cluster, proxy, serve, seed):
    world, rng = World(cluster, seed, await cluster.add_namespace()), random.Random(-seed - 100)
    await cluster.create(manifests.manifest("v1", "Secret", "alive"))
    scope = {"namespaces": [cluster.namespace], "kinds": ["configmaps"], "selector": "tier=ci"}
    orphans = {"type": "missingParent", "minAge": 0, **scope}
    rules = {
        "expired": {"type": "ttl", **scope},
        "orphans": orphans | {"parent": {"kind": "secrets", "nameLabel": "parent"}},
        "blind": orphans | {"parent": {"kind": "services", "nameLabel": "service"}},
    }
    proxy.answer(rng.choice([403, 500]), method="GET", path="/services$")
    reapers = [{"name": name, "armed": True, "every": 0.5, "rule": rule} for name, rule in rules.items()]
    api = await serve(kubeconfig=proxy.kubeconfig, config={"reapers": reapers}, watch_silence=2)
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"], "orphans")

    async def change_before_the_delete(request):
        if (name := request.path.rpartition("/")[2]) in world.written:
            await world.change(name)

    for round_number in range(4):
        racing = proxy.before(change_before_the_delete, times=3, method="DELETE", path="/configmaps/")
        inject_fault(proxy, rng)
        for step in range(30):
            name = f"o{round_number}-{step}"
            if step % 10 == 5:  # a parent that a lagging cache does not know
                await cluster.create(manifests.manifest("v1", "Secret", name))
                await world.add(name, parent=name)
            elif step % 3:
                await world.change(rng.choice(sorted(world.written)))
            else:
                await world.add(name)
        inject_fault(proxy, rng)
        await world.until_garbage_is_gone()
        racing.remove()

    for name in world.written:
        await world.check(name)
    assert [request for request in proxy.seen(method="DELETE") if request.status == 200]
    assert sum(not is_garbage(obj, cluster.namespace) for obj in world.written.values()) > 10
