"""Local mode as a person meets it: whole commands, with nothing but a kubeconfig."""

import asyncio
import os
import re
import signal
import sys

import pytest

from app.sandbox import manifests
from tests.support import drains
from tests.support.callers import Caller
from tests.support.drains import is_cordoned, name_of
from tests.support.local import leftovers, with_kubectl_drains_rights
from tests.support.surges import deploy, fewest_ready
from tests.support.waiting import eventually


@pytest.fixture
def local(sandbox):
    return ["--local", "--kubeconfig", str(sandbox.kubeconfig_for("admin"))]


async def test_the_rights_of_kubectl_drain_are_enough_and_nothing_is_created(caretaker, cluster, sandbox):
    app = await deploy(cluster, "web", 3, budget=2, start_seconds=0.05)
    await cluster.run(manifests.daemonset("agent"))
    user, flags = await with_kubectl_drains_rights(cluster)
    mark = sandbox.audit_mark()

    refused, planned = await asyncio.gather(
        caretaker("drain", app.node, "--surge", *flags, status=1),
        caretaker("drain", app.node, "--dry-run", *flags),
    )
    assert "needs the right to read nodes, poddisruptionbudgets.policy, deployments.apps" in refused.stderr
    assert "could not foresee" in planned.stdout
    assert not await is_cordoned(cluster, app.node)

    async with fewest_ready(cluster) as fewest:
        drained = await caretaker("drain", app.node, *flags, "-o", "json")
    assert "local mode" in drained.stderr.splitlines()[0]
    assert drained.json()["requestedBy"] == f"{user} (local mode)"
    assert any("You may not list nodes" in warning for warning in drained.json()["warnings"])
    assert fewest["web"] == 2
    assert [pod["metadata"]["labels"]["app"] for pod in await cluster.pods_on(app.node)] == ["agent"]
    assert await leftovers(cluster, app.node) == ["cordon"]

    await caretaker("uncordon", app.node, *flags)
    assert await leftovers(cluster, app.node) == []
    requests = sandbox.audit_entries(mark, user=user)
    writes = {(each.verb, each.resource) for each in requests if each.verb not in ("get", "list", "watch")}
    assert writes == {("patch", "nodes"), ("create", "pods"), ("create", "selfsubjectreviews")}


async def test_a_surge_reads_as_a_short_story(launch, cluster, local):
    app = await deploy(cluster, "web", budget=1, manual=True, stop_seconds=0.05)
    (pod,), web = await app.pods(), f"Deployment {cluster.namespace}/web"
    command = await launch("drain", app.node, "--surge", *local)
    await command.prints("surge: ")
    await cluster.set_pod_ready(await app.newcomer(), True)
    await command.ends()
    lines = re.sub(r"drain-\w+", "ID", command.stdout).splitlines()
    assert lines[:3] == [
        "ID accepted: 1 pod to move",
        f"  surge: {web} from 1 to 2 replicas",
        f"  waiting: {cluster.namespace}/{name_of(pod)} goes when {web} has a Ready replacement elsewhere.",
    ]
    assert lines[3:] == [f"  surge over: {web}", "ID succeeded 1/1", f"node/{app.node} drained"]


async def surging(launch, cluster, local):
    """A drain of two nodes that waits for its surge's pod, which only the test can make Ready."""
    app = await deploy(cluster, "web", manual=True, stop_seconds=0.05)
    other = await cluster.add_node("zz")
    command = await launch("drain", app.node, other, "--surge", *local)
    await app.newcomer()
    assert await leftovers(cluster, app.node) == ["cordon", "note", "taint"]
    return app, other, command


async def test_a_running_command_holds_its_nodes_and_ctrl_c_puts_everything_back(
    launch, caretaker, cluster, local, api
):
    app, other, command = await surging(launch, cluster, local)

    second = await caretaker("drain", other, *local, status=1)
    assert "admin (local mode) runs it on" in second.stderr
    for path, body in [("/v1/drains", {"nodes": [other]}), (f"/v1/nodes/{app.node}/uncordon", None)]:
        answer = await api.post(path, json=body)
        assert (answer.status_code, answer.json()["type"]) == (409, "urn:caretaker:problem:node-held")

    command.process.send_signal(signal.SIGINT)
    await command.ends(130)
    assert await leftovers(cluster, app.node, other) == []
    await app.assert_as_before()


async def test_what_a_second_ctrl_c_leaves_is_undone_by_uncordon_on_all_the_runs_nodes(
    launch, caretaker, cluster, local, proxy
):
    app, other, command = await surging(launch, cluster, ["--local", "--kubeconfig", str(proxy.kubeconfig)])
    proxy.answer(503, method="PATCH")
    command.process.send_signal(signal.SIGINT)
    await command.prints("Press Ctrl-C again")
    command.process.send_signal(signal.SIGINT)
    await command.ends(130)
    assert (await app.count(), await leftovers(cluster, app.node)) == (2, ["cordon", "note", "taint"])

    undone = await caretaker("uncordon", other, *local)
    assert f"scaled back {cluster.namespace}/web" in undone.stderr
    assert await leftovers(cluster, app.node, other) == []
    await app.assert_as_before()


async def test_after_sigkill_the_next_drain_takes_the_cordon_over(launch, cluster, local, sandbox):
    app, other, command = await surging(launch, cluster, local)
    command.process.kill()
    await command.process.wait()

    async with cluster.watch("Node") as changes:
        second = await launch("drain", app.node, "--surge", *local)
        await second.prints("has a Ready replacement")
        second.process.send_signal(signal.SIGHUP)
        await second.ends(129)
        async for _, node in changes:
            if name_of(node) == app.node and not node["spec"].get("unschedulable"):
                break
    # The node was first opened by the second run's own cancel, whose note was still on it.
    notes = [key.rpartition(".")[2] for key in node["metadata"]["annotations"] if "/run." in key]
    assert len(notes) == 1 and f"{notes[0]} cancelled" in second.stdout
    assert await leftovers(cluster, app.node, other) == []
    await app.assert_as_before()


