"""A deleted drain is rolled back, whoever leads, and its finalizer blocks no uninstall."""

import pytest

from app.operations.finalizer import ROLLBACK_PATIENCE
from app.records.install import crds
from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support import drains, records, surges
from tests.support.records import FINALIZER
from tests.support.waiting import eventually


async def running_drain(api, cluster):
    node, _ = await drains.node_with_pods(cluster, cluster.unique("pod"), stop_seconds="never")
    await drains.until_cached(api, node, 1)
    drain = await drains.start(api, node)
    await eventually(lambda: drains.is_cordoned(cluster, node))
    return node, await records.finalizers_become(cluster, drain, [FINALIZER])


async def test_a_late_write_is_refused_and_a_drain_deleted_without_a_leader_is_rolled_back(
    cluster, serve, proxy
):
    app = await surges.deploy(cluster, "web", budget=1, manual=True)
    second = await cluster.add_node()
    old = await serve(kubeconfig=proxy.kubeconfig)
    delayed = proxy.hold(method="PATCH", path="/drains/", where=lambda sent: b"takenUpAt" not in sent.body)
    drain = await drains.start(old, app.node, second, surge=True)
    late = await delayed.reached()
    await old.stop()

    new = await serve()
    await app.newcomer()
    with pytest.raises(ApiError) as refusal:
        await cluster.patch(
            await records.stored(cluster, "Drain", drain["id"]), late.json(), "application/json-patch+json"
        )
    assert refusal.value.status == 422
    await new.stop()

    record = await records.stored(cluster, "Drain", drain["id"])
    assert [surge["replicas"] for surge in record["status"]["surges"]] == [1]
    await cluster.delete(record)
    assert await cluster.exists(record) and await app.count() == 2
    assert (await cluster.get("Node", second))["spec"]["taints"]
    await serve()
    await cluster.wait_gone(record)
    assert await app.count() == 1
    assert [(await cluster.get("Node", node))["spec"] for node in (app.node, second)] == [{}, {}]


async def test_the_finalizer_goes_with_the_ending_and_others_stay(api, cluster):
    _, record = await running_drain(api, cluster)
    drain = {"id": drains.name_of(record)}
    await cluster.patch(record, {"metadata": {"finalizers": ["example.com/backup", FINALIZER]}})
    await drains.cancel(api, drain)
    assert (await cluster.refresh(record))["metadata"]["finalizers"] == ["example.com/backup"]

    # As the first release leaves a drain that it finished after a rollback.
    await cluster.patch(record, {"metadata": {"finalizers": [FINALIZER]}})
    await records.finalizers_become(cluster, drain, [])


async def test_deleting_the_crd_rolls_a_running_drain_back(api, cluster):
    node, _ = await running_drain(api, cluster)
    await cluster.delete(crds()[0])
    await cluster.wait_gone(crds()[0])
    assert not await drains.is_cordoned(cluster, node)


async def test_a_replica_that_is_stopped_with_its_namespace_rolls_back_first(api, cluster):
    node, record = await running_drain(api, cluster)
    await cluster.delete(manifests.namespace(api.namespace))
    await api.stop()
    assert not await cluster.exists(record) and not await drains.is_cordoned(cluster, node)


async def test_a_deleted_namespace_is_not_blocked_when_nobody_can_roll_back(serve, cluster, clock):
    api = await serve()
    _, record = await running_drain(api, cluster)
    await api.stop()
    await serve(read_only=True, clock=clock)
    await cluster.delete(record)
    await cluster.delete(manifests.namespace(api.namespace))

    async def gone():
        clock.skip(ROLLBACK_PATIENCE)
        return not await cluster.exists(record)

    await eventually(gone)
