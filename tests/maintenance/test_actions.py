"""Jobs and webhooks run once, whichever leader sees them through."""

import asyncio
import base64
import contextlib
import itertools
import json
import subprocess
from pathlib import Path

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from app.cache import kinds, live
from app.common.tasks import Tasks
from app.config import load_config
from app.events.event import Actor, Events
from app.maintenance.actions.models import ActionProgress
from app.maintenance.actions.runner import Actions
from app.maintenance.config import ActionConfig
from app.sandbox import manifests
from tests.support.kube import kube_client, running_cache
from tests.support.loopback import https_server
from tests.support.waiting import eventually

REBOOT = load_config(Path(__file__).parents[2] / "examples/reboot.yaml").actions["reboot"]
JOB = {"spec": {"containers": [{"name": "main", "image": "patcher"}]}}
SECRET = "whsec_" + base64.b64encode(b"a secret that only this test uses").decode()


class LeaderDied(Exception):
    pass


class Turn:
    """One node's action. Each `lead` is a new leader that knows only what was stored."""

    def __init__(self, scene, actions, node, progress):
        self.scene, self.cluster, self.actions, self.node = scene, scene.cluster, actions, node
        self.stored = progress
        self.objection = None
        self.cluster.adopt(manifests.job(progress.id, namespace=self.cluster.namespace))

    def lead(self, dies_at_save=None):
        progress = ActionProgress.model_validate_json(self.stored.model_dump_json(exclude_defaults=True))
        saves = itertools.count(1)

        async def save():
            if next(saves) == dies_at_save:
                raise LeaderDied
            self.stored = progress.model_copy()

        async def confirm():
            return self.objection

        async def run():
            with contextlib.suppress(LeaderDied):
                await self.actions.run(progress, self.node, self.scene.actor, save, confirm)
            return self.stored.outcome

        return self.scene.tasks.spawn("leader", run())

    async def says(self, text):
        await eventually(lambda: text in self.stored.message, message=f"{text!r} in {self.stored}")

    async def pod(self):
        """Waits for the Job's one pod to run."""

        async def running():
            return [
                pod for pod in await self.cluster.pods_on(self.node) if pod["status"]["phase"] == "Running"
            ]

        (pod,) = await eventually(running)
        return pod

    async def job(self):
        jobs = await self.cluster.list("Job", fields=f"metadata.name={self.stored.id}")
        return jobs[0] if jobs else None

    async def boot(self, boot_id):
        await self.cluster.patch_status(manifests.node(self.node), {"nodeInfo": {"bootID": boot_id}})


class Scene:
    def __init__(self, cluster, client, cache, clock, tasks):
        self.cluster, self.client, self.cache, self.clock, self.tasks = cluster, client, cache, clock, tasks
        self.events = []
        self.actor = Actor(Events(self.events.append), "alice", "maintenance", "maintenance-1")

    async def turn(self, action):
        config = {"act": ActionConfig.model_validate(action)}
        actions = Actions(config, self.cache, self.client, self.cluster.namespace, self.clock)
        name = await self.cluster.add_node(unschedulable=True)
        await self.cluster.patch_status(manifests.node(name), {"nodeInfo": {"bootID": "first"}})
        node = await live.read_one(self.client, kinds.NODES, "", name)
        return Turn(self, actions, name, actions.prepare("act", "uid", node))


@pytest.fixture
async def scene(cluster, proxy, clock):
    async with kube_client(proxy.kubeconfig) as client, running_cache(client) as cache, Tasks() as tasks:
        yield Scene(cluster, client, cache, clock, tasks)


def jobs_made(proxy, turn):
    return sum(
        each.json()["metadata"]["name"] == turn.stored.id for each in proxy.seen(method="POST", path="/jobs")
    )


