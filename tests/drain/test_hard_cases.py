"""Pods that come back, unreachable nodes, attached volumes, and patches that a cancel overtakes."""

import asyncio
import os
import signal

import pytest

from app.drain.models import MAX_VOLUMES
from app.drain.node import returning
from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support import drains
from tests.support.drains import evicted, is_cordoned, node_with_pods
from tests.support.waiting import eventually


async def test_a_pod_that_keeps_coming_back_is_evicted_three_times(cluster, serve, proxy):
    node = await cluster.add_node()
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    await cluster.run(manifests.deployment("clingy", spec=tolerant, stop_seconds="never"))
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, node, force=False)
    found = await drains.blocker(api, drain, "Returning")
    assert (found["objects"], found["waitingHelps"]) == ([f"Deployment {cluster.namespace}/clingy"], False)
    await drains.cancel(api, drain)
    assert len(evicted(proxy)) == 3


async def test_an_unreachable_node_says_so_and_the_option_it_names_ends_the_wait(cluster, serve):
    node, (pod,) = await node_with_pods(cluster, "lost", spec={"terminationGracePeriodSeconds": 600})
    await cluster.set_node_ready(node, False)
    api = await serve()
    drain = await drains.start(api, node)
    found = await drains.blocker(api, drain, "NodeUnreachable")  # long before the grace period is over
    assert "skipWaitForDeleteTimeout" in found["message"] and not found["waitingHelps"]
    await drains.cancel(api, drain)

    # Among other nodes, it must not be set aside as hopeless while that time runs.
    drain = await drains.start(api, node, await cluster.add_node(), skipWaitForDeleteTimeout=1)
    assert (await drains.blocker(api, drain, "NodeUnreachable"))["waitingHelps"]
    await cluster.delete(pod, grace=1)
    final = await drains.ended(api, drain)
    assert any(f"{drains.full_name(pod)} is not confirmed stopped" in each for each in final["warnings"])
    assert await cluster.exists(pod)


async def attached_pod(cluster, node, name, claim_count=1):
    """A pod with that many claims, and the attachment of the first one's volume."""
    volumes = [cluster.unique("volume") for _ in range(claim_count)]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await cluster.create_all(
        manifests.manifest("v1", "PersistentVolumeClaim", each, spec=claim | {"volumeName": each})
        for each in volumes
    )
    mounts = {"volumes": [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in volumes]}
    pod = await cluster.run(manifests.pod(name, node=node, spec=mounts, labels={"app": name}))
    spec = {"attacher": "csi.example.com", "nodeName": node, "source": {"persistentVolumeName": volumes[0]}}
    return pod, await cluster.create(
        manifests.manifest("storage.k8s.io/v1", "VolumeAttachment", volumes[0], spec=spec)
    )


async def test_only_the_volumes_of_evicted_pods_are_waited_for_even_after_a_restart(cluster, serve):
    node = await cluster.add_node()
    pod, attachment = await attached_pod(cluster, node, "db")
    await attached_pod(cluster, node, "stays")
    api = await serve()
    drain = await drains.start(api, node, podSelector="app=db", waitForVolumeDetach=True)
    found = await drains.blocker(api, drain, "VolumeAttached")
    assert f"VolumeAttachment {drains.name_of(attachment)}" in found["objects"]
    assert not await cluster.exists(pod)

    await api.stop()
    api = await serve()
    held = (await api.get(f"/v1/drains/{drain['id']}", params={"wait": "1s"})).json()
    assert (held["state"], held["blockers"]) == ("running", [found])
    await cluster.delete(attachment)
    assert (await drains.ended(api, drain))["blockers"] == []


async def test_the_volume_of_a_claim_that_the_cache_lacks_is_waited_for(cluster, serve, proxy, eventually):
    node = await cluster.add_node()
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await eventually(lambda: proxy.silence_watches(path="/persistentvolumeclaims$"))
    await attached_pod(cluster, node, "db")
    drain = await drains.start(api, node, waitForVolumeDetach=True)
    await drains.blocker(api, drain, "VolumeAttached")


