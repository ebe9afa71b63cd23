"""A surge is undone however its drain ends, and whichever other drain it meets."""

import json
import os
import signal
from asyncio import gather
from contextlib import suppress

import pytest

from app.drain import retries, rollback
from app.drain.surge import lag, node_surges, shrinking
from app.sandbox import manifests
from app.sandbox.client import MERGE_PATCH, ApiError
from tests.support import drains
from tests.support.cluster import RECORDS, is_ready
from tests.support.surges import deploy, fewest_ready
from tests.support.waiting import eventually


async def test_a_cancel_and_a_timeout_put_the_count_and_the_autoscaler_back(cluster, serve):
    cancelled, late = await gather(
        *(deploy(cluster, name, budget=1, bounds=(1, 1), manual=True) for name in ("cancelled", "late"))
    )
    api = await serve()
    async with fewest_ready(cluster) as fewest:
        timed = await drains.start(api, late.node, surge=True, timeout=4)
        drain = await drains.start(api, cancelled.node, surge=True)
        await gather(late.newcomer(), cancelled.newcomer())
        await drains.cancel(api, drain)
        await cancelled.assert_as_before()
        assert (await drains.ended(api, timed, "failed"))["blockers"]
        await late.assert_as_before()
    assert fewest == {"cancelled": 1, "late": 1}


async def test_a_scale_that_lands_after_the_cancel_is_audited_and_undone(cluster, serve, proxy, capsys):
    app = await deploy(cluster, "web", budget=1)
    api = await serve(kubeconfig=proxy.kubeconfig)
    scale = proxy.hold(**app.scaling(2))
    drain = await drains.start(api, app.node, surge=True)
    request = await scale.reached()

    async def is_called_off():
        return (await drains.current(api, drain))["cancelledBy"]

    async def let_land():
        await eventually(is_called_off)
        scale.release()

    await gather(drains.cancel(api, drain), let_land())
    await app.assert_as_before()
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"action":"scale"' in line]
    assert (request.status, [line["replicas"] for line in lines]) == (200, [2, 1])


async def test_sigkill_at_each_step_leaves_every_deployment_as_it_was(cluster, spawn, serve, proxy):
    names = ("recorded", "bounded", "scaled", "evicted", "unbounded", "restored")
    # With its maximum back at 1, an autoscaler could lower the count before the step that is held.
    most = {"unbounded": 5, "restored": 5}
    apps = await gather(*(deploy(cluster, name, budget=1, bounds=(1, most.get(name, 1))) for name in names))
    recorded, bounded, scaled, evicted, unbounded, restored = apps
    victim = await spawn(kubeconfig=proxy.kubeconfig, lease_duration=4)
    # Each is stopped at the request that follows the step it is named for.
    holds = [
        proxy.hold(**recorded.bounding(2)),
        proxy.hold(method="GET", path=f"/deployments/{bounded.name}$"),
        proxy.hold(**scaled.evicting()),
        proxy.hold(**evicted.bounding(1)),
        proxy.hold(**unbounded.scaling(1)),
    ]
    async with fewest_ready(cluster) as fewest:
        last = await drains.start(victim, restored.node, surge=True)

        def has_restored(_):
            return any(sent.status == 200 for sent in proxy.seen(**restored.scaling(1)))

        holds.append(proxy.hold(method="PATCH", path=last["id"], where=has_restored))
        started = [await drains.start(victim, app.node, surge=True) for app in apps[:-1]] + [last]
        await gather(*(hold.reached() for hold in holds))
        await victim.kill()
        assert [await app.count() for app in (recorded, scaled, evicted, unbounded, restored)] == [
            1,
            2,
            2,
            2,
            1,
        ]

        api = await serve()
        await gather(*(drains.ended(api, drain) for drain in started))
        await gather(*(app.assert_as_before() for app in apps))
    assert fewest == dict.fromkeys(names, 1)
    assert [await cluster.pods_on(app.node) for app in apps] == [[]] * len(apps)


