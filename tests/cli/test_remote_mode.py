"""From a kubeconfig to the service, through the real API server's port-forward."""

import json
import re
import signal
from contextlib import asynccontextmanager

import httpx
import pytest
import structlog

from app.cli.client import Client, Connection
from app.cli.cluster.finding import find_service
from app.cli.cluster.flags import ClusterFlags
from app.cli.cluster.remote import OwnToken, ServiceTransport
from app.cli.cluster.session import log_in
from app.cli.cluster.tunnel import Tunnel
from app.cli.errors import CommandError
from app.cli.options import Remote
from app.cli.output import Output
from app.kube.credentials import Credentials
from app.kube.transport import Transport
from app.sandbox import manifests
from app.sandbox.processes import free_ports
from tests.support.callers import API, Caller
from tests.support.drains import is_cordoned, name_of
from tests.support.plugin import PortForwards, finished, start_kubectl

LABELS = {"app.kubernetes.io/name": "caretaker"}


@pytest.fixture(autouse=True)
def _logs_as_before():
    was_configured = structlog.is_configured()
    yield
    if not was_configured:
        structlog.reset_defaults()


@pytest.fixture
async def node(cluster):
    return await cluster.add_node()


async def install(cluster, scheme):
    """A Service and one pod, in the test's namespace."""
    container = {"name": "main", "image": manifests.IMAGE, "ports": [{"name": "api", "containerPort": 8080}]}
    await cluster.run(manifests.deployment("caretaker", labels=LABELS, spec={"containers": [container]}))
    spec = {
        "selector": LABELS,
        "ports": [{"name": "api", "port": 80, "targetPort": "api", "appProtocol": scheme}],
    }
    await cluster.create(manifests.manifest("v1", "Service", "caretaker", labels=LABELS, spec=spec))


@pytest.fixture
async def forwards(cluster, node, api):
    await install(cluster, "http")
    async with PortForwards(cluster, api.url).on(node, await cluster.add_node()) as forwards:
        yield forwards


@asynccontextmanager
async def connected(kubeconfig, clock, ca_file=None, **flags):
    remote = Remote(Connection("", None, ca_file, clock), Output(), ClusterFlags(str(kubeconfig), **flags))
    async with remote.connect() as connection, Client(connection) as client:
        yield client


async def refusal(kubeconfig, clock, **flags):
    with pytest.raises(CommandError) as raised:
        async with connected(kubeconfig, clock, **flags) as client:
            await client.get("/v1/status")
    assert "\n" not in str(raised.value)
    return str(raised.value)


async def test_a_drain_is_followed_through_the_loss_of_the_pod_that_it_reached(
    cluster, sandbox, node, forwards, eventually, tmp_path
):
    (first,) = await cluster.pods_on(node)
    slow = await cluster.run(manifests.pod("slow", node=node, stop_seconds="never"))
    flags = [f"--kubeconfig={sandbox.kubeconfig_for('kubectl')}", "--service-namespace", cluster.namespace]
    command = await start_kubectl(
        sandbox.binary("kubectl"), tmp_path, "caretaker", *flags, "drain", node, "--force"
    )
    try:
        await eventually(lambda: set(forwards.reached) - {name_of(first)})
    finally:
        await cluster.delete(slow, grace=0)
        lines = (await finished(command)).splitlines()

    assert lines[0] == f"Context sandbox: remote mode, through the service {cluster.namespace}/caretaker."
    assert lines[-1] == f"node/{node} drained" and await is_cordoned(cluster, node)
    (drain,) = await cluster.list("caretaker.internal/v1/Drain", cluster.service_namespace)
    assert drain["spec"]["requestedBy"] == "kubectl"


async def test_a_program_runs_here_for_the_services_maintenance_until_ctrl_c(
    cluster, sandbox, api, forwards, launch
):
    quick, slow = await cluster.add_node("a"), await cluster.add_node("b")
    program = f"sh -c 'echo begun; [ {{node}} = {quick} ] || exec sleep 600'"
    flags = [f"--kubeconfig={sandbox.kubeconfig}", "--service-namespace", cluster.namespace]
    command = await launch("maintain", quick, slow, "--max-unavailable=2", "--exec", program, *flags)
    await command.prints(f"{slow} | begun")
    await command.prints(f"node/{quick} succeeded")
    command.process.send_signal(signal.SIGINT)
    await command.ends(130)

    assert f"node/{slow}: stopping sh. The node stays cordoned." in command.stdout
    id = re.search(r"each drained node waits for you: caretaker .* release (\S+) NODE", command.stdout)[1]
    nodes = (await api.get(f"/v1/maintenances/{id}")).json()["nodes"]
    assert {each["name"]: each["state"] for each in nodes} == {quick: "succeeded", slow: "acting"}
    assert (await is_cordoned(cluster, quick), await is_cordoned(cluster, slow)) == (False, True)


async def test_a_token_that_the_service_refuses_is_read_again(sandbox, api, clock):
    kubeconfig = sandbox.kubeconfig_for("admin", token="expired")
    token = OwnToken(await Credentials.find(kubeconfig, clock=clock))
    async with httpx.AsyncHTTPTransport() as connections:
        transport = ServiceTransport(Tunnel(None, None), connections, token)
        async with Client(Connection(api.url, transport=transport)) as client:
            clock.skip(2)
            with pytest.raises(CommandError, match="cannot verify your token"):
                await client.get("/v1/status")
            kubeconfig.write_text(kubeconfig.read_text().replace("expired", sandbox.token()))
            clock.skip(2)
            assert (await client.get("/v1/status"))["version"]


