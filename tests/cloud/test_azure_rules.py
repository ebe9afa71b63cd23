"""The Azure rules, through the service and the real SDK, with Nodes in the real control plane."""

import pytest
from aiohttp import web

from tests.support.azure import OURS, SUBSCRIPTION, error, hang, machine_id, simulated_azure
from tests.support.cleanups import names, reaper_where

KEEP = OURS | {"Caretaker-Keep": ""}
THEIRS = {"caretaker-cluster": "prod-2"}
GROUPS = {"type": "orphanResourceGroups", "namePattern": "ci-.+", "minAge": "1s"}


@pytest.fixture
async def arm(sandbox, monkeypatch):
    async with simulated_azure(sandbox, monkeypatch) as arm:
        yield arm


async def halted(api, cause, name="reaper"):
    await reaper_where(api, lambda reaper: cause in (reaper["haltReason"] or ""), name)


async def after_passes(api, count, name="reaper"):
    reaper = {"lastPassAt": None}
    for _ in range(count + 1):
        reaper = await reaper_where(api, lambda new, old=reaper: new["lastPassAt"] != old["lastPassAt"], name)
    return reaper


def candidates(reaper):
    return {each["name"]: each for each in reaper["candidates"]}


async def test_exactly_the_orphaned_machines_are_removed_each_once(arm, cluster, serve):
    orphans = ["Orphan-1", "orphan-2", "orphan-3"]
    arm.add_machine("Orphan-1", {"Caretaker-Cluster": "prod"})
    arm.add_machine("orphan-2")
    arm.add_machine("orphan-3", group="Other")
    arm.add_machine("longer-cluster-id", THEIRS)
    arm.add_machine("other-case-cluster-id", {"caretaker-cluster": "PROD"})
    arm.add_machine("untagged", None)
    arm.add_machine("kept", KEEP)
    arm.add_machine("booting", age=60)
    arm.add_machine("going", provisioningState="Deleting")
    arm.add_machine("flexible-member", virtualMachineScaleSet={"id": arm.add_scale_set("flexible")})
    arm.add_scale_set("uniform", "0")
    await cluster.add_node(provider_id=f"azure://{arm.add_machine('joined')}")
    await cluster.add_node(provider_id=f"AZURE:{arm.add_machine('odd-id').upper().replace('/', '//')}/")
    arm.add_machine("by-name", osProfile={"computerName": (await cluster.add_node()).upper()})
    api = await serve(config=arm.config(reaper={"type": "orphanInstances"}))

    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 3)
    reaper = await after_passes(api, 2)

    assert sorted(arm.deletes) == orphans and arm.names("members") == {"0"}
    assert arm.names("virtualmachines") == {
        *("longer-cluster-id", "other-case-cluster-id", "untagged", "kept", "booting", "going"),
        *("flexible-member", "joined", "odd-id", "by-name"),
    }
    assert {name: (each["outcome"], each["reason"]) for name, each in candidates(reaper).items()} == {
        "kept": ("kept", "Protected"),
        "booting": ("pending", "NoNode"),
        "flexible-member": ("kept", "Managed"),
    }
    assert reaper["totals"] == {"deleted": 3, "failed": 0}


async def test_nothing_goes_without_nodes_or_with_a_broken_second_page(arm, cluster, serve, eventually):
    for number in range(4):
        arm.add_machine(f"vm-{number}")
        arm.add_group(f"ci-{number}")
    config = arm.config(machines={"type": "orphanInstances"}, groups=GROUPS | {"minAge": 0})
    api = await serve(config=config)

    async def both_halt(cause):
        for name in ("machines", "groups"):
            await halted(api, cause, name)
        await after_passes(api, 1, "groups")
        assert arm.deletes == []

    await both_halt("no Nodes")
    await after_passes(api, 2, "groups")
    assert arm.deletes == []

    arm.fault = lambda request: error(500, "InternalServerError") if "$skiptoken" in request.query else None
    await both_halt("answered 500")
    await cluster.add_node(provider_id=f"azure://{arm.add_machine('joined')}")
    await both_halt("answered 500")
    arm.fault = lambda request: web.json_response({}) if "$skiptoken" in request.query else None
    await both_halt("has no value")

    arm.fault = None
    await eventually(lambda: arm.names("virtualmachines") == {"joined"})
    await eventually(lambda: arm.names("resourcegroups") == {"Nodes"})


