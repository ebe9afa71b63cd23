"""The five AWS rules, through the real SDK against moto, with Nodes in the real control plane."""

import asyncio
import json
import os

import pytest

from app.sandbox import manifests
from tests.support import cleanups, drains
from tests.support.aws import ENVIRONMENT, OWNER, ZONE, AwsAccount, moto_server, refusal, reply
from tests.support.cleanups import reaper_where
from tests.support.restores import restore
from tests.support.waiting import eventually

HTML = "<html><body>Please sign in</body></html>"


@pytest.fixture(scope="module")
def moto():
    with moto_server() as url:
        yield url


@pytest.fixture
async def aws(moto, cluster, monkeypatch):
    """Name it before `serve`, so that it outlives the service."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    async with AwsAccount(moto, cluster.id) as account:
        yield account


@pytest.fixture
def no_retries(aws):
    aws.settings = {"requestTimeout": "2s", "retries": 0}


def reaper(rule, *, name="reaper", every="300ms", armed=True, **fields):
    return {"name": name, "every": every, "armed": armed, "rule": {"type": rule, **fields}}


def audited(capsys):
    lines = [json.loads(x) for x in capsys.readouterr().out.splitlines() if x.startswith('{"event":"audit"')]
    return sorted((line["name"], line["reason"], line["outcome"]) for line in lines if line["rule"])


async def deleted(api, count, name="reaper"):
    return await reaper_where(api, lambda view: view["totals"]["deleted"] >= count, name)


async def passes(api, count=2, name="reaper"):
    seen = set()
    return await reaper_where(api, lambda view: seen.add(view["lastPassAt"]) or len(seen) > count, name)


async def halted(api, why):
    return await reaper_where(api, lambda view: why in (view["haltReason"] or ""))


async def through_reaper(api, **options):
    return await cleanups.ended(api, await api.post("/v1/cleanups", json={"reaper": "reaper", **options}))


async def counted(api, kind, rule, reason):
    return await drains.metric(api, "caretaker_objects_deleted_total", kind=kind, rule=rule, reason=reason)


async def test_exactly_the_orphaned_instances_are_terminated_each_once(aws, cluster, serve, capsys):
    forms = {
        "providerID with a zone": lambda id_: f"aws:///{ZONE}/{id_}",
        "providerID without a zone": lambda id_: f"aws:////{id_}",
        "bare providerID": lambda id_: id_,
        "providerID in another case": lambda id_: f"aws:///{ZONE}/{id_}".upper(),
    }
    orphans = ["orphan", "second orphan", "stopped orphan"]
    plain = ["booting", "run by AWS", "Node between passes", "Node before the delete"]
    by_address = {"Node with no providerID": None, "Node with a k3s providerID": "k3s://worker"}
    tags = dict.fromkeys([*orphans, *forms, *plain, *by_address]) | {
        "longer cluster id": {OWNER: f"{cluster.id}-2"},
        "untagged": {OWNER: None},
        "kept": {"caretaker-keep": ""},
        "in an auto-scaling group": {"aws:autoscaling:groupName": "workers"},
        "Node of its name": {"Name": f"{cluster.id}-Named"},
    }
    machines = {name: await aws.launch(each) for name, each in tags.items()}
    await aws.ec2.stop_instances(InstanceIds=[machines["stopped orphan"]])
    aws.young.add(machines["booting"])
    aws.additions[machines["run by AWS"]] = "<operator><managed>true</managed></operator>"
    for name, form in forms.items():
        await cluster.add_node(provider_id=form(machines[name]))
    await cluster.create(manifests.node(f"{cluster.id}-named"))
    for name, provider_id in by_address.items():
        address = (await aws.instances([machines[name]]))[machines[name]]["PrivateIpAddress"]
        node = manifests.node(cluster.unique("node"), provider_id=provider_id)
        node["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
        await cluster.create(node)
    joined = []

    async def join(name):
        if name not in joined:
            joined.append(name)
            await cluster.add_node(provider_id=machines[name])

    async def intercept(call):
        if len(aws.calls) == 2:  # the SDK retries it
            return refusal(503, "RequestLimitExceeded")
        if call.begins_listing and sum(each.begins_listing for each in aws.calls) == 2:
            await join("Node between passes")
        if call.names(machines["Node before the delete"]):
            await join("Node before the delete")
        return None

    aws.intercept = intercept
    api = await serve(config=aws.config(reaper("orphanInstances")))
    await deleted(api, 3)
    view = await passes(api)

    assert await aws.terminated(machines) == set(orphans)
    assert joined == ["Node between passes", "Node before the delete"]
    ids = sorted(machines[name] for name in orphans)
    assert aws.sent("TerminateInstances", "InstanceId.1") == ids
    assert audited(capsys) == [(id_, "NoNode", "deleted") for id_ in ids]
    assert await counted(api, "Instance", "orphanInstances", "NoNode") == view["totals"]["deleted"] == 3
    names = {id_: name for name, id_ in machines.items()}
    assert {names[each["name"]]: (each["outcome"], each["reason"]) for each in view["candidates"]} == {
        "booting": ("pending", "NoNode"),
        "kept": ("kept", "Protected"),
        "in an auto-scaling group": ("kept", "Managed"),
        "run by AWS": ("kept", "Managed"),
    }
    entries = (await api.get("/v1/history")).json()["items"]
    assert sorted((each["name"], each["restorable"]) for each in entries) == [(id_, False) for id_ in ids]
    undone = await restore(api, entries=[each["id"] for each in entries])
    assert undone["counts"] == {"failed": 3}
    assert "A cloud resource cannot be restored" in undone["error"]["detail"]


async def test_one_sighting_deletes_nothing_until_a_preview_is_applied(aws, cluster, serve):
    machines = {name: await aws.launch() for name in ("seen once", "tagged later", "joins later", "in use")}
    await cluster.add_node(provider_id=machines["in use"])
    api = await serve(config=aws.config(reaper("orphanInstances", every="1h")))
    await reaper_where(api, lambda view: view["counts"] == {"pending": 3})
    assert set((await cleanups.outcomes(api, await through_reaper(api, dryRun=False))).values()) == {
        "pending"
    }
    preview = await through_reaper(api)
    assert await aws.terminated(machines) == set()

    machines["not previewed"] = await aws.launch()
    await aws.ec2.create_tags(
        Resources=[machines["tagged later"]], Tags=[{"Key": "caretaker-keep", "Value": "1"}]
    )
    await cluster.add_node(provider_id=machines["joins later"])
    assert await cleanups.outcomes(api, await cleanups.apply(api, preview)) == {
        machines["seen once"]: "deleted",
        machines["tagged later"]: "kept",
        machines["joins later"]: "kept",
    }
    assert await aws.terminated(machines) == {"seen once"}


async def test_everything_survives_implausible_or_partial_lists(aws, no_retries, cluster, proxy, serve):
    machines = {number: await aws.launch() for number in range(10)}
    api = await serve(config=aws.config(reaper("orphanInstances")), kubeconfig=proxy.kubeconfig)
    await halted(api, "no Nodes")
    await passes(api)
    assert await aws.terminated(machines) == set()

    for number in range(4):
        await cluster.add_node(provider_id=machines[number])
    await halted(api, "6 of 10 look orphaned")
    await passes(api)
    assert await aws.terminated(machines) == set()

    nodes = {"method": "GET", "path": "/nodes$", "watch": False}
    first = {"metadata": {"resourceVersion": "1", "continue": "more"}, "items": (await cluster.list("Node"))}
    faults = [proxy.answer(403, query={"continue": "more"}, **nodes), proxy.answer(200, first, **nodes)]
    await faults[0].reached()
    for number in range(4, 9):
        await cluster.add_node(provider_id=machines[number])
    await halted(api, "Nothing is deleted, because")
    await passes(api)
    assert await aws.terminated(machines) == set()

    async def fail_every_other_pass(call):
        if call.token and sum(each.begins_listing for each in aws.calls) % 2:
            return refusal(500, "InternalError")
        return None

    aws.intercept = fail_every_other_pass
    for fault in reversed(faults):
        fault.remove()
    await halted(api, "InternalError")
    await passes(api, 4)
    assert await aws.terminated(machines) == set()

    aws.intercept = None
    await deleted(api, 1)
    assert await aws.terminated(machines) == {9}


async def test_a_node_goes_only_when_the_cloud_says_its_machine_has(aws, no_retries, cluster, serve, capsys):
    running, stopped, hidden, ended = [await aws.launch() for _ in range(4)]
    await aws.ec2.stop_instances(InstanceIds=[stopped])
    await aws.ec2.terminate_instances(InstanceIds=[ended])
    aws.hidden.add(hidden)
    absent = "i-0123456789abcdef0"
    provider_ids = {
        "terminated": f"aws:///{ZONE}/{ended}",
        "absent": f"aws:///{ZONE}/{absent}",
        "running": f"aws:///{ZONE}/{running}".upper(),
        "stopped": f"aws:///{ZONE}/{stopped}",
        "hidden": f"aws:///{ZONE}/{hidden}",
        "other-region": f"aws:///eu-west-1a/{absent}",
        "no-region": f"aws:////{absent}",
        "other-provider": f"gce://project/zone/{absent}",
        "no-provider": None,
    }
    nodes = {
        name: await cluster.add_node(name, ready=False, provider_id=id_) for name, id_ in provider_ids.items()
    }
    gone = provider_ids["terminated"]
    nodes["ready"] = await cluster.add_node(provider_id=gone)
    nodes["kept"] = await cluster.add_node(
        ready=False, provider_id=gone, annotations={"caretaker.internal/keep": "true"}
    )

    async def missing():
        present = await cleanups.names(cluster, "Node")
        return {name for name, node in nodes.items() if node not in present}

    faults = {
        "answered 401": lambda: refusal(401, "AuthFailure"),
        "answered 403": lambda: refusal(403, "UnauthorizedOperation"),
        "answered 429": lambda: refusal(429, "RequestLimitExceeded"),
        "answered 500": lambda: refusal(500, "InternalError"),
        "answered 503": lambda: reply(HTML, 503),
        "no usable answer": lambda: reply(HTML),
        "Timeout": None,
    }
    fault = faults["answered 401"]

    async def intercept(_):
        return fault() if fault else await asyncio.Future()

    aws.intercept = intercept
    api = await serve(config=aws.config(reaper("terminatedNodes", every="100ms", matchFor="0s")))
    for why, fault in faults.items():
        await halted(api, why)
        if fault:
            await passes(api)
        assert await missing() == set(), why

    aws.intercept = None
    await deleted(api, 2)
    await passes(api)
    assert await missing() == {"terminated", "absent"}
    assert audited(capsys) == [
        (nodes["absent"], "InstanceAbsent", "deleted"),
        (nodes["terminated"], "InstanceTerminated", "deleted"),
    ]
    assert await counted(api, "Node", "terminatedNodes", "InstanceAbsent") == 1


async def test_neither_another_account_nor_one_slow_pass_deletes_a_node(aws, cluster, serve):
    node = await cluster.add_node(ready=False, provider_id=f"aws:///{ZONE}/i-0123456789abcdef0")
    api = await serve(config=aws.config(reaper("terminatedNodes", matchFor="0s")))
    await halted(api, "knows no machine")
    await passes(api)
    assert node in await cleanups.names(cluster, "Node")

    aws.intercept = lambda _: asyncio.sleep(0, refusal(403, "UnauthorizedOperation"))
    await halted(api, "UnauthorizedOperation")
    await aws.launch()
    listings = []

    async def one_slow_pass(call):
        if call.begins_listing:
            listings.append(call)
            return refusal(401, "AuthFailure") if len(listings) > 1 else await asyncio.sleep(0.5)
        return None

    aws.intercept = one_slow_pass
    await halted(api, "AuthFailure")
    assert node in await cleanups.names(cluster, "Node")


async def test_routes_hosts_and_task_definitions_go_each_once(aws, cluster, serve, capsys):
    ec2, node = aws.ec2, await cluster.add_node()
    vpc = (await ec2.create_vpc(CidrBlock="10.0.0.0/16"))["Vpc"]["VpcId"]
    subnet = (await ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24"))["Subnet"]["SubnetId"]
    interface = (await ec2.create_network_interface(SubnetId=subnet))["NetworkInterface"][
        "NetworkInterfaceId"
    ]
    gateway = (await ec2.create_internet_gateway())["InternetGateway"]["InternetGatewayId"]
    instance = {"InstanceId": await aws.launch()}
    others = {"untagged": {OWNER: None}, "longer": {OWNER: f"{cluster.id}-2"}, "kept": {"caretaker-keep": ""}}
    tables = {}
    for name, tags in {"ours": None, **others}.items():
        table = await ec2.create_route_table(VpcId=vpc, **aws.tags("route-table", tags))
        tables[name] = table["RouteTable"]["RouteTableId"]
        await ec2.create_route(RouteTableId=tables[name], DestinationCidrBlock="10.1.0.0/24", **instance)
    for route in (
        {"DestinationIpv6CidrBlock": "fd00::/64", "NetworkInterfaceId": interface},
        {"DestinationCidrBlock": "10.2.0.0/24", **instance},
        {"DestinationCidrBlock": "10.3.0.0/24", "GatewayId": gateway},
    ):
        await ec2.create_route(RouteTableId=tables["ours"], **route)
    aws.blackholes = {"10.1.0.0/24", "fd00::/64", "10.3.0.0/24"}

    hosts = {}
    for name, tags in (dict.fromkeys(["idle", "refused", "occupied", "young", "grouped"]) | others).items():
        options = {"AvailabilityZone": ZONE, "InstanceType": "m5.large", "Quantity": 1}
        (hosts[name],) = (await ec2.allocate_hosts(**options, **aws.tags("dedicated-host", tags)))["HostIds"]
    aws.young.add(hosts["young"])
    aws.additions = {
        hosts["occupied"]: "<instances><item><instanceId>i-12345678</instanceId></item></instances>",
        hosts["grouped"]: "<memberOfServiceLinkedResourceGroup>true</memberOfServiceLinkedResourceGroup>",
    }

    await cluster.create(manifests.pod("live", node=node))
    ours = f"vk_{cluster.namespace}"
    foreign = ["vk_unparsed", f"{ours}_too_many", f"{ours}_Upper", f"vk2_{cluster.namespace}_gone"]
    for family in (f"{ours}_live", f"{ours}_live", f"{ours}_gone", f"{ours}_kept", *foreign, foreign[0]):
        await aws.ecs.register_task_definition(
            family=family,
            containerDefinitions=[{"name": "main", "image": "pause", "memory": 16}],
            tags=[{"key": "caretaker-keep" if family.endswith("kept") else "team", "value": "true"}],
        )

    async def refuse_one_host(call):
        if call.action == "ReleaseHosts" and call.names(hosts["refused"]):
            error = "<error><code>Client.InvalidHost.Occupied</code><message>It is occupied</message></error>"
            item = f"<item>{error}<resourceId>{hosts['refused']}</resourceId></item>"
            return reply(f"<ReleaseHostsResponse><unsuccessful>{item}</unsuccessful></ReleaseHostsResponse>")
        return None

    aws.intercept = refuse_one_host
    config = aws.config(
        reaper("danglingRoutes", name="routes", minAge="1s"),
        reaper("idleDedicatedHosts", name="hosts"),
        reaper("oldTaskDefinitions", name="tasks", familyPrefix="vk", minAge="0s"),
    )
    api = await serve(config=config)
    for name, count in {"routes": 2, "hosts": 1, "tasks": 2}.items():
        await deleted(api, count, name)
    await passes(api, name="routes")
    await reaper_where(
        api,
        lambda view: any("InvalidHost.Occupied" in each["message"] for each in view["candidates"]),
        "hosts",
    )

    async def destinations(name):
        (table,) = (await ec2.describe_route_tables(RouteTableIds=[tables[name]]))["RouteTables"]
        found = {
            each.get("DestinationCidrBlock") or each["DestinationIpv6CidrBlock"] for each in table["Routes"]
        }
        return found - {"10.0.0.0/16"}

    assert await destinations("ours") == {"10.2.0.0/24", "10.3.0.0/24"}
    for name in others:
        assert await destinations(name) == {"10.1.0.0/24"}, name
    states = {host["HostId"]: host["State"] for host in (await ec2.describe_hosts())["Hosts"]}
    assert {name for name, id_ in hosts.items() if states[id_] == "released"} == {"idle"}
    active = {arn.rpartition("/")[2] for arn in (await aws.ecs.list_task_definitions())["taskDefinitionArns"]}
    assert active == {f"{ours}_live:2", f"{ours}_kept:1", "vk_unparsed:2", *(f"{name}:1" for name in foreign)}
    lines = audited(capsys)
    assert {line for line in lines if line[2] != "deleted"} == {(hosts["refused"], "NoInstances", "failed")}
    assert [line[:2] for line in lines if line[2] == "deleted"] == [
        (hosts["idle"], "NoInstances"),
        (f"{tables['ours']} 10.1.0.0/24", "Blackhole"),
        (f"{tables['ours']} fd00::/64", "Blackhole"),
        (f"{ours}_gone:1", "PodGone"),
        (f"{ours}_live:1", "Superseded"),
    ]
    assert aws.sent("DeleteRoute", "RouteTableId") == [tables["ours"]] * 2
    assert len(aws.sent("DeregisterTaskDefinition", "taskDefinition")) == 2
    assert await counted(api, "Route", "danglingRoutes", "Blackhole") == 2


async def test_a_hanging_cloud_delays_no_drain_and_no_other_reaper(aws, cluster, serve):
    aws.intercept = lambda _: asyncio.Future()
    node, pods = await drains.node_with_pods(cluster, "web")
    config = aws.config(
        reaper("orphanInstances"),
        reaper("finishedPods", name="pods", namespaces=[cluster.namespace], olderThan="1s"),
    )
    api = await serve(config=config)
    hanging = (await api.post("/v1/cleanups", json={"reaper": "reaper"})).headers["location"]
    await eventually(lambda: len(aws.calls) >= 2)

    await drains.drained(api, node)
    await cluster.wait_gone(*pods, await cluster.finished_pod("done", ago=60))
    assert (await api.get("/v1/reapers/reaper")).json()["lastPassAt"] is None
    assert (await api.get(hanging)).json()["finishedAt"] is None