async def test_two_drains_that_each_hold_a_replica_leave_the_deployment_right(cluster, serve):
    async def spread(name, **options):
        app = await deploy(cluster, name, 2, spare=False, **options)
        second = await app.add_node()
        await cluster.patch(manifests.node(app.node), {"spec": {"unschedulable": True}})
        await cluster.delete((await app.pods())[0], grace=0)
        await eventually(lambda: cluster.pods_on(second))
        await cluster.wait_ready((await cluster.pods_on(second))[0])
        await cluster.patch(manifests.node(second), {"spec": {"unschedulable": True}})
        await app.add_node()
        return app, second

    scenes = await gather(spread("guarded", budget=2, bounds=(2, 2)), spread("bare"))
    api = await serve()
    async with fewest_ready(cluster) as fewest:
        nodes = [node for app, second in scenes for node in (app.node, second)]
        await gather(*(drains.drained(api, node, surge=True) for node in nodes))
        await gather(*(app.assert_as_before() for app, _ in scenes))
    assert fewest["guarded"] == 2
    assert fewest["bare"] >= 1


@pytest.mark.parametrize("budget", [1, None])
async def test_a_drain_of_the_node_with_the_extra_pod_waits_until_that_surge_is_over(
    cluster, serve, proxy, budget
):
    app = await deploy(cluster, "web", budget=budget, manual=True)
    api = await serve(kubeconfig=proxy.kubeconfig)
    async with fewest_ready(cluster) as fewest:
        first = await drains.start(api, app.node, surge=True)
        extra = await app.newcomer()
        second_node = extra["spec"]["nodeName"]
        await api.post(f"/v1/nodes/{second_node}/cordon")
        await app.add_node()
        shrink = proxy.hold(**app.scaling(1))
        await cluster.set_pod_ready(extra, True)
        await shrink.reached()
        # Now a budget would let the extra pod go, just as the other Ready one is scaled away.
        await cluster.set_pod_ready(await app.newcomer(), True)
        second = await drains.start(api, second_node, surge=True)
        await drains.blocker(api, second, "ReplacementNotReady")
        assert await drains.is_untouched(cluster, extra)
        shrink.release()
        await drains.ended(api, first)

        async def moved():
            for pod in await app.pods():
                if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    await cluster.set_pod_ready(pod, True)
            return not await cluster.pods_on(second_node)

        await eventually(moved)
        await drains.ended(api, second)
        await app.assert_as_before()
    assert fewest == {"web": 1}


async def test_a_budget_that_still_counts_a_surges_pod_gets_no_eviction(cluster, serve, proxy):
    app = await deploy(cluster, "web", 2, budget=2)
    api = await serve(kubeconfig=proxy.kubeconfig)
    budget = await cluster.get("PodDisruptionBudget", "web")
    trailing = budget["status"] | {"expectedPods": 3, "currentHealthy": 3, "disruptionsAllowed": 1}
    event = {"type": "MODIFIED", "object": budget | {"status": trailing}}
    await eventually(lambda: proxy.watches(path="/poddisruptionbudgets$"))
    await proxy.inject(json.dumps(event).encode(), path="/poddisruptionbudgets$")
    (cached,) = api.service.services.cache.by_name()["poddisruptionbudgets.policy"]
    await eventually(lambda: cached.get(cluster.namespace, "web").allowed)

    drain = await drains.start(api, app.node, surge=True)
    await drains.blocker(api, drain, "DisruptionBudget")
    assert not proxy.seen(**app.evicting())

    async with fewest_ready(cluster) as fewest:
        await cluster.patch(budget, {"metadata": {"labels": {"brings": "the-true-status"}}})
        await drains.ended(api, drain)
    assert fewest["web"] == 2


