import re

from app.sandbox import manifests
from tests.e2e.machines import MACHINES
from tests.e2e.release import CALLER
from tests.e2e.scenes import idle, pods_on, run_on
from tests.helm.chart import NAMESPACE
from tests.support.drains import is_cordoned, name_of
from tests.support.plugin import finished, start_kubectl


async def test_kubectl_caretaker_drains_through_the_service_as_that_person(
    caretaker, cluster, sandbox, tmp_path, result
):
    await caretaker.spread()
    # The command begins with the first pod by name, so this drain takes away the pod that it reached.
    reached = min(await caretaker.pods(), key=name_of)
    machine = MACHINES[reached["spec"]["nodeName"]]
    await run_on(cluster, machine, manifests.deployment("web", spec=idle()))
    mark = sandbox.audit_mark()

    command = ["caretaker", "drain", machine.name, f"--kubeconfig={sandbox.kubeconfig_for(CALLER)}"]
    output = await finished(await start_kubectl(sandbox.binary("kubectl"), tmp_path, *command))

    lines = output.splitlines()
    assert lines[0] == f"Context sandbox: remote mode, through the service {NAMESPACE}/caretaker."
    assert lines[-1] == f"node/{machine.name} drained"
    assert await pods_on(cluster, machine) == []
    assert await is_cordoned(cluster, machine.name)
    drain = await caretaker.current({"id": re.search(r"drain-[a-z0-9]+", output)[0]})
    assert (drain["state"], drain["requestedBy"]) == ("succeeded", CALLER)
    requests = sandbox.audit_entries(mark, user=CALLER)
    assert {"services", "pods"} <= {each.resource for each in requests}
    assert [(each.verb, each.uri) for each in requests if each.code in (401, 403)] == []
    assert not await cluster.exists(reached)
    result(
        "kubectl caretaker followed a drain of the node whose pod it had reached, under its caller's name."
    )
