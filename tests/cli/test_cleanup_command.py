import re

import pytest

from app.sandbox.manifests import config_map, manifest
from tests.support.unused import claim


@pytest.fixture
async def old_pod(cluster):
    return await cluster.finished_pod("old", ago=7200)


@pytest.fixture
def rule_flags(cluster):
    return ["finishedPods", "-n", cluster.namespace, "--older-than", "1h"]


async def test_preview_deletes_nothing_until_it_is_applied(cluster, old_pod, rule_flags, serve, caretaker):
    api = await serve()
    preview = await caretaker("cleanup", *rule_flags, api=api)
    assert re.search(rf"Pod +{cluster.namespace} +old +wouldDelete +\w+", preview.stdout)
    assert await cluster.exists(old_pod)

    unseen = await cluster.finished_pod("unseen", ago=7200)
    await caretaker("cleanup", *re.search(r"--apply-preview \S+", preview.stdout)[0].split(), api=api)
    assert not await cluster.exists(old_pod) and await cluster.exists(unseen)


async def test_terminal_is_asked_before_anything_goes(cluster, old_pod, rule_flags, serve, caretaker):
    api = await serve()
    declined = await caretaker("cleanup", *rule_flags, api=api, typed="\n")
    await declined.prints("Delete 1 object?")
    assert await cluster.exists(old_pod)
    await caretaker("cleanup", *rule_flags, api=api, typed="y\n")
    assert not await cluster.exists(old_pod)


async def test_apply_runs_a_rule_file_without_asking(cluster, old_pod, serve, caretaker, tmp_path):
    file = tmp_path / "rule.yaml"
    file.write_text(f"\ufefftype: finishedPods\r\nnamespaces: [{cluster.namespace}]\r\nolderThan: 1h\r\n")
    result = await caretaker("cleanup", "-f", str(file), "--apply", "-o", "json", api=await serve())
    assert [(item["name"], item["outcome"]) for item in result.json()["items"]] == [("old", "deleted")]
    assert not await cluster.exists(old_pod)


async def test_apply_does_not_override_max_deletions(cluster, old_pod, serve, caretaker):
    other = await cluster.finished_pod("other", ago=7200)
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h", "maxDeletions": 1}
    api = await serve(config={"reapers": [{"name": "old-pods", "rule": rule}]})
    result = await caretaker("cleanup", "--reaper", "old-pods", "--apply", api=api, status=1)
    assert "maxDeletions" in result.stderr
    assert await cluster.exists(old_pod) and await cluster.exists(other)


async def test_unused_has_its_own_flags_and_shows_what_a_claim_frees(cluster, serve, caretaker, eventually):
    disk = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}, "hostPath": {"path": "/data"}}
    await cluster.create(manifest("v1", "PersistentVolume", cluster.id, spec=disk))
    managed = claim("data", {"volumeName": cluster.id}, labels={"app.kubernetes.io/managed-by": "Helm"})
    await cluster.create_all([managed, config_map("settings"), config_map("note", {"a": "settings"})])

    async def is_bound():
        return (await cluster.refresh(managed))["status"]["phase"] == "Bound"

    await eventually(is_bound)
    flags = ["--kind", "pvc,cm", "--min-age", "0s", "--include-managed", "--ignore-kind", "configmaps"]

    preview = await caretaker("cleanup", "unused", "-n", cluster.namespace, *flags, api=await serve())

    assert re.search(r"data +wouldDelete +Unused +2Gi storage", preview.stdout)
    assert re.search(r"settings +wouldDelete +Unused +- ", preview.stdout)