@pytest.mark.parametrize("has_owner", [True, False])
async def test_a_surge_goes_on_when_the_autoscaler_enforces_its_old_bounds(cluster, serve, has_owner):
    app = await deploy(cluster, "web", budget=1, bounds=(1, 1), manual=True)
    if not has_owner:
        await cluster.patch(app.workload, {"metadata": {"managedFields": [{}]}})
    api = await serve()
    async with fewest_ready(cluster) as fewest:
        drain = await drains.start(api, app.node, surge=True)
        await app.newcomer()

        async def waiting_since():
            (surge,) = (await drains.current(api, drain))["surges"]
            return surge["autoscaler"]["raisedAt"]

        first_raised = await eventually(waiting_since)
        scale, query = (
            f"{await cluster.path_of(app.workload)}/scale",
            {"fieldManager": "kube-controller-manager"},
        )
        await cluster.request(
            "PATCH", scale, {"spec": {"replicas": 1}}, query=query, content_type=MERGE_PATCH
        )

        async def is_surged_again():
            return await app.count() == 2

        await eventually(is_surged_again)

        async def waits_anew():
            return await waiting_since() != first_raised

        await eventually(waits_anew)

        async def has_ended():
            for pod in await app.pods():
                if pod["spec"].get("nodeName", app.node) != app.node and not is_ready(pod):
                    with suppress(ApiError):  # the first extra pod goes meanwhile
                        await cluster.set_pod_ready(pod, True)
            return (await api.get(f"/v1/drains/{drain['id']}")).json()["finishedAt"]

        await eventually(has_ended)
    assert not [each for each in (await drains.ended(api, drain))["warnings"] if "theirs stands" in each]
    assert fewest == {"web": 1}
    await app.assert_as_before()


@pytest.mark.parametrize("sign", ["status", "time"])
async def test_nothing_is_evicted_until_the_autoscaler_has_seen_the_surge(
    cluster, serve, proxy, clock, monkeypatch, sign
):
    monkeypatch.setattr(node_surges, "AUTOSCALER_PATIENCE", 600)
    app = await deploy(cluster, "web", budget=1, bounds=(1, 1), manual=True)
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock, watch_silence="10m")
    # The real controller writes the status when it likes, so the service hears nothing of that.
    await eventually(lambda: proxy.silence_watches(path="/horizontalpodautoscalers$"))
    drain = await drains.start(api, app.node, surge=True)
    await cluster.set_pod_ready(await app.newcomer(), True)

    async def waits_for_the_autoscaler():
        return "may not have seen the surge" in str((await drains.current(api, drain))["blockers"])

    await eventually(waits_for_the_autoscaler)
    assert not proxy.seen(**app.evicting())
    if sign == "time":
        clock.skip(600)
    else:
        await cluster.patch_status(app.autoscaler, {"currentReplicas": 2, "desiredReplicas": 2})
        proxy.heal()
    await drains.ended(api, drain)
    assert await cluster.pods_on(app.node) == []


async def cancel_before_it_evicts(api, drain, app, proxy):
    """Once the proxy has healed, the drain could finish before the cancel arrives."""
    proxy.answer(429, **app.evicting())
    await drains.cancel(api, drain)


async def test_another_writers_change_of_the_autoscaler_does_not_end_the_wait_for_it(
    cluster, serve, proxy, monkeypatch
):
    monkeypatch.setattr(node_surges, "AUTOSCALER_PATIENCE", 600)
    app = await deploy(cluster, "web", budget=1, bounds=(1, 1), manual=True)
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    path = "/horizontalpodautoscalers$"
    (cached,) = api.service.services.cache.by_name()["horizontalpodautoscalers.autoscaling"]
    await eventually(lambda: proxy.silence_watches(path=path))
    drain = await drains.start(api, app.node, surge=True, force=True)
    await cluster.set_pod_ready(await app.newcomer(), True)

    async def says(words):
        return words in str((await drains.current(api, drain))["blockers"])

    async def tell_of(change, **fields):
        """The real controller may have written the status meanwhile, which the service must not hear."""
        changed = await cluster.patch(app.autoscaler, change)
        await proxy.inject(json.dumps({"type": "MODIFIED", "object": changed | fields}).encode(), path=path)
        version = changed["metadata"]["resourceVersion"]
        await eventually(lambda: cached.get(cluster.namespace, "web").resource_version == version)
        # Its going shows that the drain has looked at the node again since.
        await cluster.wait_gone(await cluster.create(manifests.pod(f"after-{version}", node=app.node)))
        assert not proxy.seen(**app.evicting())

    await eventually(lambda: says("may not have seen the surge"))
    await tell_of({"metadata": {"labels": {"synced": "again"}}}, status={"currentReplicas": 1})
    old_bounds = app.autoscaler["spec"]
    await tell_of(
        {"metadata": {"labels": {"synced": "anew"}}}, spec=old_bounds, status={"currentReplicas": 2}
    )
    await eventually(lambda: says("Someone lowered the maximum"))
    proxy.heal()
    await cancel_before_it_evicts(api, drain, app, proxy)


