"""Workloads with real processes, and waits that allow for an emulated processor."""

import asyncio
import subprocess

from app.sandbox import manifests
from tests.e2e.build import BUSYBOX_IMAGE
from tests.support.waiting import eventually

# A folder of each machine that pods share with `Machine.run`.
SHARED = "/run/shared"


async def patiently(check, timeout=420):
    async def slowly():
        await asyncio.sleep(0.3)  # every request takes processor time from the machines
        return await check()

    return await eventually(slowly, timeout=timeout, message=check.__qualname__)


def shell(script, *, grace=30, **container):
    """The spec of a pod that runs a script. Options are fields of its container."""
    main = {
        "name": "main",
        "image": BUSYBOX_IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "shared", "mountPath": SHARED}],
        **container,
    }
    volume = {"name": "shared", "hostPath": {"path": SHARED, "type": "DirectoryOrCreate"}}
    return {"containers": [main], "volumes": [volume], "terminationGracePeriodSeconds": grace}


def idle(**container):
    return shell("trap 'exit 0' TERM; sleep 3600 & wait", **container)


async def run(cluster, obj):
    created = await cluster.create(obj)
    return await patiently(lambda: cluster.wait_ready(created))


async def run_on(cluster, machine, *workloads):
    """Starts them on this machine, and leaves them free to move."""
    others = [node for node in await cluster.list("Node") if node["metadata"]["name"] != machine.name]
    for node in others:
        await cluster.patch(node, {"spec": {"unschedulable": True}})
    running = await asyncio.gather(*(run(cluster, each) for each in workloads))
    for node in others:
        await cluster.patch(node, {"spec": {"unschedulable": None}})
    return running


async def uncordon(cluster, machine):
    await cluster.patch(manifests.node(machine.name), {"spec": {"unschedulable": None}})


async def pods_on(cluster, machine):
    return [pod["metadata"]["name"] for pod in await cluster.pods_on(machine.name)]


async def kubectl(cluster, *arguments):
    sandbox = cluster.sandbox
    command = [
        sandbox.binary("kubectl"),
        f"--kubeconfig={sandbox.kubeconfig}",
        f"--cache-dir={sandbox.folder}",
    ]
    command += [f"--namespace={cluster.namespace}", *arguments]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=420)
    assert done.returncode == 0, done.stderr
    return done.stdout