async def test_a_node_whose_volume_names_do_not_fit_waits_for_any_that_no_pod_uses(cluster, serve):
    node = await cluster.add_node()
    _, attachment = await attached_pod(cluster, node, "db", MAX_VOLUMES + 1)
    await attached_pod(cluster, node, "stays")
    api = await serve()
    drain = await drains.start(api, node, podSelector="app=db", waitForVolumeDetach=True)
    await drains.blocker(api, drain, "VolumeAttached")
    assert (await drains.current(api, drain))["nodes"][0]["volumes"] == ["*"]
    await cluster.delete(attachment)
    await drains.ended(api, drain)


async def test_a_cancel_leaves_no_cordon_when_the_patch_lands_just_after_it(
    cluster, serve, proxy, eventually
):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node, _ = await node_with_pods(cluster, "web", stop_seconds="never")
    cordon = proxy.hold(method="PATCH", path=f"/nodes/{node}$", times=1)
    drain = await drains.start(api, node)
    await cordon.reached()

    async def is_called_off():
        return (await drains.current(api, drain))["cancelledBy"]

    async with asyncio.TaskGroup() as group:
        group.create_task(drains.cancel(api, drain))
        await eventually(is_called_off)
        cordon.release()
    assert not await is_cordoned(cluster, node)


async def test_a_cordon_or_taint_that_arrives_after_the_cancel_has_ended_is_refused(cluster, serve, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)

    async def overtaken(*nodes):
        delay = proxy.hold(method="PATCH", path=f"/nodes/{nodes[0]}$", times=1)
        drain = await drains.start(api, *nodes)
        late = await delay.reached()
        await drains.cancel(api, drain)
        with pytest.raises(ApiError, match="409"):
            await cluster.patch(manifests.node(nodes[0]), late.json())
        node = await cluster.get("Node", nodes[0])
        assert (node["spec"], node["metadata"].get("annotations")) == ({}, None)

    alone, *pair = [await cluster.add_node() for _ in range(3)]
    await asyncio.gather(overtaken(alone), overtaken(*pair))


async def bind_next_pod(cluster, node):
    """Plays a scheduler that may not have seen the cordon."""

    async def unbound():
        return await cluster.list("Pod", fields="spec.nodeName=")

    (pod,) = await eventually(unbound)
    binding = manifests.manifest("v1", "Binding", drains.name_of(pod), target={"name": node})
    await cluster.request("POST", f"{await cluster.path_of(pod)}/binding", binding)
    return pod


async def scheduled_by_hand(cluster, node):
    deployment = await cluster.create(manifests.deployment("web", spec={"schedulerName": "by-hand"}))
    pod = await bind_next_pod(cluster, node)
    await cluster.wait_ready(deployment)
    return pod


