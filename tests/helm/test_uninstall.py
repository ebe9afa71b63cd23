"""Uninstalling in the middle of a drain, whose record has a finalizer that no replica is left to remove."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

from app.records.install import crds
from tests.helm.chart import NAMESPACE
from tests.support import drains
from tests.support.records import API_VERSION, FINALIZER
from tests.support.waiting import eventually

PAGE = Path(__file__).parents[2] / "docs" / "running" / "high-availability.md"


def run_as_documented(sandbox, home, keyword):
    (command,) = [c for c in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL) if keyword in c]
    path = f"{Path(sandbox.binary('kubectl')).parent}:{os.defpath}"
    environment = {"PATH": path, "HOME": str(home), "KUBECONFIG": str(sandbox.kubeconfig)}
    subprocess.run(["sh", "-c", command.replace("caretaker-system", NAMESPACE)], env=environment, check=True)


async def test_helm_is_not_held_up_and_the_documented_command_frees_the_crds(
    cluster, release, sandbox, tmp_path
):
    await release.apply("install")
    api = await release.serve()
    node, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    await drains.until_cached(api, node, 1)
    drain = await drains.start(api, node)
    await eventually(lambda: drains.is_cordoned(cluster, node))

    # Helm removes the service's rights before its pods have stopped.
    await asyncio.to_thread(release.helm.run, "uninstall", "caretaker")
    await api.stop()
    record = await cluster.get(f"{API_VERSION}/Drain", drain["id"], NAMESPACE)
    assert record["metadata"]["finalizers"] == [FINALIZER]

    await asyncio.to_thread(run_as_documented, sandbox, tmp_path, "finalizers")
    for crd in crds():
        await cluster.delete(crd)
    await cluster.wait_gone(*crds())