async def test_job_runs_once_wherever_the_leader_dies(scene, cluster, proxy):
    async def dying_at(save):
        turn = await scene.turn({"job": JOB})
        await turn.lead(dies_at_save=save)
        leader = turn.lead()
        await cluster.finish(await turn.pod())
        assert await leader == "succeeded"
        assert await turn.lead() == "succeeded"
        assert jobs_made(proxy, turn) == 1 and await turn.job() is None

    async def removed_during_the_handover(save):
        turn = await scene.turn({"job": JOB})
        await turn.lead(dies_at_save=save)
        await cluster.finish(await turn.pod())
        await cluster.delete(await turn.job())
        assert await turn.lead() == "failed" and "It is not run again" in turn.stored.message
        assert jobs_made(proxy, turn) == 1 and await turn.job() is None

    async def answer_to_the_create_is_lost():
        turn = await scene.turn({"job": JOB})
        proxy.drop(
            after_forwarding=True,
            times=1,
            method="POST",
            path="/jobs",
            where=lambda r: turn.node in str(r.json()),
        )
        leader = turn.lead()
        await cluster.finish(await turn.pod())
        assert await leader == "succeeded" and jobs_made(proxy, turn) == 1

    await asyncio.gather(
        *map(dying_at, (1, 2, 3, 4)),
        *map(removed_during_the_handover, (3, 4)),
        answer_to_the_create_is_lost(),
    )


async def test_job_that_its_reboot_kills_has_not_failed_and_is_not_repeated(scene, cluster, proxy):
    async def example():
        turn = await scene.turn({"until": "rebooted", "job": {"spec": REBOOT.job.spec}})
        leader = turn.lead()
        pod = await turn.pod()
        (container,) = pod["spec"]["containers"]
        assert (
            pod["spec"]["restartPolicy"] == "Never" and {"operator": "Exists"} in pod["spec"]["tolerations"]
        )
        assert pod["spec"]["hostPID"] and container["securityContext"] == {"privileged": True, "runAsUser": 0}
        told = {"NODE_NAME": turn.node, "NODE_BOOT_ID": "first", "MAINTENANCE_ID": "maintenance-1"}
        assert {each["name"]: each["value"] for each in container["env"]} == told
        await cluster.finish(pod, phase="Failed")
        await turn.says("has died")
        assert [each["metadata"]["uid"] for each in await cluster.pods_on(turn.node)] == [
            pod["metadata"]["uid"]
        ]
        await turn.boot("second")
        assert await leader == "succeeded" and await turn.job() is None and jobs_made(proxy, turn) == 1

    async def until_done():
        turn = await scene.turn({"job": JOB})
        leader = turn.lead()
        pod = await turn.pod()
        await cluster.set_node_ready(turn.node, False)
        await cluster.finish(pod, phase="Failed")
        await turn.says("Waiting to see if the node reboots")
        await turn.boot("second")
        assert await leader == "succeeded"

    async def rebooted_by_another_before_it_began():
        turn = await scene.turn({"until": "rebooted", "job": JOB})
        await turn.lead(dies_at_save=2)
        await turn.boot("second")
        assert await turn.lead() == "failed" and "was not run" in turn.stored.message
        assert await turn.job() is None and not await cluster.pods_on(turn.node)

    await asyncio.gather(example(), until_done(), rebooted_by_another_before_it_began())


async def test_failed_action_says_why_and_leaves_only_a_failed_job(scene, cluster, clock, proxy):
    misspelt = await scene.turn({"job": {"spec": JOB["spec"] | {"hostPid": True}}})
    nowhere = await scene.turn({"job": JOB | {"namespace": cluster.unique("missing")}})
    occupied = await scene.turn({"job": JOB})
    occupied.objection = "A pod has arrived."
    for turn, says in [(misspelt, "hostPid"), (nowhere, "not found"), (occupied, "A pod has arrived.")]:
        assert await turn.lead() == "failed" and says in turn.stored.message
        assert await turn.job() is None and not await cluster.pods_on(turn.node)

    cancelled = await scene.turn({"job": JOB})
    await cancelled.lead(dies_at_save=2)
    assert (await cancelled.job())["spec"]["suspend"]
    await cancelled.actions.tidy(cancelled.stored)
    assert await cancelled.job() is None

    actions = [{}, {"until": "rebooted"}, {"timeout": "4m"}, {"until": "rebooted"}]
    failing, no_reboot, slow, removed = turns = [await scene.turn({"job": JOB} | each) for each in actions]
    leaders = [turn.lead() for turn in turns]
    for turn in (failing, no_reboot):
        await cluster.finish(await turn.pod(), phase="Failed")
    await removed.pod()
    await cluster.delete(manifests.node(removed.node))
    await no_reboot.says("has died")
    await slow.says("to finish")
    proxy.answer(500, method="POST", path="/jobs")
    unmade = await scene.turn({"job": JOB, "timeout": "4m"})
    leaders.append(unmade.lead())
    await unmade.says("answered 500")
    clock.skip(301)
    assert await asyncio.gather(*leaders) == ["failed"] * 5
    assert "did not start within its timeout" in unmade.stored.message and "500" in unmade.stored.message
    assert "did not end within 4m" in slow.stored.message and await slow.job() is None
    assert "node was removed" in removed.stored.message
    for turn in (failing, no_reboot):
        assert "kubectl logs" in turn.stored.message and (await turn.job())["spec"]["ttlSecondsAfterFinished"]
    assert [event.outcome for event in scene.events if event.name == failing.node] == ["started", "failed"]