async def test_orphaned_groups_are_followed_to_their_end_and_others_survive(arm, cluster, serve, eventually):
    survivors = {
        *("ci-live", "ci-live-member", "ci-booting", "ci-holds-kept", "ci-holds-theirs", "ci-empty-pool"),
        *("not-ci-1", "ci-blocked"),
    }
    for name in (*survivors, "ci-liv", "CI-Slow"):
        arm.add_group(name)
    arm.add_group("ci-theirs", THEIRS)
    arm.add_group("ci-untagged", None)
    arm.add_group("ci-kept", KEEP)
    arm.add_group("ci-managed", managedBy="a-managed-cluster")
    arm.add_machine("leftover", None, group="CI-SLOW")
    arm.add_machine("booting", group="ci-booting", age=-3600)  # young for as long as the test lasts
    arm.add_machine("kept", KEEP, group="ci-holds-kept")
    arm.add_machine("theirs", THEIRS, group="ci-holds-theirs")
    arm.add_scale_set("idle", group="ci-empty-pool")
    arm.add_scale_set("pool", "0", group="ci-live-member")
    await cluster.add_node(provider_id=f"azure://{arm.add_machine('joined', None, group='CI-LIVE')}")
    await cluster.add_node(provider_id=f"azure://{machine_id('0', 'ci-live-member', 'pool')}")
    arm.held, arm.undeletable = {"CI-Slow"}, {"ci-blocked"}
    api = await serve(config=arm.config(reaper=GROUPS))

    reaper = await reaper_where(api, lambda reaper: reaper["totals"] == {"deleted": 1, "failed": 1})
    assert "CI-Slow" in arm.deletes and "CI-Slow" in arm.names("resourcegroups")
    assert "ResourceGroupDeletionBlocked" in candidates(reaper)["ci-blocked"]["message"]
    assert {name for name, each in candidates(reaper).items() if each["outcome"] == "kept"} == {
        *("ci-booting", "ci-holds-kept", "ci-holds-theirs", "ci-empty-pool", "ci-kept", "ci-managed")
    }

    arm.held = set()
    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 2)
    await eventually(lambda: arm.deletes.count("ci-blocked") > 1)
    assert sorted(name for name in arm.deletes if name != "ci-blocked") == ["CI-Slow", "ci-liv"]
    assert arm.names("resourcegroups") == {
        *survivors,
        *("ci-theirs", "ci-untagged", "ci-kept", "ci-managed", "Nodes"),
    }


async def test_a_node_goes_only_when_azure_says_that_its_machine_is_gone(arm, cluster, serve):
    async def node(path, ready=False):
        return await cluster.add_node(provider_id=f"azure://{path}", ready=ready)

    arm.add_scale_set("pool", "0")
    unknown = {
        await node(machine_id("gone").replace(SUBSCRIPTION, "another-subscription")),
        await node(machine_id("pool_1a2b", scale_set="pool")),
        await cluster.add_node(provider_id="aws:///eu-west-1a/i-0123456789abcdef0", ready=False),
        await cluster.add_node(ready=False),
    }
    survivors = unknown | {
        await node(arm.add_machine("stopped").upper()),
        await node(machine_id("0", scale_set="pool")),
        await node(machine_id("gone-but-ready"), ready=True),
    }
    doomed = {
        await node(machine_id("gone")),
        await node(machine_id("vm", group="gone")),
        await node(machine_id("1", scale_set="pool")),
        await node(machine_id("0", scale_set="gone")),
    }
    faults = {
        "ServiceResponseTimeoutError": hang,
        "answered 401": lambda _: error(401, "ExpiredAuthenticationToken"),
        "answered 403": lambda _: error(403, "AuthorizationFailed"),
        "answered 429": lambda _: error(429, "TooManyRequests", **{"Retry-After": "0"}),
        "answered 503": lambda _: error(503, "ServiceUnavailable"),
        "SubscriptionNotFound": lambda _: error(404, "SubscriptionNotFound"),
    }
    config = arm.config(reaper={"type": "terminatedNodes", "matchFor": 0})
    config["cloud"] |= {"requestTimeout": "1s", "retries": 0}
    arm.fault = hang
    api = await serve(config=config)

    for cause, arm.fault in faults.items():
        await halted(api, cause)
        if arm.fault is not hang:
            assert cause in (await after_passes(api, 2))["haltReason"]
        assert await names(cluster, "Node") >= survivors | doomed, cause

    arm.fault = None
    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == len(doomed))
    reaper = await after_passes(api, 2)
    assert await names(cluster, "Node") & (survivors | doomed) == survivors
    assert {name for name, each in candidates(reaper).items() if each["reason"] == "Unknown"} == unknown
    assert not any("another-subscription" in path for _, path in arm.requests) and arm.deletes == []

    for rule in ({"type": "terminatedNodes"}, {"type": "orphanInstances"}, GROUPS):
        refused = await api.post("/v1/cleanups", json={"rule": rule})
        assert refused.status_code == 422 and "configured reapers" in refused.text
