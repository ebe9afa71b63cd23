import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from app.common.problems import StartupError
from app.kube.credentials import PLUGIN_TIMEOUT, Credentials
from app.kube.errors import Rejected
from app.sandbox.manifests import timestamp
from tests.support.kube import kube_client

PLUGIN_API = "client.authentication.k8s.io/v1beta1"


class Login:
    """A kubeconfig whose token comes from a file, directly or through an exec plugin."""

    def __init__(self, sandbox, folder, way):
        self.file, self._way = folder / "token", way
        command = ["-IS", "-c", "import sys; print(open(sys.argv[1]).read())", str(self.file)]
        plugin = {"apiVersion": PLUGIN_API, "command": sys.executable, "args": command}
        self.kubeconfig = sandbox.kubeconfig_for("admin")
        self.edit(
            lambda config: config["users"][0].update(user={way: plugin if way == "exec" else str(self.file)})
        )

    def edit(self, change):
        config = json.loads(self.kubeconfig.read_text())
        change(config)
        self.kubeconfig.write_text(json.dumps(config))

    def issue(self, token, lasting=3600):
        status = {
            "token": token,
            "expirationTimestamp": timestamp(datetime.now(UTC) + timedelta(seconds=lasting)),
        }
        credential = {"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": status}
        self.file.write_text(json.dumps(credential) if self._way == "exec" else f"{token}\n")


async def whoami(client):
    try:
        answer = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except Rejected as error:
        return error.status
    return json.loads(answer)["status"]["userInfo"]["username"]


async def becomes(client, user):
    return await whoami(client) == user


@pytest.mark.parametrize("way", ["exec", "tokenFile"])
async def test_a_refused_token_is_reloaded(sandbox, tmp_path, eventually, way):
    login = Login(sandbox, tmp_path, way)
    login.issue("revoked")
    written = login.kubeconfig.read_bytes()
    async with kube_client(login.kubeconfig) as client:
        assert await whoami(client) == 401
        login.issue(sandbox.token("viewer"))
        await eventually(lambda: becomes(client, "viewer"), timeout=30)
    assert login.kubeconfig.read_bytes() == written


async def test_an_expiring_token_is_replaced_and_a_failing_plugin_is_outlasted(
    sandbox, tmp_path, eventually, capfd
):
    login = Login(sandbox, tmp_path, "exec")
    login.issue(sandbox.token("viewer"), lasting=1)
    async with kube_client(login.kubeconfig) as client:
        login.file.unlink()
        users = set()

        async def plugin_has_failed():
            users.add(await whoami(client))
            return "FileNotFoundError" in capfd.readouterr().err

        await eventually(plugin_has_failed)
        assert users == {"viewer"}
        login.issue(sandbox.token("operator"))
        await eventually(lambda: becomes(client, "operator"), timeout=30)


@pytest.mark.parametrize("way", ["exec", "tokenFile"])
async def test_credentials_that_cannot_be_had_stop_start_up(sandbox, tmp_path, way):
    with pytest.raises(StartupError, match="cannot load credentials"):
        async with kube_client(Login(sandbox, tmp_path, way).kubeconfig):
            pass


async def test_switching_context_does_not_move_a_running_client(sandbox, proxy, tmp_path, eventually):
    def switch(config):
        config["clusters"].append(
            {"name": "other", "cluster": {**config["clusters"][0]["cluster"], "server": proxy.url}}
        )
        config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "admin"}})
        config["current-context"] = "other"

    login = Login(sandbox, tmp_path, "tokenFile")
    login.issue("revoked")
    async with kube_client(login.kubeconfig) as client:
        login.edit(switch)
        login.issue(sandbox.token("viewer"))
        await eventually(lambda: becomes(client, "viewer"), timeout=30)
    assert not proxy.requests


async def test_a_user_that_impersonates_has_only_the_other_users_rights(sandbox, tmp_path):
    login = Login(sandbox, tmp_path, "tokenFile")
    login.issue(sandbox.token("admin"))
    login.edit(lambda config: config["users"][0]["user"].update({"as": "readonly"}))
    async with kube_client(login.kubeconfig) as client:
        assert await whoami(client) == "readonly"
        with pytest.raises(Rejected, match='User "readonly" cannot list'):
            await client.get("/api/v1/secrets")


@pytest.mark.parametrize("while_starting", [False, True])
async def test_a_plugin_that_hangs_is_ended_with_its_children(
    sandbox, tmp_path, clock, eventually, while_starting
):
    def has_ended(pid):
        stat = Path(f"/proc/{pid}/stat")
        return not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] == "Z"

    pids = tmp_path / "pids"
    login = Login(sandbox, tmp_path, "exec")
    hanging = {"command": "sh", "args": ["-c", f"sleep 600 & echo $$ $! > {pids}; wait"]}
    login.edit(lambda config: config["users"][0]["user"]["exec"].update(hanging))
    finding = asyncio.create_task(Credentials.find(login.kubeconfig, clock=clock))
    if while_starting:
        await asyncio.sleep(0)
        clock.skip(PLUGIN_TIMEOUT)
        await asyncio.sleep(0)  # the process is made; then the loop stands still until it has a child
        waiting = f"until [ -s {pids} ]; do sleep 0.01; done"
        subprocess.run(["sh", "-c", waiting], timeout=45, check=True)  # noqa: ASYNC221
    started = await eventually(lambda: pids.exists() and pids.read_text().split())

    clock.skip(PLUGIN_TIMEOUT)

    with pytest.raises(StartupError, match="no answer in 30s"):
        await finding
    await eventually(lambda: all(map(has_ended, started)))


async def test_a_slow_plugin_delays_no_request_and_outlives_an_impatient_one(
    sandbox, tmp_path, clock, eventually
):
    login = Login(sandbox, tmp_path, "exec")
    login.issue("first", lasting=100)
    credentials = await Credentials.find(login.kubeconfig, clock=clock)
    first = credentials.current()
    gate, runs = tmp_path / "gate", tmp_path / "runs"
    script = f"echo >> {runs}; until [ -e {gate} ]; do sleep 0.05; done; cat {login.file}"
    login.edit(lambda config: config["users"][0]["user"]["exec"].update(command="sh", args=["-c", script]))
    login.issue("second")
    clock.skip(90)

    assert credentials.current() is first
    await eventually(runs.exists)
    with pytest.raises(TimeoutError):  # as a renewal of the Lease gives up
        await asyncio.wait_for(credentials.renew(first), 0.01)
    gate.touch()

    assert await credentials.renew(first)
    assert ("Authorization", "Bearer second") in credentials.current().headers
    assert runs.read_text() == "\n"