async def test_the_next_leader_ends_the_surge_of_a_node_that_is_done_beside_the_other_turns(
    cluster, serve, proxy
):
    app = await deploy(cluster, "web", budget=1, bounds=(1, 1), manual=True)
    empty = await cluster.add_node()
    api = await serve()
    drain = await drains.start(api, app.node, empty, surge=True, force=True)
    extra = await app.newcomer()
    await api.stop()
    # As a leader leaves it that dies after a node's turn, and before it has ended that node's surge.
    record = await cluster.get(f"{RECORDS}/Drain", drain["id"], cluster.service_namespace)
    status = record["status"]
    status["surges"][0]["node"] = empty
    next(node for node in status["nodes"] if node["name"] == empty)["state"] = "succeeded"
    await cluster.patch(record, {"status": status})
    latecomer = await cluster.create(manifests.pod("latecomer", node=app.node))

    look = proxy.hold(method="GET", path="/deployments/web$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await look.reached()
    await cluster.wait_gone(latecomer)
    look.release()

    async def is_going():
        """Its kubelet may have removed it already."""
        left = await cluster.list("Pod", fields=f"metadata.name={drains.name_of(extra)}")
        return all("deletionTimestamp" in pod["metadata"] for pod in left)

    await eventually(is_going)
    await cluster.delete(extra, grace=0)
    await cluster.set_pod_ready(await app.newcomer(), True)
    await drains.ended(api, drain)
    await app.assert_as_before()


@pytest.mark.parametrize("in_rollout", [False, True])
async def test_the_count_stays_raised_until_the_controller_has_seen_the_eviction(
    cluster, serve, sandbox, monkeypatch, in_rollout
):
    monkeypatch.setattr(lag, "_WARN_AFTER", 1)
    app = await deploy(cluster, "web", manual=True)
    api = await serve()
    async with fewest_ready(cluster) as fewest:
        drain = await drains.start(api, app.node, surge=True)
        extra, controllers = await app.newcomer(), sandbox.pids["kube-controller-manager"]
        if in_rollout:  # a third pod, of a new ReplicaSet, that never becomes Ready
            await begin_rollout(app)

        async def is_told():
            return "slow to create" in str((await api.get(f"/v1/drains/{drain['id']}")).json()["warnings"])

        os.kill(controllers, signal.SIGSTOP)
        try:
            await cluster.set_pod_ready(extra, True)
            await eventually(is_told)
            assert await app.count() == 2
        finally:
            os.kill(controllers, signal.SIGCONT)
        await drains.ended(api, drain)
        assert await app.count() == 1
    assert fewest == {"web": 1}


@pytest.mark.parametrize("is_behind", ["controller", "cache"])
async def test_a_surge_counts_on_no_pod_that_an_earlier_count_can_take(
    cluster, serve, sandbox, proxy, is_behind
):
    app = await deploy(cluster, "web", manual=True)
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    drain = await drains.start(api, app.node, surge=True)
    extra, controllers = await app.newcomer(), sandbox.pids["kube-controller-manager"]
    (replica_set,) = await cluster.list("ReplicaSet")
    lists = {"method": "GET", "path": f"/namespaces/{cluster.namespace}/replicasets$"}
    look = proxy.hold(**lists, times=1)
    await cluster.set_pod_ready(extra, True)
    await look.reached()

    os.kill(controllers, signal.SIGSTOP)
    try:
        proxy.silence_watches(path="/(pods|replicasets)$")
        if is_behind == "controller":
            for count in (1, 2):
                await cluster.patch(replica_set, {"spec": {"replicas": count}})
        else:
            await cluster.delete(extra)  # as the controller does for the lower count
        look.release()
        await eventually(lambda: len(proxy.seen(**lists)) > 1 or proxy.seen(**app.evicting()))
        assert not proxy.seen(**app.evicting())
    finally:
        os.kill(controllers, signal.SIGCONT)
        proxy.heal()
    await cancel_before_it_evicts(api, drain, app, proxy)


@pytest.mark.parametrize("has_ready_pod", [True, False])
async def test_a_surge_is_left_in_place_sooner_than_a_ready_pod_is_put_at_risk(
    cluster, serve, sandbox, proxy, monkeypatch, has_ready_pod
):
    monkeypatch.setattr(lag, "_PATIENCE", 1)
    app = await deploy(cluster, "web", manual=True)
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, app.node, surge=True)
    extra, controllers = await app.newcomer(), sandbox.pids["kube-controller-manager"]
    lists = {"method": "GET", "path": f"/namespaces/{cluster.namespace}/replicasets$"} | app.once_evicted(
        proxy
    )
    forbidden = proxy.answer(403, times=2, **lists)  # as an API server that has just started does
    look = proxy.hold(**lists)

    os.kill(controllers, signal.SIGSTOP)
    try:
        await cluster.set_pod_ready(extra, True)
        await look.reached()
        await cluster.set_pod_ready(extra, has_ready_pod)
        look.release()
        warnings = (await drains.ended(api, drain))["warnings"]
    finally:
        os.kill(controllers, signal.SIGCONT)
    assert forbidden.hits == 2
    assert await app.count() == (2 if has_ready_pod else 1)
    assert ("web is left surged. Set it back to 1" in str(warnings[:1])) == has_ready_pod