async def test_webhook_is_signed_and_repeated_only_with_the_same_id(
    scene, cluster, sandbox, tmp_path, monkeypatch
):
    received, statuses = {}, {"/flaky": [503, 429], "/refusing": [403], "/moved": [307]}

    async def receive(request):
        body = await request.read()
        Webhook(SECRET).verify(body, dict(request.headers))
        received.setdefault(request.path, []).append((request.headers["webhook-id"], body))
        waiting = statuses.get(request.path)
        return web.Response(status=waiting.pop(0) if waiting else 204, headers={"Location": "/elsewhere"})

    (file := tmp_path / "secret").write_text(SECRET + "\n")
    monkeypatch.setenv("HOOK_SECRET", SECRET.removeprefix("whsec_"))
    monkeypatch.setenv("HOOK_PASSWORD", "hunter2!")
    async with https_server(sandbox, receive) as url:

        def turn_for(path, until="done", **secret):
            webhook = {"url": url + path, "caFile": sandbox.ca_file, **(secret or {"secretFile": file})}
            return scene.turn({"webhook": webhook, "until": until})

        flaky = await turn_for("/flaky")
        await flaky.lead(dies_at_save=4)  # accepted at the third try, which is not stored
        assert await flaky.lead() == "succeeded" and await flaky.lead() == "succeeded"
        ((identity, body),) = set(received["/flaky"])
        assert len(received["/flaky"]) == 4 and identity == flaky.stored.id
        node = {"name": flaky.node, "uid": flaky.stored.node_uid, "providerId": "", "bootId": "first"}
        data = {"action": "act", "maintenance": "maintenance-1", "requestedBy": "alice", "node": node}
        assert json.loads(body)["data"] == data

        rebooting = await turn_for("/reboot", "rebooted", secretEnv="HOOK_SECRET")
        await rebooting.lead(dies_at_save=2)
        await rebooting.boot("second")
        assert await rebooting.lead() == "succeeded"
        assert len(received["/reboot"]) == 1 and received["/reboot"][0][0] != identity

        replacing = await turn_for("/replace", "nodeGone")
        leader = replacing.lead()
        await replacing.says("to be removed")
        await cluster.delete(manifests.node(replacing.node))
        assert await leader == "succeeded"

        for path, secret, says in [
            ("/refusing", {}, "status 403"),
            ("/moved", {}, "status 307"),
            ("/unsent", {"secretEnv": "HOOK_UNSET"}, "HOOK_UNSET is not set"),
            ("/unsent", {"secretEnv": "HOOK_PASSWORD"}, "in base64"),
            ("/unsent", {"secretFile": tmp_path / "absent"}, "absent cannot be read"),
        ]:
            turn = await turn_for(path, **secret)
            assert await turn.lead() == "failed" and says in turn.stored.message
        assert received.keys() == {"/flaky", "/reboot", "/replace", "/refusing", "/moved"}


def test_example_reboots_only_in_the_boot_for_which_it_was_made(tmp_path):
    """The script's only program is a stand-in, and it reads a boot id that the test wrote."""
    (chroot := tmp_path / "chroot").write_text("#!/bin/sh\necho would reboot\n")
    chroot.chmod(0o755)
    (tmp_path / "boot_id").write_text("first\n")
    _, flags, script = REBOOT.job.spec["containers"][0]["command"]
    script = script.replace("/proc/sys/kernel/random", str(tmp_path)).replace("exec chroot", f"exec {chroot}")
    assert f"exec {chroot} " in script

    def output(boot_id):
        environment = {"PATH": str(tmp_path), "NODE_BOOT_ID": boot_id}
        done = subprocess.run(["/bin/sh", flags, script], env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert output("first") == "would reboot\n"
    assert output("earlier") == "The node has rebooted already.\n"
    assert "no boot id" in output("")
