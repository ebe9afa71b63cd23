import asyncio
import json
import signal
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from app.cli.tour.runner import free_address
from app.sandbox.binaries import find_binary
from tests.support.waiting import eventually


@pytest.fixture
def scratch(tmp_path):
    """The demo's temporary folder. Every process that it starts names this in its command line."""
    find_binary("etcd")  # fetched here, so that no wait below has to cover a download
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def leftovers(scratch):
    found = list(scratch.iterdir())
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(scratch) in (command := file.read_bytes()):
                found.append(command)
    return found


@pytest.mark.timeout(360)  # four control planes, on a machine that may be busy
@pytest.mark.cluster
async def test_each_way_to_end_the_demo_leaves_nothing(launch, caretaker, scratch):
    """The demos spend their time waiting, so they run side by side."""

    async def start(name, *flags, **env):
        (folder := scratch / name).mkdir()
        return await launch(
            "demo", "--listen=127.0.0.1:0", *flags, env={"TMPDIR": str(folder), **env}
        ), folder

    async def exits_after_a_tour_paced_by_the_budget():
        # Settings meant for a real service must not reach the demo's.
        demo, folder = await start(
            "exit", "--exit", CARETAKER_READ_ONLY="true", CARETAKER_CONFIG="no-such.yaml"
        )
        await demo.ends(0)
        assert "DisruptionBudget" in demo.stdout and "wouldDelete" in demo.stdout
        assert "Verdict: blocked" in demo.stdout and "mailer is back at one replica" in demo.stdout
        assert "waiting will not help" not in demo.stdout.partition("Drain it with surge")[2]
        assert "storefront was gone, and is back" in demo.stdout
        assert demo.stdout.count("Checked:") == 3 and '"audit"' not in demo.stdout
        assert leftovers(folder) == []

    async def serves_the_examples_until_sigterm():
        demo, folder = await start("serve", "-ojson")
        await demo.prints("Ctrl-C", timeout=150)
        await examples_work(caretaker, json.loads(demo.stdout))
        assert leftovers(folder)
        demo.process.terminate()
        await demo.ends(0)
        assert leftovers(folder) == []

    async def stops_during_start_up(number):
        demo, folder = await start(number.name, "--exit")
        await eventually(lambda: any(b"kube-apiserver" in bytes(each) for each in leftovers(folder)))
        demo.process.send_signal(number)
        await demo.ends(130)
        assert leftovers(folder) == []

    async with asyncio.TaskGroup() as demos:
        demos.create_task(exits_after_a_tour_paced_by_the_budget())
        demos.create_task(serves_the_examples_until_sigterm())
        for number in (signal.SIGINT, signal.SIGTERM):
            await stops_during_start_up(number)


async def examples_work(caretaker, access):
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(access["docs"])).status_code == 200
        assert access["console"] == f"{access['url']}/ui/#token={access['token']}"
        http.headers["Authorization"] = f"Bearer {access['token']}"

        async def has_something_for_each_screen():
            async def get(path):
                return (await http.get(f"{access['url']}/v1/{path}")).json()

            blockers = (await get(f"drains/{access['blockedDrain']['id']}"))["blockers"]
            assert [each["waitingHelps"] for each in blockers] == [False]
            assert (await get(f"maintenances/{access['maintenance']['id']}"))["nodes"][0]["state"] == "acting"
            lists = ("blockers", "reapers", "cleanups", "history", "tenants/billing/apps/ledger/incidents")
            return all([(await get(path))["items"] for path in lists])

        await eventually(has_something_for_each_screen)
    env = {"CARETAKER_URL": access["url"], "CARETAKER_TOKEN": access["token"]}
    drain = (await caretaker("drain", "worker-2", "-ojson", env=env)).json()
    assert drain["progress"]["done"] >= 3
    cleanup = await caretaker("cleanup", "finishedPods", "-n", "demo", "--older-than=1h", "-ojson", env=env)
    assert cleanup.json()["counts"]["wouldDelete"] == 2


async def test_missing_programs_are_explained(caretaker, scratch):
    env = {"CARETAKER_SANDBOX_BIN": str(scratch)}
    failed = await caretaker("demo", "--listen=127.0.0.1:0", env=env, status=1)
    assert "no executable named etcd" in failed.stderr


def test_taken_port_gives_way_to_a_free_one():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert free_address(port) == "127.0.0.1:0"
    assert free_address(port) == f"127.0.0.1:{port}"
