import signal

import pytest

from app.sandbox import manifests


@pytest.fixture
async def node(cluster):
    return await cluster.add_node()


@pytest.fixture
async def budget(cluster, node):
    """Holds a pod on the node until it is deleted."""
    await cluster.run(manifests.deployment("web"))
    return await cluster.run(manifests.pdb("web", min_available=1))


async def is_cordoned(cluster, node):
    return (await cluster.get("Node", node))["spec"].get("unschedulable", False)


async def test_bare_pod_is_refused_until_it_is_forced(cluster, node, serve, caretaker):
    pod = await cluster.run(manifests.pod("bare", node=node))
    api = await serve()

    plan = await caretaker("drain", node, "--dry-run", api=api, status=1)
    assert "Verdict: refused" in plan.stdout
    refused = await caretaker("drain", node, api=api, status=1)
    assert f"{cluster.namespace}/bare (Unmanaged" in refused.stderr and "add --force" in refused.stderr
    plan = await caretaker("drain", node, "--dry-run=server", "--force", "-o", "json", api=api)
    assert [each["action"] for each in plan.json()["pods"]] == ["evict"]
    assert await cluster.exists(pod) and not await is_cordoned(cluster, node)

    flags = ["--force", "--ignore-daemonsets=false", "--delete-emptydir-data", "--grace-period=5"]
    flags += ["--timeout=2m", "--skip-wait-for-delete-timeout=60", "--pod-selector=!kept", "--reason=test"]
    flags += ["--disable-eviction=false", "--uncordon-on-failure", "--max-parallel-nodes=2"]
    await cluster.run(manifests.job("batch", labels={"kept": "yes"}))
    drained = await caretaker("drain", f"node/{node}", *flags, "--give-up-after=1m", api=api)
    assert drained.stdout.splitlines()[-1] == f"node/{node} drained of the selected pods; 1 pod stays"
    assert "\x1b" not in drained.stdout
    assert not await cluster.exists(pod) and await is_cordoned(cluster, node)


async def test_plan_groups_its_blockers_and_names_the_flags_that_help(
    cluster, node, budget, serve, caretaker
):
    await cluster.run(manifests.deployment("cache", 7, empty_dir=True))
    await cluster.add_node()
    api = await serve()

    plan = (await caretaker("drain", node, "--dry-run", api=api, status=1)).stdout
    assert "Blocked: 7 pods (LocalStorage)" in plan and "and 2 more" in plan
    assert plan.count("Set --delete-emptydir-data") == 1 and "deleteEmptyDirData" not in plan
    stuck = plan.partition("Blocked: 1 pod (DisruptionBudget)")[2]
    assert f"Look at PodDisruptionBudget {cluster.namespace}/web" in stuck and "--surge" in stuck

    advised = await caretaker("drain", node, "--dry-run", "--delete-emptydir-data", "--surge", api=api)
    assert "Verdict: paced" in advised.stdout and "Blocked" not in advised.stdout


async def test_drain_that_times_out_fails_and_names_its_blocker(cluster, node, budget, serve, caretaker):
    failed = await caretaker(
        "drain", "-l", cluster.selector, "--timeout=3s", "-ojson", api=await serve(), status=1
    )
    assert failed.json()["state"] == "failed"
    assert "DisruptionBudget" in failed.stderr.partition("error:")[2]


async def test_interrupt_leaves_the_drain_running_until_it_is_cancelled(
    cluster, node, budget, serve, launch, caretaker
):
    api = await serve()
    command = await launch("drain", node, "--idempotency-key=once", api=api)
    await command.prints("DisruptionBudget")
    command.process.send_signal(signal.SIGINT)
    await command.ends(130)

    again = (await caretaker("drain", node, "--idempotency-key=once", "--no-wait", "-ojson", api=api)).json()
    assert again["state"] == "running"
    assert f"caretaker cancel {again['id']}" in command.stdout
    assert "DisruptionBudget" in (await caretaker("status", again["id"], api=api)).stdout

    assert f"{again['id']} cancelled" in (await caretaker("cancel", again["id"], api=api)).stdout
    assert not await is_cordoned(cluster, node)
    assert "was cancelled" in (await caretaker("status", again["id"], "--follow", api=api, status=1)).stderr


async def test_bar_follows_a_drain_through_a_killed_service(cluster, node, budget, spawn, serve, launch):
    api = await spawn(lease_duration=3)
    command = await launch("drain", node, api=api, typed="")
    await command.prints("DisruptionBudget")
    await api.kill()
    await command.prints("Lost contact")
    await cluster.delete(budget)
    await serve(listen=api.url.removeprefix("http://"), lease_duration=3)

    await command.ends(0)
    await command.prints(f"node/{node} drained")
    assert "━" in command.stdout
    assert await cluster.pods_on(node) == []


async def test_cordon_and_uncordon_change_the_nodes(cluster, node, serve, caretaker):
    other = await cluster.add_node()
    api = await serve()
    cordoned = await caretaker("cordon", node, f"node/{other}", "--reason", "bad disk", "-ojson", api=api)
    assert [each["cordonReason"] for each in cordoned.json()["items"]] == ["bad disk"] * 2
    assert (await caretaker("uncordon", node, api=api)).stdout == f"node/{node} uncordoned\n"
    assert not await is_cordoned(cluster, node) and await is_cordoned(cluster, other)


async def test_problems_are_explained(node, api, caretaker):
    assert "CARETAKER_TOKEN" in (await caretaker("status", "--token=wrong", api=api, status=1)).stderr
    invalid = await caretaker("drain", node, "--timeout=soon", api=api, status=1)
    assert invalid.stderr.count("timeout: 'soon' is not a duration") == 1
    missing = await caretaker("drain", "no-such-node", "-ojson", api=api, status=1)
    assert missing.json()["status"] == 404 and "no-such-node" in missing.stderr