async def test_whoever_cannot_reach_it_is_told_why_and_never_falls_back(
    cluster, sandbox, node, forwards, clock, capsys
):
    here, caller = {"service_namespace": cluster.namespace}, await Caller.new(cluster)
    theirs = sandbox.kubeconfig_for("person", token=caller.headers["Authorization"].removeprefix("Bearer "))

    assert "You may not list Services in the namespace caretaker-system" in await refusal(theirs, clock)
    # Anybody can label a Service, so one in another namespace gets no token.
    assert f"add --service-namespace {cluster.namespace}" in await refusal(sandbox.kubeconfig, clock)
    assert "default has no Service" in await refusal(sandbox.kubeconfig, clock, service_namespace="default")
    await caller.allow("list", "services", namespace=cluster.namespace)
    assert "You may not list pods" in await refusal(theirs, clock, **here)
    await caller.allow("list", "pods", namespace=cluster.namespace)
    said = await refusal(theirs, clock, **here)
    assert "You may not port-forward" in said and "--local" in said

    admin = {"as_user": "ann", "as_groups": ["system:masters"], **here}
    assert "would act as you and not as ann" in await refusal(sandbox.kubeconfig, clock, **admin)
    assert "You may not list Services" in await refusal(sandbox.kubeconfig, clock, as_user="ann", **here)
    assert "Cannot get a token of a/b" in await refusal(
        sandbox.kubeconfig, clock, service_account="a/b", **here
    )
    assert forwards.reached == [] and "local mode" not in capsys.readouterr().err

    (account,) = await cluster.list("ServiceAccount")
    await caller.allow("update", f"nodes.{API}")
    as_account = {"service_account": f"{cluster.namespace}/{name_of(account)}", **admin}
    async with connected(sandbox.kubeconfig, clock, **as_account) as client:
        cordoned = await client.post(f"/v1/nodes/{node}/cordon")
        assert cordoned["cordonedBy"] == f"system:serviceaccount:{cluster.namespace}:{name_of(account)}"
        mark = sandbox.audit_mark()
        clock.skip(400)
        await client.post(f"/v1/nodes/{node}/uncordon")
        assert [each for each in sandbox.audit_entries(mark) if each.uri.endswith("/token")]

    # A pod that is Ready and does not answer gives way to another.
    forwards.refusing.add(forwards.reached[0])
    deployment = await cluster.get("Deployment", "caretaker")
    await cluster.wait_ready(await cluster.patch(deployment, {"spec": {"replicas": 2}}))
    async with connected(sandbox.kubeconfig, clock, **here) as client:
        assert (await client.get("/v1/status"))["version"]
    await cluster.wait_ready(await cluster.patch(deployment, {"spec": {"replicas": 0}}))
    assert "has no ready pod" in await refusal(sandbox.kubeconfig, clock, **here)

    # The CRDs that an uninstall leaves are not taken for an installation.
    await cluster.delete(await cluster.get("Service", "caretaker"))
    transport = Transport(await log_in(ClusterFlags(str(sandbox.kubeconfig))))
    try:
        assert await find_service(transport, None) is None
    finally:
        await transport.close()


async def test_a_service_with_tls_is_reached_and_checked_on_request(cluster, sandbox, node, serve, clock):
    api = await serve(tls_cert_file=sandbox.ca_file, tls_key_file=sandbox.key_file)
    await install(cluster, "https")
    here = {"service_namespace": cluster.namespace}
    async with PortForwards(cluster, api.url).on(node):
        async with connected(sandbox.kubeconfig, clock, **here) as client:
            assert (await client.get("/v1/status"))["version"]
        # The sandbox's certificate is not made out to the Service's name.
        with pytest.raises(CommandError, match=f"caretaker.{cluster.namespace}.svc is not trusted"):
            async with connected(sandbox.kubeconfig, clock, sandbox.ca_file, **here) as client:
                await client.get("/v1/status")


@pytest.mark.parametrize("local", [False, True])
async def test_a_missing_context_an_expired_login_and_an_unreachable_cluster_get_one_line(
    sandbox, clock, capsys, local
):
    said = await refusal(sandbox.kubeconfig, clock, context="prod", local=local)
    assert "there is no context named 'prod'" in said
    said = await refusal(sandbox.kubeconfig_for("old", token="expired"), clock, local=local)
    assert f"context sandbox ({sandbox.server}) does not accept your login" in said
    closed = f"https://127.0.0.1:{free_ports(1)[0]}"
    said = await refusal(sandbox.kubeconfig_for("admin", closed), clock, local=local)
    assert said.startswith(f"Cannot reach the cluster of context sandbox ({closed})")
    assert capsys.readouterr() == ("", "")


async def test_a_login_without_a_token_is_offered_the_two_ways_out(sandbox, tmp_path):
    config = json.loads(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "client-certificate": str(sandbox.ca_file),
        "client-key": str(sandbox.key_file),
    }
    (path := tmp_path / "config").write_text(json.dumps(config))
    with pytest.raises(CommandError, match=r"client certificate.*--as-service-account.*--local"):
        await OwnToken(await log_in(ClusterFlags(str(path)))).header()


async def test_kubectl_completes_the_plugins_nodes(cluster, sandbox, node, tmp_path):
    words = ["__complete", "caretaker", "drain", f"--kubeconfig={sandbox.kubeconfig}", cluster.id]
    output = await finished(await start_kubectl(sandbox.binary("kubectl"), tmp_path, *words))
    assert f"{node}\n:4\n" in output
