from app.sandbox import manifests
from tests.e2e.scenes import SHARED, kubectl, patiently, pods_on, run, run_on, shell
from tests.support.cluster import is_ready

# It needs longer to start than to stop. On a quick machine the control might otherwise lose nothing.
SERVER = """
trap 'exit 0' TERM
sleep 12 & wait
mkdir /www; hostname > /www/index.html; httpd -p 8080 -h /www
sleep 3600 & wait
"""
# Each request has a connection of its own and no second try. It logs the pod that answered.
CLIENT = """
for request in $(seq 5000); do
    timeout 5 wget -q -O - {url} 2> /dev/null || echo failed
    usleep 100000
done >> {log}
"""


async def calls_during(move, caretaker, cluster, *, budget):
    """Moves a one-replica server off its node, and returns how many requests failed and how many were sent."""
    source, target = await caretaker.machines()
    server = shell(
        SERVER,
        readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
        # Any server needs this: kube-proxy hears of an eviction no sooner than the kubelet does.
        lifecycle={"preStop": {"sleep": {"seconds": 8}}},
    )
    (web,) = await run_on(cluster, source, manifests.deployment("web", spec=server))
    (old,) = await cluster.list("Pod", labels="app=web")
    if budget:
        await run(cluster, manifests.pdb("web", min_available=1))
    spec = {"selector": {"app": "web"}, "ports": [{"port": 8080}]}
    service = await cluster.create(manifests.manifest("v1", "Service", "web", spec=spec))
    log = f"{SHARED}/{cluster.id}.calls"
    client = shell(CLIENT.format(url=f"http://{service['spec']['clusterIP']}:8080/", log=log), grace=1)

    async def routed():
        return service["spec"]["clusterIP"] in await target.run("iptables-save -t nat")

    async def serving():
        return [pod for pod in await cluster.list("Pod", labels="app=web") if is_ready(pod)]

    async def answered_by(pod):
        async def twenty_in_a_row():
            calls = (await target.run(f"cat {log}")).split()
            assert calls[-20:] == [pod["metadata"]["name"]] * 20, calls[-20:]
            return calls

        return await patiently(twenty_in_a_row)

    await patiently(routed)
    await run(cluster, manifests.pod("client", node=target.name, spec=client))
    assert "failed" not in await answered_by(old)

    await move(source)
    assert await pods_on(cluster, source) == []
    (new,) = await patiently(serving)
    calls = await answered_by(new)
    assert (await cluster.refresh(web))["spec"]["replicas"] == 1
    return calls.count("failed"), len(calls)


async def test_a_surge_loses_no_request(caretaker, cluster, result):
    async def surge(machine):
        await caretaker.succeeded(await caretaker.drain(machine, surge=True))

    failed, sent = await calls_during(surge, caretaker, cluster, budget=True)
    assert failed == 0
    result(f"With surge, {failed} of {sent} requests failed.")


async def test_the_control_kubectl_without_the_budget_loses_some(caretaker, cluster, result):
    async def drain(machine):
        await kubectl(cluster, "drain", machine.name)

    failed, sent = await calls_during(drain, caretaker, cluster, budget=False)
    assert failed > 0
    result(f"With kubectl drain and no budget, {failed} of {sent} requests failed.")
