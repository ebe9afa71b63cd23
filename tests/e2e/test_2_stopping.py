from app.sandbox import manifests
from tests.e2e.scenes import SHARED, idle, patiently, pods_on, run, run_on, shell


async def test_a_drain_succeeds_only_after_the_process_has_ended(caretaker, cluster, result):
    machine, _ = await caretaker.machines()
    journal, may_end = f"{SHARED}/{cluster.id}.journal", f"{SHARED}/{cluster.id}.may-end"
    finish = (
        f"echo SIGTERM >> {journal}; until [ -e {may_end} ]; do sleep 1; done; echo exit >> {journal}; exit 0"
    )
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"echo preStop >> {journal}"]}}}
    careful = shell(f"trap '{finish}' TERM; sleep 3600 & wait", grace=900, lifecycle=hook)
    deaf = shell(f"trap '' TERM; while sleep 1; do : {cluster.id}; done", grace=5)
    pods = manifests.pod("careful", spec=careful), manifests.pod("deaf", spec=deaf)
    await run_on(cluster, machine, *pods)

    async def processes():
        return (await machine.run(f"pgrep -f '^sh -c .*{cluster.id}'")).split()

    async def only_the_careful_one_is_left():
        return await pods_on(cluster, machine) == ["careful"] and "SIGTERM" in await machine.run(
            f"cat {journal}"
        )

    assert len(await processes()) >= 2
    drain = await caretaker.drain(machine, force=True)
    await patiently(only_the_careful_one_is_left)
    assert (await caretaker.current(drain, wait="5s"))["state"] == "running"
    assert await processes()

    await machine.run(f"touch {may_end}")
    await caretaker.succeeded(drain)
    assert await processes() == []
    assert (await machine.run(f"cat {journal}")).split() == ["preStop", "SIGTERM", "exit"]
    result("A drain ran preStop and then SIGTERM, and went on running until the process had ended.")


async def test_a_pod_that_a_finalizer_holds_shows_how_its_process_ended(cluster):
    """What docs/changing/sandbox.md says of a real kubelet."""
    held = {"finalizers": ["example.com/hold"], "node": "node-1"}
    clean = await run(cluster, manifests.pod("clean", spec=idle(), **held))
    killed = await run(cluster, manifests.pod("killed", spec=shell("sleep 3600; true", grace=1), **held))

    async def ended():
        pods = [await cluster.refresh(pod) for pod in (clean, killed)]
        return all(pod["metadata"]["deletionGracePeriodSeconds"] == 0 for pod in pods) and pods

    await cluster.delete(clean)
    await cluster.delete(killed)
    assert [pod["status"]["phase"] for pod in await patiently(ended)] == ["Succeeded", "Failed"]