async def test_the_count_goes_back_unchecked_if_the_lists_stay_forbidden(cluster, serve, proxy, monkeypatch):
    monkeypatch.setattr(lag, "REFUSED_FOR", 0.5)
    app = await deploy(cluster, "web", budget=1, start_seconds=0.05)
    api = await serve(kubeconfig=proxy.kubeconfig)
    lists = {"method": "GET", "path": f"/namespaces/{cluster.namespace}/replicasets$"}
    forbidden = proxy.answer(403, **lists, **app.once_evicted(proxy))

    await drains.drained(api, app.node, surge=True)

    assert forbidden.hits > 1 and await app.count() == 1


async def test_surges_wait_for_the_controller_side_by_side_and_a_brief_error_abandons_none(
    cluster, serve, sandbox, proxy, clock, monkeypatch
):
    monkeypatch.setattr(lag, "_WARN_AFTER", 2)
    monkeypatch.setattr(retries, "REFUSED_FOR", 1)
    monkeypatch.setattr(rollback, "_SURGES_AT_ONCE", 1)
    apps = await gather(*(deploy(cluster, name, manual=True) for name in ("first", "second")))
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    controllers = sandbox.pids["kube-controller-manager"]
    async with fewest_ready(cluster) as fewest:
        drain = await drains.start(api, *(app.node for app in apps), surge=True, maxParallelNodes=2)
        extras = [await app.newcomer() for app in apps]
        # The first looks after the evictions, so that the waiting is left to the cancel.
        looks = [
            proxy.hold(method="GET", path=f"/deployments/{app.name}$", times=1, **app.once_evicted(proxy))
            for app in apps
        ]

        async def both_are_told_of():
            warnings = (await api.get(f"/v1/drains/{drain['id']}")).json()["warnings"]
            return sum("slow to create" in warning for warning in warnings) == 2

        os.kill(controllers, signal.SIGSTOP)
        try:
            for extra in extras:
                await cluster.set_pod_ready(extra, True)
            await gather(*(look.reached() for look in looks))
            errors = proxy.answer(500, method="GET", path="/deployments/(first|second)$", times=3)
            (await api.post(f"/v1/drains/{drain['id']}/cancel")).raise_for_status()
            await eventually(both_are_told_of)
            assert errors.hits == 3

            # A controller can lag for over two minutes. Of each gap between two looks, only 10 s count.
            look = {"method": "GET", "path": "/deployments/first$"}
            enough = len(proxy.seen(**look)) + 15

            def has_looked_enough():
                clock.skip(30)
                return len(proxy.seen(**look)) >= enough

            await eventually(has_looked_enough)
            assert [await app.count() for app in apps] == [2, 2]
        finally:
            os.kill(controllers, signal.SIGCONT)
        ended = await drains.ended(api, drain, "cancelled")
        assert "left surged" not in str(ended["warnings"])
        assert [await app.count() for app in apps] == [1, 1]
    assert fewest == {"first": 1, "second": 1}


