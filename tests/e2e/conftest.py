"""Fixtures for the scenarios. Each finds both nodes Ready and schedulable, whatever ran before it."""

from contextlib import suppress

import pytest

from app.sandbox import manifests
from app.sandbox.client import ALL_NAMESPACES
from tests.e2e.machines import MACHINES
from tests.e2e.release import Release, restricted_namespace
from tests.e2e.scenes import kubectl, patiently, uncordon
from tests.helm.chart import NAMESPACE, Helm
from tests.support.cluster import TEST_LABEL

FAILED = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def sandbox(control_plane):
    # `Cluster` calls this at its end, and a forked process would take its parent's children for dead.
    control_plane.start_api_server = lambda: None
    return control_plane


@pytest.fixture
async def cluster(cluster, request):
    for machine in MACHINES.values():
        if not machine.running:
            machine.start()

    async def nodes_ready():
        nodes = await cluster.list("Node")
        assert len(nodes) == len(MACHINES), [
            machine.console.read_text()[-2000:] for machine in MACHINES.values()
        ]
        for machine in MACHINES.values():
            await uncordon(cluster, machine)
        for node in nodes:
            conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
            assert conditions["Ready"] == "True" and not node["spec"].get("taints"), node
        return await cluster.list("ServiceAccount")

    await patiently(nodes_ready)
    for name in MACHINES:
        await cluster.patch(
            manifests.manifest("v1", "Node", name), {"metadata": {"labels": {TEST_LABEL: cluster.id}}}
        )
    yield cluster
    if request.node.stash.get(FAILED, False):
        await print_evidence(cluster)


@pytest.fixture
async def release(cluster, sandbox, tmp_path):
    """Not yet installed, unless an earlier scenario has installed it."""
    async with sandbox.client() as client:  # what `cluster` creates goes with the scenario
        if not await client.exists(restricted_namespace()):
            await client.create(restricted_namespace())
    yield Release(Helm(sandbox.binary("helm"), sandbox.kubeconfig, tmp_path), cluster)
    # A failed scenario's drain would hold its node against the next one.
    with suppress(LookupError):
        await cluster.delete_all("caretaker.internal/v1/Drain", NAMESPACE)


@pytest.fixture
async def caretaker(release):
    await release.install()
    return release


async def print_evidence(cluster):
    print(await kubectl(cluster, "get", "nodes,pods,events", "--all-namespaces", "--output=wide"))
    for pod in await cluster.list("Pod", ALL_NAMESPACES):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        with suppress(AssertionError):  # it has not started, or its machine is off
            print(f"--- {name}\n{await kubectl(cluster, 'logs', name, '-n', namespace, '--tail=40')}")
    for machine in MACHINES.values():
        with suppress(OSError):
            print(f"--- {machine.name}\n{await machine.run('tail -n 15 /var/log/*.log')}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[FAILED] = True
    return report


@pytest.fixture
def result(record_property):
    """Adds a sentence about what was measured to the end of the run's output."""
    return lambda sentence: record_property("result", sentence)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("results")
    for report in terminalreporter.getreports("passed"):
        for _, sentence in report.user_properties:
            terminalreporter.write_line(f"- {sentence}")