async def test_a_node_that_the_service_drains_is_refused(caretaker, cluster, local, api):
    app = await deploy(cluster, "web", budget=1, start_seconds=0.05)
    drain = await drains.start(api, app.node)
    await drains.blocker(api, drain, "DisruptionBudget")
    _, weak = await with_kubectl_drains_rights(cluster)

    by_record, uncordon, by_mark = await asyncio.gather(
        caretaker("drain", app.node, *local, status=1),
        caretaker("uncordon", app.node, *local, status=1),
        caretaker("drain", app.node, *weak, status=1),
    )
    assert f"{drain['id']} holds the node" in by_record.stderr
    assert f"{drain['id']} holds the node" in uncordon.stderr
    assert f"{drain['id']} has marked the node" in by_mark.stderr
    assert await leftovers(cluster, app.node) == ["cordon"]


async def test_a_cleanup_needs_rights_only_in_its_namespace_and_keeps_no_false_promise(
    caretaker, cluster, sandbox
):
    pod = await cluster.finished_pod("done", ago=7200)
    caller = await Caller.new(cluster)
    for verb, resource in [("list", "pods"), ("get", "pods"), ("delete", "pods"), ("list", "jobs.batch")]:
        await caller.allow(verb, resource, namespace=cluster.namespace)
    token = caller.headers["Authorization"].removeprefix("Bearer ")
    flags = ["--local", "--kubeconfig", str(sandbox.kubeconfig_for("team", token=token))]
    rule = ["cleanup", "finishedPods", "-n", cluster.namespace, "--older-than", "1h", *flags]

    promised = await caretaker(*rule, "--set", "undoFor=1d", "--apply", status=1)
    assert "--set undoFor=0" in promised.stderr
    assert await cluster.exists(pod)

    await caretaker(*rule, typed="y\n")
    assert not await cluster.exists(pod)


async def test_reports_are_answered_and_what_needs_the_service_says_so(caretaker, cluster, local):
    await deploy(cluster, "web", budget=1, start_seconds=0.05, labels={"app.kubernetes.io/instance": "web"})
    expression = ["expression", "-n", cluster.namespace, "--older-than", "0s", "--set", "kinds=[deployments]"]

    blockers, apps, status, preview = await asyncio.gather(
        caretaker("blockers", "-n", cluster.namespace, *local, status=1),
        caretaker("apps", f"{cluster.namespace}/web", "-o", "json", *local),
        caretaker("status", "drain-abc123", *local, status=1),
        caretaker("cleanup", *expression, "--set", "where=object.spec.replicas == 1", "-o", "json", *local),
    )
    assert [(item["name"], item["outcome"]) for item in preview.json()["items"]] == [("web", "wouldDelete")]
    assert "--set undoFor=0" in preview.stderr
    assert "--apply" not in preview.stdout + preview.stderr
    assert f"Deployment {cluster.namespace}/web (DisruptionBudget)" in blockers.stdout
    assert apps.json()["replicas"] == {"desired": 1, "ready": 1}
    assert "needs the service" in status.stderr


async def test_a_program_releases_each_node_by_its_exit_status(caretaker, cluster, local):
    good, bad = await cluster.add_node("good"), await cluster.add_node("bad")
    script = 'import sys; print(sys.argv[1:]); sys.exit("-bad-" in sys.argv[1])'
    program = f"{sys.executable} -c '{script}' {{node}} $HOME"

    roll = await caretaker(
        "maintain", good, bad, "--max-unavailable", "2", "--max-failures", "1", "--exec", program, *local
    )
    assert f"{good} | ['{good}', '$HOME']" in roll.stdout
    assert "exited with status 1" in roll.stdout
    assert (await leftovers(cluster, good), await leftovers(cluster, bad)) == ([], ["cordon"])


async def test_a_killed_maintenance_leaves_only_the_node_under_its_program_cordoned(
    launch, caretaker, cluster, local
):
    first, second = await cluster.add_node("a"), await cluster.add_node("b")
    # It ends with its parent, which cannot end it when killed.
    program = "sh -c 'echo begun; while kill -0 $PPID; do sleep 0.1; done'"
    command = await launch("maintain", first, second, "--exec", program, *local)
    await command.prints("| begun")
    command.process.kill()
    await eventually(lambda: command.process.returncode)
    assert await leftovers(cluster, second) == ["note", "taint"]

    undone = await caretaker("uncordon", second, *local)
    assert f"left the cordon on {first}" in undone.stderr
    assert (await leftovers(cluster, first), await leftovers(cluster, second)) == (["cordon"], [])


async def test_a_maintenance_is_put_back_though_ctrl_c_has_also_ended_the_reader_of_its_output(
    launch, cluster, local, tmp_path
):
    first, second = await cluster.add_node("a"), await cluster.add_node("b")
    begun = tmp_path / "begun"
    program = f"sh -c 'trap \"echo stopped; exit\" TERM; echo $$ > {begun}; while sleep 0.05; do :; done'"
    read_end, write_end = os.pipe()
    command = await launch("maintain", first, second, "--exec", program, *local, into=write_end)
    os.close(write_end)
    pid = int(await eventually(lambda: begun.exists() and begun.read_text()))
    os.close(read_end)
    command.process.terminate()
    assert await command.process.wait() in (1, 143)  # 1 if it had a line to print before the signal came
    assert (await leftovers(cluster, first), await leftovers(cluster, second)) == (["cordon"], [])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