async def test_a_pod_that_its_controller_has_yet_to_remove_is_not_counted_on(cluster, serve, proxy):
    app = await deploy(cluster, "web", 3, budget=2)
    api = await serve(kubeconfig=proxy.kubeconfig)
    current = await cluster.refresh(app.workload)
    # As after a surge, while the controller is cut off: the count is back, and the extra pod still runs.
    lowered = current | {"spec": current["spec"] | {"replicas": 2}}
    lowered["metadata"]["generation"] += 1
    await eventually(lambda: proxy.watches(path="/deployments$"))
    await proxy.inject(json.dumps({"type": "MODIFIED", "object": lowered}).encode(), path="/deployments$")
    (cached,) = api.service.services.cache.by_name()["deployments.apps"]
    await eventually(lambda: cached.get(cluster.namespace, "web").replicas == 2)

    drain = await drains.start(api, app.node, surge=True)
    await drains.blocker(api, drain, "DisruptionBudget")
    assert not proxy.seen(**app.evicting())

    await cluster.patch(app.workload, {"metadata": {"labels": {"brings": "the-true-count"}}})
    await drains.ended(api, drain)


async def add_idle_autoscaler(app, maximum):
    """Kubernetes cannot resolve its target, so it leaves the count above the maximum, as it does when it lags."""
    target = {"apiVersion": "example.com/v1", "kind": "Deployment", "name": app.name}
    spec = {"maxReplicas": maximum, "scaleTargetRef": target}
    return await app.cluster.create(
        manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", app.name, spec=spec)
    )


async def begin_rollout(app):
    """Returns the first pod of the new ReplicaSet, once it has a node."""
    await app.cluster.patch(app.workload, {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    (pod,) = await eventually(lambda: app.cluster.list("Pod", labels="v=2", fields="spec.nodeName!="))
    await app.observed()
    return pod


@pytest.mark.parametrize("in_rollout", [False, True])
async def test_a_pod_that_its_autoscaler_has_yet_to_remove_is_not_counted_on(
    cluster, serve, proxy, clock, monkeypatch, in_rollout
):
    monkeypatch.setattr(shrinking, "STUCK_AFTER", 600)
    app = await deploy(cluster, "web", 3, budget=2, manual=True)
    if in_rollout:  # its pod never becomes Ready, and an old one would go before it
        await cluster.patch(await cluster.get("Node", app.node), {"spec": {"unschedulable": True}})
        await begin_rollout(app)
    autoscaler = await add_idle_autoscaler(app, 2)
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)

    drain = await drains.start(api, app.node, surge=True)
    found = await drains.blocker(api, drain, "ReplacementNotReady")
    assert "from 3 to its maximum of 2" in found["message"] and found["waitingHelps"]

    async def stops_hoping():
        found = await drains.blocker(api, drain, "ReplacementNotReady")
        return "does not act" in found["message"] and not found["waitingHelps"]

    clock.skip(600)
    await eventually(stops_hoping)
    assert not proxy.seen(**app.evicting())

    await cluster.patch(autoscaler, {"spec": {"maxReplicas": 3}})
    await eventually(lambda: proxy.seen(**app.evicting()))
    await drains.cancel(api, drain)


async def test_no_pod_waits_for_an_autoscaler_if_its_budget_can_spare_it_at_the_maximum(
    cluster, serve, proxy
):
    roomy, relative, paused = await gather(
        deploy(cluster, "roomy", 3, budget=1),
        deploy(cluster, "relative", 3),
        deploy(cluster, "paused", 2, budget=2, manual=True),
    )
    await cluster.run(manifests.pdb("relative", max_unavailable=1))
    # A paused rollout has a third pod, which the autoscaler does not count.
    canary = await begin_rollout(paused)
    await cluster.patch(paused.workload, {"spec": {"paused": True}})
    await cluster.set_pod_ready(canary, True)
    await gather(*(add_idle_autoscaler(app, 2) for app in (roomy, relative, paused)))

    async def allows_one():
        return (await cluster.get("PodDisruptionBudget", "paused"))["status"]["disruptionsAllowed"] == 1

    await eventually(allows_one)
    api = await serve(kubeconfig=proxy.kubeconfig)

    await gather(*(drains.drained(api, app.node, surge=True) for app in (roomy, relative)))
    eviction = proxy.hold(**paused.evicting())
    drain = await drains.start(api, paused.node, surge=True)
    await eviction.reached()
    assert await paused.count() == 2
    eviction.release()
    await drains.cancel(api, drain)


async def test_a_pod_whose_replica_set_is_not_cached_goes_unsurged_only_if_that_is_gone(
    cluster, serve, proxy
):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await eventually(lambda: proxy.silence_watches(path="/replicasets$"))
    app = await deploy(cluster, "web")
    async with fewest_ready(cluster) as fewest:
        await drains.drained(api, app.node, surge=True)
    assert fewest == {"web": 1}

    # The garbage collector leaves it alone, because it cannot look up its second owner.
    gone = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "gone,a=b",
        "uid": "0-0",
        "controller": True,
    }
    kept = {"apiVersion": "unknown.example.com/v1", "kind": "Unknown", "name": "kept", "uid": "1-1"}
    orphan = manifests.pod("orphan", node=app.node)
    orphan["metadata"]["ownerReferences"] = [gone, kept]
    await cluster.run(orphan)
    await drains.drained(api, app.node, surge=True)
    assert proxy.seen(query={"fieldSelector": r"metadata.name=gone\,a\=b"}) and proxy.seen(
        path="/pods/orphan/eviction$"
    )


