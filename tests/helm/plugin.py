"""`kubectl caretaker` against an installed release, with only the rights that the chart gives."""

from tests.helm.chart import NAMESPACE
from tests.support.cluster import is_ready
from tests.support.plugin import PortForwards, finished, start_kubectl
from tests.support.waiting import eventually


async def assert_only_callers_reach_it(cluster, api, folder):
    sandbox, node = cluster.sandbox, await cluster.add_node(labels={"pool": "caretaker"})

    async def run(user, *words, status=0):
        flag = f"--kubeconfig={sandbox.kubeconfig_for(user)}"
        return await finished(
            await start_kubectl(sandbox.binary("kubectl"), folder, "caretaker", *words, flag), status
        )

    async def serving():
        return any(map(is_ready, await cluster.list("Pod", NAMESPACE)))

    await eventually(serving)
    mark = sandbox.audit_mark()
    async with PortForwards(cluster, api.url).on(node):
        said = await run("operator", "cordon", node)
    assert said.startswith(f"Context sandbox: remote mode, through the service {NAMESPACE}/caretaker.\n")
    assert [each.uri for each in sandbox.audit_entries(mark, user="operator") if each.code == 403] == []
    assert (await api.get(f"/v1/nodes/{node}")).json()["cordonedBy"] == "operator"
    assert "You may not list Services" in await run("nobody", "uncordon", node, status=1)
