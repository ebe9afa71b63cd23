"""The forecast's pure parts: budget arithmetic, the scheduler's filters, and which pods are starting."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from app.cache import kinds, live
from app.cache.records.nodes import Taint
from app.cache.records.pods import ContainerStatus
from app.drain import budgets
from app.drain.health import is_starting
from app.drain.scheduler import NodeUsage, SchedulerModel, accepts, tolerates
from app.sandbox import manifests

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def record(kind, obj, **fields):
    obj["metadata"] |= {"uid": "uid", "resourceVersion": "1", "creationTimestamp": NOW}
    return replace(live.record_from(kind, msgspec.json.encode(obj)), **fields)


def pod(node="a", cpu="1", **spec):
    return record(kinds.PODS, manifests.pod("web", node=node, requests={"cpu": cpu}, spec=spec))


def node(name="a", **options):
    return record(kinds.NODES, manifests.node(name, **options))


@pytest.mark.parametrize(
    ("limit", "expected", "desired"),
    [
        ({"min_available": 2}, 5, 2),
        ({"min_available": 7}, 5, 7),
        ({"min_available": "50%"}, 5, 3),
        ({"min_available": "100%"}, 5, 5),
        ({"max_unavailable": 0}, 5, 5),
        ({"max_unavailable": 7}, 5, 0),
        ({"max_unavailable": "1%"}, 5, 4),
        ({"max_unavailable": "50%"}, 5, 2),
        ({}, 5, 0),
    ],
)
def test_percentages_round_up(limit, expected, desired):
    assert budgets.desired_healthy(record(kinds.BUDGETS, manifests.pdb("web", **limit)), expected) == desired


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"operator": "Exists", "key": "gpu"}, True),
        ({"operator": "Exists", "key": "other"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "gpu", "value": "yes", "effect": "NoSchedule"}, True),
        ({"key": "gpu", "value": "no"}, False),
        ({"key": "gpu"}, False),
    ],
)
def test_a_toleration_must_match_key_value_and_effect(toleration, tolerated):
    assert tolerates(pod(tolerations=[toleration]).placement, Taint("gpu", "NoSchedule", "yes")) == tolerated


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def term(operator, value, key="cores", kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": [value]}]}


@pytest.mark.parametrize(
    ("options", "spec", "accepted"),
    [
        ({"ready": False}, {}, False),
        ({"unschedulable": True}, {}, False),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, True),
        ({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}, {}, True),
        ({"taints": [{"key": "k", "effect": "NoExecute"}]}, {}, False),
        ({}, {"nodeSelector": {"cores": "8"}}, True),
        ({}, {"nodeSelector": {"cores": "4"}}, False),
        ({}, affinity(term("In", "4"), term("Gt", "4")), True),
        ({}, affinity(term("Lt", "8")), False),
        ({}, affinity(term("NotIn", "a", "metadata.name", "matchFields")), False),
        ({}, affinity({}), False),
    ],
)
def test_a_node_accepts_what_the_scheduler_would_send_it(options, spec, accepted):
    assert accepts(node(labels={"cores": "8"}, **options), pod(**spec).placement) == accepted


def container(cpu, **fields):
    return {"name": f"c{cpu}", "resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"containers": [container("1"), container("250m")]}, 1250),
        ({"initContainers": [container("3"), container("2")]}, 3000),
        ({"initContainers": [container("2", restartPolicy="Always")]}, 3000),
        ({"initContainers": [container("2", restartPolicy="Always"), container("3")]}, 5000),
        ({"initContainers": [container("4"), container("2", restartPolicy="Always")]}, 4000),
    ],
)
def test_demand_is_the_most_that_runs_at_once(spec, millis):
    assert dict(pod(**spec).demand) == {"cpu": millis, "pods": 1000}


def test_room_is_what_running_pods_and_earlier_replacements_leave():
    usage, resident = NodeUsage(), pod("b", "2")
    usage.on_pod_change(None, resident)
    nodes = [node("a"), node("b", cpu="3"), node("c", pods=1)]
    room = SchedulerModel(nodes, usage, {"a"})
    assert [room.place(pod(cpu=cpu)) for cpu in "2211"] == [True, False, True, False]
    usage.on_pod_change(resident, replace(resident, phase="Succeeded"))
    assert SchedulerModel(nodes, usage, {"a", "c"}).place(pod(cpu="3"))


@pytest.mark.parametrize(
    ("terms", "places"),
    [
        ([term("In", "a", "kubernetes.io/hostname")], 0),
        ([term("In", "b", "kubernetes.io/hostname")], 1),
        ([term("In", "c", "metadata.name", "matchFields")], 1),
        ([term("In", "8")], 2),
        ([term("In", "8"), term("In", "b", "kubernetes.io/hostname"), term("In", "4")], 3),
        ([term("NotIn", "8")], 1),
        ([term("In", "8") | term("In", "d", "metadata.name", "matchFields")], 0),
        ([{}], 0),
    ],
)
def test_a_replacement_goes_only_where_its_volume_can_be_mounted(terms, places):
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    volume = record(kinds.VOLUMES, manifests.manifest("v1", "PersistentVolume", "data", spec=spec))
    nodes = [node(name, pods=1, labels={"cores": cores}) for name, cores in zip("abcd", "8884", strict=True)]
    room, web = SchedulerModel(nodes, NodeUsage(), {"a"}, lambda _: [volume]), pod()
    assert sum(room.place(web) for _ in range(4)) == places
    assert room.volumes_in_the_way(web) == ([] if places else [volume])


@pytest.mark.parametrize(
    ("phase", "probed", "status", "age", "starting"),
    [
        ("Pending", False, {"state": {"waiting": {"reason": "ContainerCreating"}}}, 5, True),
        ("Pending", False, {"state": {"waiting": {"reason": "ImagePullBackOff"}}}, 5, False),
        ("Running", True, {}, 5, True),
        ("Running", True, {}, 601, False),
        ("Running", True, {"restartCount": 1}, 5, False),
        ("Running", False, {}, 5, False),
    ],
)
def test_a_pod_is_starting_until_there_is_a_sign_of_trouble(phase, probed, status, age, starting):
    unready = pod(containers=[container("1", readinessProbe={} if probed else None)])
    statuses = (msgspec.convert({"name": "c1", **status}, ContainerStatus),)
    later = NOW + timedelta(seconds=age)
    assert is_starting(replace(unready, phase=phase, statuses=statuses), later) == starting