@pytest.mark.parametrize("mishap", ["kill", "error"])
async def test_a_half_ended_surge_is_not_taken_for_one_that_someone_undid(
    cluster, spawn, serve, proxy, mishap
):
    app = await deploy(cluster, "web", budget=1, spare=False)
    spare = await app.add_node()
    api = await spawn(kubeconfig=proxy.kubeconfig, lease_duration=4)
    giving_back = {"method": "PATCH", "path": "/deployments/web$"}
    hold = proxy.hold(**giving_back, times=1) if mishap == "kill" else proxy.answer(503, **giving_back)
    drain = await drains.start(api, app.node, surge=True)
    await hold.reached()
    assert await app.count() == 1

    # As when the scheduler has missed the cordon, the only pod lands on the node again.
    await cluster.patch(manifests.node(spare), {"spec": {"unschedulable": True}})
    for pod in await app.pods():
        await cluster.delete(pod, grace=0)

    async def unbound():
        return next((pod for pod in await app.pods() if not pod["spec"].get("nodeName")), None)

    pod = await eventually(unbound)
    binding = manifests.manifest("v1", "Binding", drains.name_of(pod), target={"name": app.node})
    await cluster.request("POST", f"{await cluster.path_of(pod)}/binding", binding)
    await cluster.wait_ready(pod)
    await cluster.patch(manifests.node(spare), {"spec": {"unschedulable": None}})
    if mishap == "kill":
        await api.kill()
        api = await serve()
    else:
        await hold.reached(hold.hits + 1)
        hold.remove()

    assert not any("theirs stands" in each for each in (await drains.ended(api, drain))["warnings"])
    await app.assert_as_before()
    assert await cluster.pods_on(app.node) == []


async def test_a_surge_ends_while_the_record_cannot_be_written(cluster, serve, proxy):
    app = await deploy(cluster, "web", budget=1)
    api = await serve(kubeconfig=proxy.kubeconfig)
    eviction = proxy.hold(path="/eviction$", times=1)
    drain = await drains.start(api, app.node, surge=True)
    await eviction.reached()
    assert await app.count() == 2
    refusal = proxy.answer(503, method="PATCH", path="/drains/")
    eviction.release()

    async def is_put_back():
        return await app.count() == 1

    await eventually(is_put_back)
    refusal.remove()
    await drains.ended(api, drain)
    await app.assert_as_before()
