"""A real restore, in a control plane of its own, since it would undo other tests' work."""

import asyncio

import pytest

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.support import drains


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        yield sandbox


async def test_the_service_follows_a_restored_etcd_that_has_passed_its_old_revision(
    sandbox, cluster, proxy, serve, eventually
):
    async def shows(*names):
        answer = await api.get("/v1/nodes")
        return answer.is_success and {node["name"] for node in answer.json()["items"]} == set(names)

    restored = await cluster.add_node("restored")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await asyncio.to_thread(sandbox.back_up_etcd)
    await cluster.delete(manifests.node(restored))
    lost = await cluster.create(manifests.node(cluster.unique("lost")))
    await eventually(lambda: shows(lost["metadata"]["name"]))

    outage = proxy.hold()
    await asyncio.to_thread(sandbox.restore_etcd)
    revision = 0
    while revision < int(lost["metadata"]["resourceVersion"]) + 20:
        filler = await cluster.create(manifests.config_map(cluster.unique("filler")))
        revision = int(filler["metadata"]["resourceVersion"])
    outage.release()
    await eventually(lambda: proxy.watches(path="/nodes$"))
    assert await shows(lost["metadata"]["name"]), "the watch resumed, and nothing told it of the restore"

    assert (await api.post(f"/v1/nodes/{restored}/cordon", json={})).status_code == 200
    await eventually(lambda: shows(restored))
    await drains.drained(api, restored)
