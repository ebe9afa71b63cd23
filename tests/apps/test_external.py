import re

import pytest

from app.sandbox import manifests
from tests.support.problems import problem
from tests.support.replicas import leads
from tests.support.targets import Targets

SLICE = "discovery.k8s.io/v1/EndpointSlice"
CONFIG = {"apps": {"probeNetworks": ["192.0.2.0/25", "2001:db8::/32"]}}
ONE, TWO, SIX, OUTSIDE = "192.0.2.1", "192.0.2.2", "2001:db8::1", "192.0.2.200"


@pytest.fixture
async def targets():
    async with Targets() as targets:
        yield targets


@pytest.fixture
def apps(targets, serve, cluster, eventually):
    return ExternalApps(targets, serve, cluster, eventually)


def external(*hosts, port=80, **probe):
    targets = [
        {"host": each} if isinstance(each, str) else {"host": each[0], "port": each[1]} for each in hosts
    ]
    probe = {"period": "100ms", "timeout": "10s", **probe} if probe else None
    return {"external": {"port": port, "targets": targets, "probe": probe}}


class ExternalApps:
    def __init__(self, targets, serve, cluster, eventually):
        self.targets, self.serve, self.cluster, self.eventually = targets, serve, cluster, eventually

    async def start(self):
        self.api = await self.serve(connector=self.targets.connector, config=CONFIG, lease_duration=4)

    def path(self, app):
        return f"/v1/tenants/{self.cluster.namespace}/apps/{app}"

    async def put(self, app, body):
        response = await self.api.put(self.path(app), json=body)
        assert response.status_code == 200, response.text

    async def routes(self, app, expected):
        async def check():
            found = {
                (endpoint["addresses"][0], each["ports"][0]["port"]): endpoint["conditions"]["ready"]
                for each in await self.cluster.list(SLICE)
                if each["metadata"].get("labels", {}).get("kubernetes.io/service-name") == app
                for endpoint in each["endpoints"]
            }
            assert found == expected
            return True

        await self.eventually(check)

    async def shows(self, app, status, warning=None):
        async def check():
            detail = (await self.api.get(self.path(app))).json()
            assert detail["status"] == status, detail
            assert warning in " ".join(detail["warnings"]) if warning else not detail["warnings"], detail
            return True

        await self.eventually(check)

    async def service(self, app):
        return next(
            (each for each in await self.cluster.list("Service") if each["metadata"]["name"] == app), None
        )

    async def loses_service(self, app):
        async def check():
            return await self.service(app) is None

        await self.eventually(check)
        await self.routes(app, {})


async def test_the_service_and_slices_follow_the_registration(apps, cluster, eventually):
    await apps.start()
    await apps.put("db", external(ONE, (TWO, 81), SIX))
    await apps.routes("db", {(ONE, 80): True, (TWO, 81): True, (SIX, 80): True})
    await apps.shows("db", "running")
    service, slices = await apps.service("db"), await cluster.list(SLICE)
    (port,) = service["spec"]["ports"]
    assert (service["spec"]["type"], port["port"]) == ("ClusterIP", 80)
    assert [each["addressType"] for each in slices] == ["IPv4", "IPv4", "IPv6"]
    assert {each["ports"][0]["name"] for each in slices} == {port["name"]}

    async def selects_nothing():
        return "selector" not in (await apps.service("db"))["spec"]

    await cluster.patch(service, {"spec": {"selector": {"app": "db"}}})
    await eventually(selects_nothing)

    await apps.put("db", external("db.example.com", port=90))
    await apps.routes("db", {("db.example.com", 90): True})
    spec = (await apps.service("db"))["spec"]
    assert (spec["type"], spec["externalName"], spec["ports"][0]["port"]) == (
        "ExternalName",
        "db.example.com",
        90,
    )
    await apps.put("db", external())
    await apps.routes("db", {})
    await apps.shows("db", "closed")
    assert (await apps.service("db"))["spec"]["type"] == "ClusterIP"
    await apps.put("db", {})
    await apps.loses_service("db")

    await apps.put("db", external(ONE))
    await apps.routes("db", {(ONE, 80): True})
    await apps.api.stop()
    await cluster.delete(await apps.service("db"))
    await cluster.delete_all(SLICE, cluster.namespace)
    await apps.start()
    await apps.routes("db", {(ONE, 80): True})
    assert await apps.service("db")
    assert (await apps.api.delete(apps.path("db"))).status_code == 204
    await apps.loses_service("db")
    assert not apps.targets.attempts


