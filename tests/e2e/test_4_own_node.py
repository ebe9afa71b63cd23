from app.sandbox import manifests
from tests.e2e.scenes import idle, pods_on, run_on
from tests.helm.chart import ACCOUNT
from tests.support.drains import is_cordoned, name_of, seconds_taken


async def test_it_drains_the_node_of_its_own_leader(caretaker, cluster, sandbox, result):
    await caretaker.spread()
    leader = await caretaker.leader()
    _, machine = await caretaker.machines()
    await run_on(cluster, machine, manifests.deployment("web", spec=idle()))
    (web,) = await cluster.list("Pod")
    mark = sandbox.audit_mark()

    final = await caretaker.succeeded(await caretaker.drain(machine))

    assert await pods_on(cluster, machine) == []
    assert await is_cordoned(cluster, machine.name)
    assert await machine.run("pgrep -f 'bin/caretaker serve'") == ""
    assert name_of(await caretaker.leader()) != name_of(leader)
    requests = sandbox.audit_entries(mark, user=ACCOUNT)
    evicted = [each.uri.split("/")[-2] for each in requests if "/eviction" in each.uri and each.code == 201]
    assert list(dict.fromkeys(evicted)) == [name_of(web), name_of(leader)]
    result(
        f"The leader evicted itself last, and the other replica finished the drain, in {seconds_taken(final):.0f} s."
    )
