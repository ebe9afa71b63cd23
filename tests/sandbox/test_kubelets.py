import asyncio

from app.sandbox import manifests
from tests.support.cluster import is_ready


async def let_kubelets_catch_up(cluster):
    """Takes a pod through its life, which shows that earlier changes have had their turn."""
    pod = await cluster.run(manifests.pod(cluster.unique("witness"), node=await cluster.add_node()))
    await cluster.delete(pod)
    await cluster.wait_gone(pod)


async def test_workloads_become_ready_on_the_tests_own_nodes(cluster):
    node = await cluster.add_node()
    await cluster.run(manifests.deployment("web", 2))
    await cluster.run(manifests.statefulset("db"))
    await cluster.run(manifests.daemonset("agent"))
    await cluster.run(manifests.job("batch"))
    budget = await cluster.run(manifests.pdb("web", min_available=1))

    pods = await cluster.pods_on(node)
    assert len(pods) == 5
    assert all(is_ready(pod) and "running" in pod["status"]["containerStatuses"][0]["state"] for pod in pods)
    assert budget["status"]["disruptionsAllowed"] == 1


async def test_annotations_hold_a_pod_until_they_change(cluster):
    node = await cluster.add_node()
    slow = await cluster.create(manifests.pod("slow", node=node, start_seconds="never"))
    stuck = await cluster.run(manifests.pod("stuck", node=node, stop_seconds="never"))
    await cluster.delete(stuck)
    await let_kubelets_catch_up(cluster)
    assert (await cluster.refresh(slow))["status"]["phase"] == "Pending"
    assert await cluster.exists(stuck)

    await cluster.patch(slow, {"metadata": {"annotations": {manifests.START_SECONDS: "0"}}})
    await cluster.patch(stuck, {"metadata": {"annotations": {manifests.STOP_SECONDS: "0"}}})
    await cluster.wait_ready(slow)
    await cluster.wait_gone(stuck)


async def test_manual_pod_keeps_its_status_but_is_removed(cluster):
    pod = await cluster.create(manifests.pod("manual", node=await cluster.add_node(), manual=True))
    await let_kubelets_catch_up(cluster)
    assert (await cluster.refresh(pod))["status"]["phase"] == "Pending"
    await cluster.delete(pod)
    await cluster.wait_gone(pod)


async def test_grace_period_cuts_a_long_stop_short(cluster):
    pod = await cluster.run(manifests.pod("slow", node=await cluster.add_node(), stop_seconds=3600))
    await cluster.delete(pod, grace=1)
    await cluster.wait_gone(pod)


async def test_a_pod_that_a_finalizer_holds_is_reported_as_ended(cluster, eventually):
    pod = await cluster.run(
        manifests.pod("held", node=await cluster.add_node(), finalizers=["example.com/hold"])
    )
    await cluster.delete(pod)

    async def released():
        current = await cluster.refresh(pod)
        return current["metadata"]["deletionGracePeriodSeconds"] == 0 and current

    status = (await eventually(released))["status"]
    assert status["phase"] == "Failed"
    assert "terminated" in status["containerStatuses"][0]["state"]


async def test_unreadable_annotation_falls_back_to_the_default(cluster):
    pod = await cluster.run(manifests.pod("typo", node=await cluster.add_node(), start_seconds="soon"))
    assert is_ready(pod)


async def test_nothing_happens_on_a_missing_or_unready_node(cluster):
    node = await cluster.add_node()
    stranded = await cluster.run(manifests.pod("stranded", node=node))
    await cluster.set_node_ready(node, False)
    await let_kubelets_catch_up(cluster)
    await cluster.delete(stranded)
    homeless = await cluster.create(manifests.pod("homeless", node=cluster.unique("missing")))
    await let_kubelets_catch_up(cluster)
    assert await cluster.exists(stranded)
    assert (await cluster.refresh(homeless))["status"]["phase"] == "Pending"

    await cluster.set_node_ready(node, True)
    await cluster.wait_gone(stranded)


async def test_kubelets_and_audit_marks_outlive_an_api_server_restart(sandbox, cluster):
    node = await cluster.add_node()
    mark = sandbox.audit_mark()
    before = await cluster.run(manifests.pod("before", node=node))

    await asyncio.to_thread(sandbox.restart_api_server)

    await cluster.run(manifests.pod("after", node=node))
    await cluster.delete(before)
    await cluster.wait_gone(before)
    entries = sandbox.audit_entries(mark, user="admin", user_agent="sandbox")
    assert [entry.name for entry in entries if entry.verb == "create"] == ["before", "after"]
    assert not sandbox.audit_entries(mark, user="sandbox-kubelets")