async def test_a_new_leader_does_not_bring_back_the_targets_in_its_old_cache(
    apps, cluster, serve, proxy, eventually
):
    await apps.start()
    await apps.put("db", external(ONE))
    await apps.routes("db", {(ONE, 80): True})
    standby = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await eventually(lambda: proxy.silence_watches(path="/registeredapps$"))
    await apps.put("db", external(TWO, SIX))
    await apps.routes("db", {(TWO, 80): True, (SIX, 80): True})
    slices = await cluster.list(SLICE)

    await apps.api.stop()
    await eventually(lambda: leads(standby))
    await eventually(lambda: proxy.seen(path="/(registeredapps|endpointslices)/"))
    await proxy.expire_watches(path="/registeredapps$")

    apps.api = standby
    await apps.put("next", external(ONE))
    await apps.routes("next", {(ONE, 80): True})
    assert [await cluster.refresh(each) for each in slices] == slices


async def test_neither_foreign_objects_nor_the_services_own_rights_can_be_borrowed(apps, cluster):
    await apps.start()
    service = await cluster.create(
        manifests.manifest("v1", "Service", "theirs", spec={"ports": [{"port": 1}]})
    )
    problem(await apps.api.put(apps.path("theirs"), json=external(ONE)), 409, "object-exists")
    namesake = await cluster.create(
        manifests.manifest(
            "discovery.k8s.io/v1", "EndpointSlice", "db-ipv4-80", addressType="IPv4", endpoints=[]
        )
    )
    await apps.put("db", external((TWO, 81)))
    await apps.routes("db", {(TWO, 81): True})
    await apps.put("db", external(ONE, SIX))
    await apps.routes("db", {(SIX, 80): True})
    await apps.shows("db", "running", "db-ipv4-80 exists")

    await cluster.create(manifests.manifest("v1", "ServiceAccount", "console"))
    user = f"system:serviceaccount:{cluster.namespace}:console"
    await cluster.grant(
        user, [{"apiGroups": ["api.caretaker.internal"], "resources": ["apps"], "verbs": ["*"]}]
    )
    console = {"Authorization": f"Bearer {await cluster.service_account_token('console')}"}
    assert (await apps.api.put(apps.path("plain"), json={}, headers=console)).status_code == 200
    for method, app, body in (("PUT", "new", external(ONE)), ("PUT", "db", {}), ("DELETE", "db", None)):
        response = await apps.api.request(method, apps.path(app), json=body, headers=console)
        assert re.search(r"may not \w+ (services|endpointslices)", problem(response, 403, "forbidden"))

    for app, body in (
        ("new", external("127.0.0.1")),
        ("new", external("169.254.7.7")),
        ("new", external("db.example.com", ONE)),
        ("Not_A_Service", external(ONE)),
    ):
        assert (await apps.api.put(apps.path(app), json=body)).status_code == 422

    await apps.api.delete(apps.path("db"))
    await apps.loses_service("db")
    assert [await cluster.refresh(each) for each in (service, namesake)] == [service, namesake]


async def test_readiness_follows_the_probes_and_the_probes_follow_the_targets(apps, targets, eventually):
    await apps.start()
    targets.names |= {"web.example.com": [TWO], "near.example.com": ["169.254.7.7"]}
    for endpoint in ((ONE, 80), (SIX, 80), (TWO, 90)):
        await targets.listen(*endpoint)
    await apps.put("db", external(ONE, SIX, type="tcp"))
    await apps.put("web", external("web.example.com", port=90, type="http", path="/health"))
    await apps.put("far", external(OUTSIDE, type="tcp"))
    await apps.put("near", external("near.example.com", type="tcp"))
    await apps.routes("db", {(ONE, 80): True, (SIX, 80): True})
    await eventually(lambda: targets.requests)
    for app in ("far", "near"):
        await apps.shows(app, "running", "probeNetworks")

    targets.stop(ONE, 80)
    targets.stop(TWO, 90)
    before = targets.attempts[ONE, 80]
    await apps.routes("db", {(ONE, 80): False, (SIX, 80): True})
    assert targets.attempts[ONE, 80] >= before + 2, (
        "one failure may have been under way, and three are needed"
    )
    await apps.routes("web", {("web.example.com", 90): False})
    await apps.shows("db", "running")
    await apps.shows("web", "abnormal")
    await targets.listen(ONE, 80)
    await targets.listen(TWO, 90)
    await apps.routes("db", {(ONE, 80): True, (SIX, 80): True})
    await apps.routes("web", {("web.example.com", 90): True})

    await apps.put("db", external((ONE, 81), type="tcp"))
    await apps.routes("db", {(ONE, 81): False})
    await apps.api.delete(apps.path("web"))
    await apps.loses_service("web")
    before = targets.attempts.copy()
    await eventually(lambda: targets.attempts[ONE, 81] > before[ONE, 81] + 3)
    assert list(targets.attempts - before) == [(ONE, 81)]
    await apps.put("db", external((ONE, 81)))
    await apps.routes("db", {(ONE, 81): True})
    assert set(targets.attempts) == {(ONE, 80), (SIX, 80), (TWO, 90), (ONE, 81)}