@pytest.mark.parametrize("catches_up", [True, False])
async def test_pods_from_a_scheduler_that_missed_the_cordon_get_further_tries(
    cluster, serve, clock, monkeypatch, catches_up
):
    monkeypatch.setattr(returning, "RESTS", (600, 1200))  # so that none ends before the test says so
    node, (slow,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    await scheduled_by_hand(cluster, node)
    api = await serve(clock=clock)
    drain = await drains.start(api, node, timeout="1h")
    for _ in range(2):
        await cluster.wait_gone(await bind_next_pod(cluster, node))

    async def blocker_of_next_pod():
        pod = await bind_next_pod(cluster, node)

        async def listed():
            blockers = (await drains.current(api, drain))["blockers"]
            return [each for each in blockers if each["pod"] == drains.full_name(pod)]

        return pod, (await eventually(listed))[0]

    for rest in returning.RESTS:
        pod, found = await blocker_of_next_pod()
        assert (found["reason"], found["waitingHelps"]) == ("Returning", True)
        clock.skip(rest)
        await cluster.wait_gone(pod)
    if catches_up:
        await drains.let_stop(cluster, slow)
        await drains.ended(api, drain)
    else:
        _, found = await blocker_of_next_pod()
        assert "ignores the cordon" in found["message"] and not found["waitingHelps"]
        await drains.cancel(api, drain)


async def test_a_surge_goes_on_after_its_extra_pod_was_put_on_the_cordoned_node(cluster, serve):
    node, other = await cluster.add_node(), await cluster.add_node()
    await scheduled_by_hand(cluster, node)
    api = await serve()
    drain = await drains.start(api, node, surge=True)
    await eventually(lambda: cluster.list("Pod", fields="spec.nodeName="))
    await api.stop()  # so that the pod becomes Ready, and the next leader has not seen it arrive
    await cluster.wait_ready(await bind_next_pod(cluster, node))
    api = await serve()

    await eventually(lambda: cluster.list("Pod", fields="spec.nodeName="))
    assert sum("deletionTimestamp" not in pod["metadata"] for pod in await cluster.pods_on(node)) == 1
    await bind_next_pod(cluster, other)
    await drains.ended(api, drain)
    assert len(await cluster.pods_on(other)) == 1


@pytest.mark.parametrize("catches_up", [True, False])
async def test_a_new_pod_stays_until_its_replica_set_has_counted_it(
    cluster, serve, sandbox, clock, catches_up
):
    node, (slow,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    api = await serve(clock=clock)
    drain = await drains.start(api, node, timeout="1h")
    await cluster.create(
        manifests.deployment("web", spec={"schedulerName": "by-hand"}, start_seconds="never")
    )

    async def counted():
        return [each for each in await cluster.list("ReplicaSet") if each["status"]["replicas"]]

    (replica_set,) = await eventually(counted)
    await api.stop()  # so that the next leader sees the count and the pod together
    controllers = sandbox.pids["kube-controller-manager"]
    os.kill(controllers, signal.SIGSTOP)
    try:
        # As a controller leaves it whose watch of pods is down.
        await cluster.patch_status(replica_set, {"replicas": 0, "fullyLabeledReplicas": 0})
        pod = await bind_next_pod(cluster, node)
        api = await serve(clock=clock)
        found = await drains.blocker(api, drain, "ReplacementNotReady")
        assert "not have counted this new pod" in found["message"] and found["waitingHelps"]
        (stays,) = await cluster.list("Pod", labels="app=web")
        assert stays["metadata"]["uid"] == pod["metadata"]["uid"]
        assert "deletionTimestamp" not in stays["metadata"]
        if not catches_up:
            clock.skip(returning.COUNTED_WITHIN)
            await cluster.wait_gone(pod)
    finally:
        os.kill(controllers, signal.SIGCONT)
    await cluster.wait_gone(pod)
    await drains.let_stop(cluster, slow)
    await drains.ended(api, drain)


async def test_a_pod_that_was_bound_while_the_watch_was_down_gets_a_further_try(
    cluster, serve, proxy, monkeypatch
):
    monkeypatch.setattr(returning, "RESTS", (600,))
    node, _ = await node_with_pods(cluster, "slow", stop_seconds="never")
    await scheduled_by_hand(cluster, node)
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    drain = await drains.start(api, node)
    await cluster.wait_gone(await bind_next_pod(cluster, node))
    await cluster.wait_gone(await bind_next_pod(cluster, node))
    pods = {"path": "/pods$"}
    relist = proxy.hold(**pods, watch=False)
    await proxy.expire_watches(**pods)
    await relist.reached()
    # The cache must not hold the pod from before it was bound.
    await cluster.delete_all("Pod", labels="app=web")
    await bind_next_pod(cluster, node)
    relist.release()

    found = await drains.blocker(api, drain, "Returning")
    assert found["waitingHelps"] and "A scheduler keeps putting pods" in found["message"]
    await drains.cancel(api, drain)


async def test_a_pod_that_names_the_node_itself_gets_no_further_try(cluster, serve, proxy):
    node = await cluster.add_node()
    await cluster.run(manifests.deployment("pinned", spec={"nodeName": node}, stop_seconds="never"))
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, node)

    async def is_dead_end():
        found = await drains.blocker(api, drain, "Returning")
        return not found["waitingHelps"] and "its nodeName" in found["message"]

    await eventually(is_dead_end)
    await drains.cancel(api, drain)
    assert len(evicted(proxy)) == 3
