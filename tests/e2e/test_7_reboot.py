import asyncio

import httpx
import yaml

from app.sandbox import manifests
from tests.e2e.build import BUSYBOX_IMAGE, ROOT
from tests.e2e.machines import MACHINES
from tests.e2e.scenes import patiently, run, shell
from tests.support.cluster import is_ready
from tests.support.drains import is_cordoned

SERVER = (
    "trap 'exit 0' TERM; mkdir /www; hostname > /www/index.html; httpd -p 8080 -h /www; sleep 3600 & wait"
)


async def test_the_example_action_reboots_both_machines_in_turn(release, cluster, sandbox, result):
    config = yaml.safe_load((ROOT / "examples/reboot.yaml").read_text())
    job = config["actions"]["reboot"]["job"]
    job["spec"]["containers"][0] |= {"image": BUSYBOX_IMAGE, "imagePullPolicy": "Never"}
    privileged = manifests.namespace(
        job["namespace"], labels={"pod-security.kubernetes.io/enforce": "privileged"}
    )
    async with sandbox.client() as client:  # the release has a Role in it, so it must outlast the scenario
        if not await client.exists(privileged):
            await client.create(privileged)
    await release.install(config=config)

    server = shell(
        SERVER,
        readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 10},
        lifecycle={"preStop": {"sleep": {"seconds": 5}}},
    )
    await run(cluster, manifests.deployment("web", spec=server))
    await run(cluster, manifests.pdb("web", min_available=1))
    before = await boot_ids()
    spec = {"nodes": list(MACHINES), "action": "reboot", "drain": {"surge": True}}
    roll = await cluster.create(
        manifests.manifest("caretaker.internal/v1", "Maintenance", cluster.id, spec=spec)
    )

    answers, most_out = [], 0

    async def ended():
        nonlocal most_out
        answers.append(await call_a_ready_pod(cluster))
        most_out = max(most_out, sum(map(is_out, await cluster.list("Node"))))
        status = (await cluster.refresh(roll)).get("status", {})
        assert status.get("finishedAt"), status
        return status

    status = await patiently(ended, timeout=780)

    assert status["state"] == "succeeded", status
    assert most_out == 1
    after = await boot_ids()
    assert not set(before) & set(after)
    assert [await is_cordoned(cluster, name) for name in MACHINES] == [False, False]
    assert [answer for answer in answers if not answer.startswith("web-")] == []
    assert len(set(answers)) >= 2
    result(f"The example action rebooted both machines in turn, and 0 of {len(answers)} requests failed.")


async def boot_ids():
    return await asyncio.gather(
        *(each.run("cat /proc/sys/kernel/random/boot_id") for each in MACHINES.values())
    )


def is_out(node):
    conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
    return bool(node["spec"].get("unschedulable")) or conditions["Ready"] != "True"


async def call_a_ready_pod(cluster):
    """As a load balancer outside the cluster would, since a client on either machine would be rebooted too."""
    pods = await cluster.list("Pod", labels="app=web")
    serving = [pod for pod in pods if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]
    if not serving:
        return "no pod was ready"
    try:
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=10) as client:
            return (await client.get(f"http://{serving[0]['status']['podIP']}:8080/")).text.strip()
    except httpx.TransportError as error:
        return repr(error)
