import asyncio
import os
import subprocess
import sys

import httpx
import pytest

from app import main
from app.common.problems import StartupError
from app.records.install import crds
from app.sandbox import manifests
from app.settings import misspelt

LEASE_RIGHT = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]}


async def test_start_up_creates_what_is_missing_or_names_the_right(serve, cluster, sandbox):
    async def missing_right(kubeconfig):
        api = await serve(kubeconfig=kubeconfig, ready=False)
        error = await api.service.started
        await api.stop()
        return str(error)

    for crd in crds():
        await cluster.delete(crd)
    await cluster.wait_gone(*crds())
    await cluster.create(manifests.manifest("v1", "ServiceAccount", "weak"))
    weak = sandbox.kubeconfig_for("weak", token=await cluster.service_account_token("weak"))
    assert "401" in await missing_right(sandbox.kubeconfig_for("stranger", token="wrong"))
    assert "create leases.coordination.k8s.io" in await missing_right(weak)
    await cluster.grant(f"system:serviceaccount:{cluster.namespace}:weak", [LEASE_RIGHT])
    assert "right to create namespaces" in await missing_right(weak)
    await cluster.create(manifests.namespace(cluster.service_namespace))
    assert "right to create customresourcedefinitions" in await missing_right(weak)

    namespace = manifests.namespace(cluster.unique("home"))
    cluster.adopt(namespace)
    await serve(namespace=namespace["metadata"]["name"])
    assert all([await cluster.exists(each) for each in (namespace, *crds())])


async def test_a_missing_right_ends_the_process(spawn, sandbox):
    api = await spawn(kubeconfig=sandbox.kubeconfig_for("nobody"), ready=False)
    assert await api.wait() == 1
    assert "needs the right to create" in api.output()
    assert "Traceback" not in api.output()


async def test_a_taken_port_and_bad_files_are_named(serve, proxy, tmp_path):
    junk = tmp_path / "junk"
    junk.write_text("junk")
    for options, named in [
        ({"listen": proxy.url.removeprefix("https://")}, "CARETAKER_LISTEN"),
        ({"tls_cert_file": junk, "tls_key_file": junk}, "TLS certificate"),
        ({"kubeconfig": junk}, "cannot load credentials"),
        ({"kubeconfig": tmp_path / "absent"}, "cannot load credentials"),
    ]:
        with pytest.raises(StartupError, match=named):
            await serve(**options)


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"LISTEN": "8080"}, "CARETAKER_LISTEN"),
        ({"AUTH": "none", "LISTEN": "0.0.0.0:8080"}, "only on a loopback address"),
        ({"AUTH": "off"}, "CARETAKER_AUTH"),
        ({"READ_ONLY": "maybe"}, "CARETAKER_READ_ONLY"),
        ({"READONLY": "true"}, "the nearest one is CARETAKER_READ_ONLY"),
        ({"NAMESPACE": "Not/Valid"}, "CARETAKER_NAMESPACE"),
        ({"RETENTION": "1y"}, "CARETAKER_RETENTION"),
        ({"WATCH_SILENCE": "1s"}, "CARETAKER_WATCH_SILENCE"),
        ({"MAX_IN_FLIGHT": "0"}, "CARETAKER_MAX_IN_FLIGHT"),
        ({"TLS_CERT_FILE": __file__}, "CARETAKER_TLS_KEY_FILE"),
    ],
)
def test_bad_settings_are_named(monkeypatch, capsys, tmp_path, variables, named):
    for name in [name for name in os.environ if name.startswith("CARETAKER_")]:
        monkeypatch.delenv(name)
    for name, value in {"KUBECONFIG": str(tmp_path / "absent"), **variables}.items():
        monkeypatch.setenv(f"CARETAKER_{name}", value)
    assert main.serve() == 2
    assert named in capsys.readouterr().err


def test_variables_of_kubernetes_and_the_client_are_not_taken_for_mistakes():
    names = [
        "PORT",
        "PORT_8080_TCP",
        "SERVICE_HOST",
        "SERVICE_PORT",
        "URL",
        "TOKEN",
        "CA_FILE",
        "SANDBOX_BIN",
    ]
    assert misspelt(f"CARETAKER_{name}" for name in names) == {}


async def test_sigterm_ends_open_answers_releases_the_lease_and_exits_0(spawn, cluster, sandbox, eventually):
    api = await spawn(log_level="debug")
    node = await cluster.add_node()
    await cluster.run(manifests.pod("slow", node=node, stop_seconds="never"))
    location = (await api.post("/v1/drains", json={"nodes": [node], "force": True})).headers["Location"]
    waiting = asyncio.create_task(api.get(location, params={"wait": "1h"}))
    await eventually(lambda: any(line.get("action") == "evict" for line in api.logs()))
    async with api.stream("GET", f"{location}/events") as stream:
        assert await api.terminate() == 0
        assert b"data: " in await stream.aread()  # a stream that was cut, not ended, would raise
    assert (await waiting).json()["state"] == "running"
    assert not (await cluster.get("Lease", "caretaker", api.namespace))["spec"]["holderIdentity"]
    assert [line["cluster"] for line in api.logs() if line["event"] == "serving"] == [sandbox.server]
    assert not [line for line in api.logs() if line["level"] == "error"]
    assert sandbox.token() not in api.output() and sandbox.token("caretaker") not in api.output()


async def test_a_write_that_outlasts_the_shutdown_is_cut_off_and_is_no_crash(spawn, cluster, proxy):
    api = await spawn(kubeconfig=proxy.kubeconfig)
    node = await cluster.add_node()
    held = proxy.hold(method="PATCH", path=f"/nodes/{node}")
    cordon = asyncio.create_task(api.post(f"/v1/nodes/{node}/cordon"))
    await held.reached()
    assert await api.terminate() == 0
    with pytest.raises(httpx.TransportError):
        await cordon
    assert [line for line in api.logs() if line["level"] == "error"] == []


def test_sigterm_during_the_imports_is_handled_as_a_containers_first_process_needs(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "app", "serve"]
    environment = {**os.environ, "CARETAKER_KUBECONFIG": str(tmp_path / "absent")}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert any("typer" in line for line in process.stderr)
        process.terminate()
        process.stderr.read()
    assert process.returncode == 0
