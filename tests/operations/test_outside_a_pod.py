"""A replica on someone's laptop leaves the Lease to the installation in the cluster."""

from app.operations.installation import RESTART_PATIENCE
from app.sandbox import manifests
from tests.support.records import answer_where
from tests.support.replicas import roles

QUICK = {"lease_duration": 3}


async def holder(cluster):
    return (await cluster.get("Lease", "caretaker", cluster.service_namespace))["spec"]["holderIdentity"]


async def stands_by(api):
    def says_so(status):
        return "belongs to the installation" in (status["standbyReason"] or "")

    status = await answer_where(api, "/v1/status", says_so)
    assert not status["leader"] and "CARETAKER_TAKE_LEASE" in status["standbyReason"]


def reapers(cluster, **armed):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    return {"reapers": [{"name": name, "armed": value, "rule": rule} for name, value in armed.items()]}


async def halts(api, **expected):
    """Each value is a part of the reason, or None for a reaper that is not halted."""

    def matches(page):
        found = {reaper["name"]: reaper for reaper in page["items"]}
        return all(
            found[name]["halted"] and why in found[name]["haltReason"] if why else not found[name]["halted"]
            for name, why in expected.items()
        )

    await answer_where(api, "/v1/reapers", matches)


async def test_a_laptop_does_not_lead_while_the_installations_replica_restarts(
    cluster, serve, clock, monkeypatch
):
    async def start(*, in_pod, **settings):
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1" if in_pod else "")
        return await serve(**QUICK, **settings)

    installed = reapers(cluster, same=True, changed=True, installed=True)
    replica = await start(in_pod=True, config=installed)
    await roles(replica)
    laptop = await start(
        in_pod=False, config=reapers(cluster, same=True, changed=False, own=True), clock=clock
    )
    await stands_by(laptop)
    await halts(laptop, same=None, changed="as it is configured here", own="no such reaper")

    await replica.stop()
    await halts(laptop, same="No leader")
    await stands_by(laptop)
    assert not await holder(cluster)

    # With no Deployment to say otherwise, an installation that stays away has been removed.
    clock.skip(RESTART_PATIENCE)
    await roles(laptop)
    await halts(laptop, same=None, own=None)
    replica = await start(in_pod=True, config=installed)
    await halts(replica, same=None, installed="no such reaper")
    assert 'caretaker_reaper_halted{reaper="installed"} 1.0' in (await replica.get("/metrics")).text


async def test_a_lease_that_the_first_releases_chart_released_is_taken_only_when_told(
    cluster, serve, monkeypatch
):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    namespace = cluster.service_namespace
    await cluster.create(manifests.namespace(namespace))
    labels = {"app.kubernetes.io/name": "caretaker"}
    await cluster.create(manifests.deployment("caretaker", namespace=namespace, labels=labels))
    released = {"holderIdentity": "", "leaseDurationSeconds": 15, "leaseTransitions": 3}
    await cluster.create(
        manifests.manifest("coordination.k8s.io/v1", "Lease", "caretaker", namespace=namespace, spec=released)
    )
    laptop = await serve(**QUICK)
    await stands_by(laptop)
    told = await serve(**QUICK, take_lease=True)
    assert (await roles(laptop, told))[0] is told
    assert (await told.get("/v1/status")).json()["standbyReason"] is None
