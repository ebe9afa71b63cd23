"""A cleanup of one namespace watches only that one."""

import asyncio

from app.cleanup.protection import KEEP
from app.cleanup.rules.ttl import Ttl
from app.cleanup.verdicts import Keep, Remove
from app.sandbox import manifests
from tests.support.cleanups import clean, ended, outcomes, preview, reaper_config, reaper_where
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
WHOLE = "^/api/v1/configmaps$"


def unfiltered(requests):
    """The app view has a watch of its own, by label."""
    return [request for request in requests if "labelSelector" not in request.query]


def ttl(*namespaces, kinds=("cm",)):
    return {"type": "ttl", "kinds": list(kinds), "namespaces": list(namespaces)}


async def test_it_lists_nothing_else_and_still_finds_a_protected_dependent(cluster, proxy, serve):
    owner = await cluster.create(manifests.config_map("owner", annotations=EXPIRED))
    await cluster.create(manifests.config_map("precious", owner=owner, annotations={KEEP: "true"}))
    await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    api = await serve(kubeconfig=proxy.kubeconfig)

    cleanup = await clean(api, ttl(cluster.namespace))

    assert await outcomes(api, cleanup) == {"old": "deleted", "owner": "kept"}
    assert not unfiltered(proxy.seen(path=WHOLE))
    assert len(proxy.seen(path=f"/{cluster.namespace}/configmaps$")) == 2  # one list, and the watch


async def test_its_watch_does_not_stand_in_for_another_namespace(cluster, proxy, serve):
    other = await cluster.add_namespace()
    await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    owner = await cluster.create(
        manifests.manifest("v1", "Secret", "owner", namespace=other, annotations=EXPIRED)
    )
    await cluster.create(
        manifests.config_map("precious", namespace=other, owner=owner, annotations={KEEP: "true"})
    )
    held = proxy.hold(method="DELETE", path="/configmaps/old$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await api.post("/v1/cleanups", json={"rule": ttl(cluster.namespace), "dryRun": False})
    await held.reached()

    for namespaces in ([other], [cluster.namespace, other]):
        cleanup = await clean(api, ttl(*namespaces, kinds=["secrets"]))
        assert await outcomes(api, cleanup) == {"owner": "kept"}


async def test_a_parent_of_the_same_kind_is_found_in_another_namespace(cluster, serve):
    other = await cluster.add_namespace()
    await cluster.create(manifests.config_map("there", namespace=other))
    for parent in ("there", "gone"):
        await cluster.create(manifests.config_map(f"of-{parent}", labels={"parent": parent, "at": other}))
    parent = {"kind": "cm", "nameLabel": "parent", "namespaceLabel": "at"}
    rule = ttl(cluster.namespace) | {"type": "missingParent", "parent": parent, "minAge": "0s"}
    api = await serve()

    assert await outcomes(api, await preview(api, rule)) == {"of-gone": "wouldDelete"}


async def test_a_rule_that_looks_elsewhere_without_saying_so_deletes_nothing(cluster, serve, monkeypatch):
    def judge(self, record, view, now):
        return Keep("it has a twin") if view["cm"].get(other, record.name) else Remove("NoTwin")

    other = await cluster.add_namespace()
    for namespace in (cluster.namespace, other):
        await cluster.create(manifests.config_map("twin", namespace=namespace, annotations=EXPIRED))
    monkeypatch.setattr(Ttl, "judge", judge)
    api = await serve()

    cleanup = await clean(api, ttl(cluster.namespace))

    assert await outcomes(api, cleanup) == {"twin": "kept"}


async def test_it_shares_the_watch_of_a_reaper(cluster, proxy, serve):
    await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    config = reaper_config(ttl(cluster.namespace), armed=False)
    api = await serve(kubeconfig=proxy.kubeconfig, config=config)
    await reaper_where(api, lambda reaper: reaper["lastPassAt"])

    assert (await clean(api, ttl(cluster.namespace)))["counts"] == {"deleted": 1}

    assert not proxy.watches(path="/namespaces/.*/configmaps$")


async def test_cleanups_of_many_namespaces_share_one_watch_beyond_the_first_few(cluster, proxy, serve):
    namespaces = [await cluster.add_namespace() for _ in range(7)]
    for each in namespaces:
        await cluster.create(manifests.config_map("old", namespace=each, annotations=EXPIRED))
    held = proxy.hold(method="DELETE", path="/configmaps/old$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    accepted = await asyncio.gather(
        *(api.post("/v1/cleanups", json={"rule": ttl(each), "dryRun": False}) for each in namespaces)
    )
    await eventually(lambda: held.hits == len(namespaces))

    assert len(proxy.watches(path="/namespaces/.*/configmaps$")) == 4
    assert len(unfiltered(proxy.watches(path=WHOLE))) == 1
    held.release()
    for each in accepted:
        assert (await ended(api, each))["counts"] == {"deleted": 1}
