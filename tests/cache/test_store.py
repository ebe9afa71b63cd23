import itertools
import random

import msgspec
import pytest

from app.cache import live
from app.cache.kinds import PODS
from app.cache.store import Store
from app.cache.table import Table

NAMESPACES, NODES, OWNERS = ["a", "b"], ["", "n1", "n2"], ["o1", "o2", "o3"]


def random_pod(chance, version):
    namespace, name = chance.choice(NAMESPACES), f"p{chance.randrange(6)}"
    owners = [
        {"apiVersion": "v1", "kind": "X", "name": uid, "uid": uid}
        for uid in chance.sample(OWNERS, chance.randrange(3))
    ]
    metadata = {
        "namespace": namespace,
        "name": name,
        "uid": f"{namespace}{name}-{chance.randrange(2)}",
        "resourceVersion": str(version),
        "ownerReferences": owners,
        "labels": {"app": "web"},
    }
    return live.record_from(
        PODS, msgspec.json.encode({"metadata": metadata, "spec": {"nodeName": chance.choice(NODES)}})
    )


def uids(pods):
    return sorted(pod.uid for pod in pods)


@pytest.mark.parametrize("seed", range(5))
async def test_indexes_and_listeners_always_agree_with_a_scan(seed):
    chance, versions = random.Random(seed), itertools.count(1)
    store, model, heard = Store(PODS, 60), {}, {}

    def listen(old, new):
        if old:
            del heard[old.uid]
        if new:
            heard[new.uid] = new

    store.follow(listen)
    for _ in range(300):
        pod, step = random_pod(chance, next(versions)), chance.random()
        if step < 0.6:
            store.put(pod)
            model[pod.full_name] = pod
        elif step < 0.95:
            store.remove(pod.namespace, pod.name)
            model.pop(pod.full_name, None)
        else:
            model = {name: kept for name, kept in model.items() if chance.random() < 0.5} | {
                pod.full_name: pod
            }
            table = Table(PODS.indexes)
            for kept in model.values():
                table.put(kept)
            await store.swap(table)
        pods = model.values()
        assert len(store) == len(model)
        assert heard == {p.uid: p for p in store} == {p.uid: p for p in pods}
        for namespace in NAMESPACES:
            assert uids(store.in_namespace(namespace)) == uids(p for p in pods if p.namespace == namespace)
        for node in NODES:
            assert uids(store.indexed("node", node)) == uids(p for p in pods if p.node == node)
        for owner in OWNERS:
            assert uids(store.indexed("owner", owner)) == uids(p for p in pods if owner in uids(p.owners))


def test_replicas_share_what_they_have_in_common():
    first, second = (random_pod(random.Random(seed), seed) for seed in (1, 2))
    assert first.labels is second.labels
    assert first.placement is second.placement


def test_a_failing_listener_does_not_blind_the_next():
    store, heard = Store(PODS, 60), []
    store.follow(lambda old, new: 1 / 0)
    store.follow(lambda old, new: heard.append(new))
    store.put(pod := random_pod(random.Random(0), 1))
    assert heard == [pod]
