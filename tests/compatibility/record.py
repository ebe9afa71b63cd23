"""Makes the fixtures by running the first release: `python -m tests.compatibility.record`.

They are committed and never edited. Run this only to add a case.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from app.sandbox.control_plane import Sandbox
from tests.compatibility import first_release, scene, surface
from tests.compatibility.first_release import FIXTURES
from tests.support import cleanups, drains, records, surges
from tests.support.cluster import Cluster
from tests.support.service import Services


async def add_every_ending(api, cluster):
    """With every option, and the oddest values that the first release accepts."""
    node, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    options = {
        "podSelector": "!spare",
        "gracePeriodSeconds": -1,
        "deleteEmptyDirData": True,
        "skipWaitForDeleteTimeout": "1h",
        "uncordonOnFailure": True,
        "waitForReplacements": True,
        "waitForVolumeDetach": True,
        "reason": "kernel \u202e upgrade",
    }
    await drains.ended(api, await drains.start(api, node, timeout="2s", **options), "failed")
    await drains.cancel(api, await drains.start(api, node, disableEviction=True, timeout=0))
    app = await surges.deploy(cluster, "surged", budget=1, bounds=(1, 1), manual=True)
    running = await drains.start(api, app.node, node, surge=True, maxParallelNodes=2)
    await records.answer_where(api, f"/v1/drains/{running['id']}", lambda d: d["surges"] and d["blockers"])

    here = {"namespaces": [cluster.namespace]}
    for rule in (
        {"type": "finishedJobs", "olderThan": "1d", "keepLast": 3, **here},
        {"type": "ttl", "kinds": ["cm"], "namespaces": ["preview-*", "!preview-101", "[", "-", "a!b"]},
        {"type": "oldReplicaSets", **here},
        {"type": "stuckPods", "selector": "!debug", "creationTimeout": "10m", **here},
        {"type": "staleInstance", "instanceIds": ["live"], **here},
        {"type": "idle", **here},
        {"type": "missingParent", "kinds": ["svc"], "parent": {"kind": "cm", "nameLabel": "of"}, **here},
        {"type": "unregisteredApps", "selector": "team", "namespaces": ["*"]},
    ):
        await cleanups.preview(api, rule)
    await cleanups.ended(api, await api.post("/v1/cleanups", json={"reaper": "reaper"}))


async def run(sandbox, code, folder):
    async with Cluster(sandbox) as cluster, Services(cluster, folder) as services:
        config = scene.configuration(cluster.namespace)
        api = await first_release.start(services.spawn, code, config=config)
        paths = await scene.fill(api, cluster)
        metrics = dict(surface.metric_facts((await api.get("/metrics")).text))
        await add_every_ending(api, cluster)
        await api.stop()
        api = await first_release.start(services.spawn, code, config=config, read_only=True)
        stored = [
            record for kind in scene.KINDS for record in (await records.all_stored(cluster, kind)).values()
        ]
        for record in stored:
            record["metadata"] = {"name": record["metadata"]["name"]}
        answers = await scene.answers(api, [*paths, "/v1/drains", "/v1/cleanups"])
        return {"tenant": cluster.namespace, "records": stored, "answers": answers}, metrics


def main():
    with tempfile.TemporaryDirectory() as name, Sandbox(start_seconds=0.05, stop_seconds=0.05) as sandbox:
        code = first_release.extract(Path(name))
        stored, metrics = asyncio.run(run(sandbox, code, Path(name)))
        script = [sys.executable, surface.__file__, code]
        floor = json.loads(subprocess.check_output(script, env=first_release.environment(code)))
        shutil.copytree(code / "examples", FIXTURES / "examples", dirs_exist_ok=True)
        values = yaml.safe_load((code / "helm" / "caretaker" / "values.yaml").read_text())
    for name, content in {"stored": stored, "floor": floor | {"metrics": metrics}, "values": values}.items():
        (FIXTURES / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main()
