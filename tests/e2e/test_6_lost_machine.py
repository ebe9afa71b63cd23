import time

from app.sandbox import manifests
from tests.e2e.scenes import idle, pods_on, run_on
from tests.support.drains import name_of


async def test_a_killed_machine_is_reported_as_unreachable(caretaker, cluster, result):
    await caretaker.spread()
    _, machine = await caretaker.machines()
    await run_on(cluster, machine, manifests.deployment("web", spec=idle()))
    (pod,) = await cluster.list("Pod")

    await machine.run("sync")  # a damaged disk is not what this tests
    await machine.kill()  # and the leader with it
    killed = time.monotonic()
    drain = await caretaker.drain(machine)
    blocker = await caretaker.blocker(drain, "NodeUnreachable", name_of(pod))
    seconds = time.monotonic() - killed

    assert blocker["waitingHelps"] is False
    node = await cluster.get("Node", machine.name)
    assert "node.kubernetes.io/unreachable" in [taint["key"] for taint in node["spec"]["taints"]]
    assert await cluster.exists(pod)
    assert (await caretaker.current(drain))["state"] == "running"

    machine.start()
    await caretaker.succeeded(drain)
    assert await pods_on(cluster, machine) == []
    result(
        f"NodeUnreachable came {seconds:.0f} s after the leader's machine was killed. The drain ended once it was back."
    )
