"""A bad spec gets an error that names its field, and changes nothing, by either way in."""

from asyncio import gather

import pytest

from app.maintenance.store import MAINTENANCES
from app.sandbox.client import ApiError
from tests.support import applied, drains
from tests.support.problems import problem

NIGHT = {"from": "23:00", "to": "05:00"}
NO_NODES = {"nodes": None}
BAD = [
    (NO_NODES, "either nodes or nodeSelector"),
    ({"nodeSelector": "a=b"}, "either nodes or nodeSelector"),
    ({"nodes": []}, "nodes"),
    ({"nodes": ["Not A Node"]}, "nodes[0]"),
    (NO_NODES | {"nodeSelector": " "}, "nodeSelector"),
    (NO_NODES | {"nodeSelector": "pool in general"}, "nodeSelector"),
    (NO_NODES | {"nodeSelector": "a=b,"}, "nodeSelector"),
    ({"by": "not a key"}, "by"),
    *(({"maxUnavailable": each}, "maxUnavailable") for each in (0, -1, 1.5, 1001, "0%", "101%", "2", True)),
    ({"maxUnavailble": 2}, "maxUnavailble"),
    ({"maxFailures": -1}, "maxFailures"),
    ({"action": "Re boot"}, "action"),
    ({"paused": "yes"}, "paused"),
    ({"returnTimeout": "0s"}, "returnTimeout"),
    *(({"pauseWhileAlerts": each}, "pauseWhileAlerts") for each in ("Kube*", "(", " ", "a\nb", "(?=a)")),
    *(
        ({"windows": [NIGHT, NIGHT | {"timeZone": each}]}, "windows[1].timeZone")
        for each in ("Europe/Berln", "+02:00", "Local", "")
    ),
    ({"windows": [NIGHT | {"days": ["Saturday"]}]}, "windows[0].days[0]"),
    ({"windows": [NIGHT | {"days": []}]}, "windows[0].days"),
    ({"windows": [NIGHT | {"from": "25:00"}]}, "windows[0].from"),
    ({"windows": [NIGHT | {"from": 1380}]}, "windows[0].from"),  # what YAML 1.1 makes of an unquoted 23:00
    ({"windows": [NIGHT | {"to": "23:00"}]}, "windows[0]"),
    ({"windows": [{"from": "23:00"}]}, "windows[0].to"),
    ({"windows": [NIGHT] * 21}, "windows"),
    ({"drain": {"nodes": ["a"]}}, "drain.nodes"),
    ({"drain": {"timeout": "1y"}}, "drain.timeout"),
    ({"drain": {"deadline": 0}}, "drain.deadline"),
    ({"drain": {"waitForPods": ""}}, "drain.waitForPods"),
    ({"drain": {"podSelector": "a=(b"}}, "drain.podSelector"),
    ({"action": "reboot", "drain": {"podSelector": "a=b"}}, "drain.podSelector"),
    ({"drain": {"maxParallelNodes": 2}}, "drain.maxParallelNodes"),
    *(({"drain": {"reason": each}}, "reason") for each in ("a\x1b[2J", "a\u202eb")),
]
GOOD = [
    *(
        NO_NODES | {"nodeSelector": each}
        for each in ("a", "!a", "a.b/c-d = e_f , g!=", "a in (b, c),d notin(,e)", "a==b,n>3")
    ),
    {"action": "none", "drain": {"podSelector": "a=b"}},
    {"action": "reboot", "drain": {"podSelector": " "}},
    {"by": "topology.kubernetes.io/zone", "maxUnavailable": "10%", "returnTimeout": "1h30m"},
    {"windows": [NIGHT | {"timeZone": each} for each in ("UTC", "Etc/GMT+12", "Pacific/Kiritimati")]},
    {"windows": [{"days": ["Sat"], "from": "00:00", "to": "24:00"}], "pauseWhileAlerts": "Kube.*|Etcd.+"},
    {
        "drain": {
            "podSelector": "",
            "timeout": 0,
            "deadline": "0.5",
            "gracePeriodSeconds": -1,
            "reason": "für",
        }
    },
]


async def test_a_bad_spec_is_refused_by_name_and_a_good_one_is_not(api, cluster):
    node = await cluster.add_node(labels={"zone": "a"})
    await drains.until_cached(api, node, 0)

    def spec(fields):
        return {key: value for key, value in ({"nodes": [node]} | fields).items() if value is not None}

    async def apply(fields, query=""):
        path = f"{MAINTENANCES.collection()}?fieldValidation=Strict{query}"  # as kubectl sends it
        return await cluster.request("POST", path, applied.maintenance(cluster.unique("m"), **spec(fields)))

    for fields, named in BAD:
        detail = problem(await api.post("/v1/maintenances", json=spec(fields)), 422, "invalid-request")
        assert named in detail, fields
        with pytest.raises(ApiError) as refusal:
            await apply(fields)
        assert named in str(refusal.value), fields
    for name in ("m" * 64, "drain-0123456789ab", "drain-0123456789abcdef-1"):
        with pytest.raises(ApiError, match=r"metadata\.name"):
            await cluster.create(applied.maintenance(name, nodes=[node]))
    await gather(*(apply(fields, "&dryRun=All") for fields in GOOD))
    assert await cluster.list(applied.KIND) == []

    # Only the service can tell that these are wrong, so an applied one fails.
    for fields, code, named in [
        (
            {"action": "manaul"},
            422,
            "action: the configuration has no action 'manaul'; the nearest valid one is 'manual'",
        ),
        ({"by": "zon"}, 422, "by: none of the nodes has the label zon; the nearest valid one is 'zone'"),
        ({"pauseWhileAlerts": ".*"}, 422, "pauseWhileAlerts: "),
        ({"nodes": [node, "absent"]}, 404, "nodes: there is no node absent"),
        (NO_NODES | {"nodeSelector": "pool=absent"}, 404, "nodeSelector: "),
        ({"drain": {"timeout": "99999w"}}, 422, "drain.timeout: "),
    ]:
        answer = await api.post("/v1/maintenances", json=spec(fields))
        assert answer.status_code == code and named in answer.json()["detail"]
        status = await applied.judged(cluster, drains.name_of(await apply(fields)))
        assert status["state"] == "failed" and named in status["error"]["detail"], status
        assert applied.conditions(status) == {
            "Accepted": False,
            "Paused": False,
            "Complete": False,
            "Failed": True,
        }
    listed = (await api.get("/v1/maintenances")).json()["items"]
    assert [(each["state"], each["applied"]) for each in listed] == [("failed", True)] * 6
    assert not (await cluster.get("Node", node))["spec"].keys() & {"unschedulable", "taints"}
