import pytest

from app.kube.discovery import Discovery, UnknownKind
from app.kube.errors import KubeError
from app.sandbox import manifests
from tests.support.kube import kube_client


@pytest.fixture
async def discovery(proxy):
    async with kube_client(proxy.kubeconfig) as client:
        yield Discovery(client)


async def test_kinds_are_found_as_kubectl_takes_them(discovery, proxy):
    expected = {
        "configmaps": "configmaps",
        "cm": "configmaps",
        "secret": "secrets",
        "deploy": "deployments.apps",
        "Job": "jobs.batch",
        "deployments.apps": "deployments.apps",
        "deployments.v1.apps": "deployments.apps",
        "events": "events",
        "events.events.k8s.io": "events.events.k8s.io",
    }
    assert {written: (await discovery.resolve(written)).name for written in expected} == expected
    assert not (await discovery.resolve("no")).namespaced
    assert not await discovery.lacks_eviction()
    assert len(proxy.requests) == 2


async def test_unknown_kinds_are_refused_with_a_hint(discovery):
    with pytest.raises(UnknownKind, match="nearest valid one is 'configmaps'"):
        await discovery.resolve("confgmaps")
    for written in ("deployments.batch", "tokenreviews"):
        with pytest.raises(UnknownKind):
            await discovery.resolve(written)


async def test_a_new_crd_is_found_and_a_shared_name_is_ambiguous(discovery, cluster, eventually):
    await discovery.resolve("pods")
    # Like the Gateway API's, the first group looks built in and is not.
    groups = [f"a{cluster.id}.networking.k8s.io", f"{cluster.id}.example.com"]
    for group in groups:
        crd = manifests.crd(group, "Turnstile")
        crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
        await cluster.run(crd)

        async def found(group=group):
            try:
                return await discovery.resolve(f"turnstiles.{group}")
            except UnknownKind:
                return None

        assert (await eventually(found)).kind == "Turnstile"
    with pytest.raises(UnknownKind, match=f"ambiguous.*{groups[0]}.*{groups[1]}"):
        await discovery.resolve("Turnstile")


async def test_failed_discovery_is_not_an_unknown_kind(discovery, proxy):
    proxy.answer(503, path="^/apis$")
    with pytest.raises(KubeError) as caught:
        await discovery.resolve("deploy")
    assert not isinstance(caught.value, UnknownKind)
    assert not await discovery.lacks_eviction()
