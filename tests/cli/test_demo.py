import json
import signal
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from app.cli.tour.runner import free_address
from app.sandbox.binaries import find_binary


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


async def test_tour_is_paced_by_the_budget_and_leaves_nothing(caretaker, scratch):
    # Settings meant for a real service must not reach the demo's.
    env = {"TMPDIR": str(scratch), "CARETAKER_READ_ONLY": "true", "CARETAKER_CONFIG": "no-such.yaml"}
    demo = await caretaker("demo", "--exit", "--listen=127.0.0.1:0", env=env)
    assert "DisruptionBudget" in demo.stdout and "wouldDelete" in demo.stdout
    assert demo.stdout.count("Checked:") == 2 and '"audit"' not in demo.stdout
    assert leftovers(scratch) == []


async def test_examples_work_after_the_tour_until_sigterm(launch, caretaker, scratch):
    demo = await launch("demo", "--listen=127.0.0.1:0", "-ojson", env={"TMPDIR": str(scratch)})
    await demo.prints("Ctrl-C", timeout=150)
    access = json.loads(demo.stdout)
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(access["docs"])).status_code == 200
    env = {"CARETAKER_URL": access["url"], "CARETAKER_TOKEN": access["token"]}
    drain = (await caretaker("drain", "worker-2", "-ojson", env=env)).json()
    assert drain["progress"]["done"] >= 3
    cleanup = await caretaker("cleanup", "finishedPods", "-n", "demo", "--older-than=1h", "-ojson", env=env)
    assert cleanup.json()["counts"]["wouldDelete"] == 2
    assert leftovers(scratch)

    demo.process.terminate()
    await demo.ends(0)
    assert leftovers(scratch) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_signal_during_start_up_leaves_nothing(launch, scratch, eventually, number):
    demo = await launch("demo", "--exit", "--listen=127.0.0.1:0", env={"TMPDIR": str(scratch)})
    await eventually(lambda: any(b"kube-apiserver" in bytes(each) for each in leftovers(scratch)))
    demo.process.send_signal(number)
    await demo.ends(130)
    assert leftovers(scratch) == []


async def test_missing_programs_are_explained(caretaker, scratch):
    env = {"CARETAKER_SANDBOX_BIN": str(scratch)}
    failed = await caretaker("demo", "--listen=127.0.0.1:0", env=env, status=1)
    assert "no executable named etcd" in failed.stderr


def test_taken_port_gives_way_to_a_free_one():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert free_address(port) == "127.0.0.1:0"
    assert free_address(port) == f"127.0.0.1:{port}"
