import re

import pytest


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
