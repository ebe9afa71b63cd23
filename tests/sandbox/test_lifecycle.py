import json
import subprocess
import sys
from pathlib import Path

import pytest

from app.sandbox import binaries
from app.sandbox.control_plane import Sandbox
from app.sandbox.errors import SandboxError

PARENT = """
import json, sys
from app.sandbox.control_plane import Sandbox
with Sandbox() as sandbox:
    print(json.dumps([sandbox.pids, str(sandbox.folder)]), flush=True)
    sys.stdin.read()
"""


def is_running(pid):
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return False
    return state != "Z"


@pytest.fixture
def named_folder(tmp_path, monkeypatch):
    for name in ("etcd", "kube-apiserver", "kubectl"):
        (tmp_path / name).symlink_to(binaries.find_binary(name))
    monkeypatch.setenv("CARETAKER_SANDBOX_BIN", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("CARETAKER_SANDBOX_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.cluster
def test_runs_from_a_named_folder_and_leaves_nothing(named_folder):
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        pids = sandbox.pids
        command = [sandbox.binary("kubectl"), f"--kubeconfig={sandbox.kubeconfig}", "get", "--raw=/version"]
        version = json.loads(subprocess.check_output(command))
        assert f"{version['major']}.{version['minor']}" == binaries.kubernetes_version()
        assert set(pids) == {"etcd", "kube-apiserver", "watchdog"}
        assert all(map(is_running, pids.values()))
    assert not any(map(is_running, pids.values()))
    assert not sandbox.folder.exists()
    assert not (named_folder / "cache").exists()


@pytest.fixture
def parent():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        yield child


@pytest.mark.cluster
async def test_leaves_nothing_when_its_parent_is_killed(parent, eventually):
    pids, folder = json.loads(parent.stdout.readline())
    assert len(pids) == 6
    assert all(map(is_running, pids.values()))
    parent.kill()
    await eventually(lambda: not any(map(is_running, pids.values())))
    await eventually(lambda: not Path(folder).exists())


def test_missing_binary_is_named(named_folder):
    with pytest.raises(SandboxError, match=f"kube-scheduler in {named_folder}"), Sandbox():
        pass


@pytest.mark.cluster
def test_component_that_dies_is_named_with_its_output(named_folder):
    broken = named_folder / "kube-apiserver"
    broken.unlink()
    broken.write_text("#!/bin/sh\necho unknown flag\nexit 3\n")
    broken.chmod(0o755)
    with (
        pytest.raises(SandboxError, match="kube-apiserver ended with status 3:\nunknown flag"),
        Sandbox(scheduler=False, controllers=False),
    ):
        pass


def test_unsupported_platform_points_to_the_folder_setting(empty_cache, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=r"Darwin.*CARETAKER_SANDBOX_BIN"):
        binaries.find_binary("etcd")


@pytest.mark.parametrize("version", ["1.3", "v1.30", "1.30.3", "latest"])
def test_a_version_that_is_no_minor_version_is_refused(empty_cache, monkeypatch, version):
    monkeypatch.setenv("CARETAKER_SANDBOX_KUBERNETES", version)
    with pytest.raises(SandboxError, match=f"KUBERNETES is '{version}'. Write a minor version"):
        binaries.find_binary("etcd")


def test_missing_extra_says_what_to_install(empty_cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"pip install .\.\[sandbox\]"):
        binaries.find_binary("etcd")


def test_interrupted_install_starts_over_and_a_finished_one_is_kept(empty_cache, monkeypatch):
    attempts = []

    def fetch(packages, prefix, lock):
        attempts.append(packages)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / f"attempt-{len(attempts)}").touch()
        if len(attempts) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(binaries, "_fetch", fetch)
    with pytest.raises(KeyboardInterrupt):
        binaries.install(["etcd"])
    binaries.install(["etcd"])
    assert [path.name for path in binaries.install(["etcd"]).iterdir()] == ["attempt-2"]
