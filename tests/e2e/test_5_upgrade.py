from app.sandbox import manifests
from tests.e2e.build import CURRENT_IMAGE
from tests.e2e.release import FIRST_RELEASE
from tests.e2e.scenes import SHARED, idle, patiently, pods_on, run, run_on, shell
from tests.support.drains import is_cordoned, is_untouched, name_of


async def test_an_upgrade_from_the_first_release_in_mid_drain_loses_nothing(release, cluster, result):
    await release.uninstall()
    await release.install(FIRST_RELEASE)
    source, target = await release.machines()
    finished = await release.succeeded(await release.drain(target, podSelector="no-such-label"))
    await release.request("POST", f"/v1/nodes/{target.name}/uncordon")

    # The server is ready only on a machine that has this file, so the scenario decides when the surge can end.
    may_serve = f"{SHARED}/{cluster.id}.may-serve"
    await source.run(f"mkdir -p {SHARED}; touch {may_serve}")
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 2}
    script = (
        f"trap 'exit 0' TERM; until [ -e {may_serve} ]; do sleep 2; done; httpd -p 8080; sleep 3600 & wait"
    )
    server = shell(script, readinessProbe=probe)
    web, _ = await run_on(
        cluster, source, manifests.deployment("web", spec=server), manifests.deployment("quick", spec=idle())
    )
    await run(cluster, manifests.pdb("web", min_available=1))
    (old,) = await cluster.list("Pod", labels="app=web")
    options = {"key": cluster.id, "surge": True, "reason": "kernel upgrade"}
    drain = await release.drain(source, **options)

    async def only_the_surge_is_left():
        current = await release.current(drain)
        assert await pods_on(cluster, source) == [name_of(old)]
        assert (await cluster.refresh(web))["spec"]["replicas"] == 2
        assert current["surges"] and current["progress"]["done"] == current["progress"]["total"] - 1, current
        return current

    before = await patiently(only_the_surge_is_left)
    await release.install()

    assert {pod["spec"]["containers"][0]["image"] for pod in await release.pods()} == {CURRENT_IMAGE}
    after = await release.current(drain)
    for field in ("state", "request", "startedAt", "progress", "surges"):
        assert holds(after[field], before[field]), (after, before)
    assert holds(await release.current(finished), finished)
    assert (await release.drain(source, **options))["id"] == drain["id"]
    assert await is_untouched(cluster, old)

    await target.run(f"touch {may_serve}")
    final = await release.succeeded(drain)
    assert await pods_on(cluster, source) == []
    assert await is_cordoned(cluster, source.name)
    assert (await cluster.refresh(web))["spec"]["replicas"] == 1
    assert final["progress"]["done"] == final["progress"]["total"] == before["progress"]["total"]
    result("The first release began a drain and its surge. After helm upgrade, this one finished both.")


def holds(new, old):
    """Whether `new` says all that `old` did. A later release may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
