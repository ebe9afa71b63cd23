"""Finds the programs that the sandbox runs, and fetches them on first use."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from app.sandbox.errors import SandboxError

FOLDER_VARIABLE = "CARETAKER_SANDBOX_BIN"
VERSION_VARIABLE = "CARETAKER_SANDBOX_KUBERNETES"
DEFAULT_VERSION = "1.34"
SEPARATE_PACKAGES = {"helm": "kubernetes-helm", "prometheus": "prometheus"}


def kubernetes_version() -> str:
    version = os.environ.get(VERSION_VARIABLE) or DEFAULT_VERSION
    if not re.fullmatch(r"1\.[0-9]{2}", version):
        raise SandboxError(f"{VERSION_VARIABLE} is {version!r}. Write a minor version, such as 1.30.")
    return version


def find_binary(name: str) -> Path:
    """The path of a control plane program, kubectl, helm or prometheus."""
    if named := os.environ.get(FOLDER_VARIABLE):
        folder = Path(named).expanduser().absolute()
        advice = f"Put it there, or unset {FOLDER_VARIABLE} to have it fetched."
    else:
        version = kubernetes_version()
        control_plane = ["etcd", f"kubernetes-server={version}", f"kubernetes-client={version}"]
        folder = install([SEPARATE_PACKAGES[name]] if name in SEPARATE_PACKAGES else control_plane)
        advice = f"Delete {folder.parent} to have it fetched again."
    path = folder / name
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise SandboxError(f"There is no executable named {name} in {folder}. {advice}")
    return path


def install(packages: Sequence[str]) -> Path:
    """Installs conda-forge packages into the user's cache, once, and returns their bin folder."""
    digest = hashlib.sha256(" ".join(sorted(packages)).encode()).hexdigest()[:12]
    prefix = cache_folder() / digest
    # Written last, so that an interrupted install is never taken for a finished one.
    complete = prefix / ".complete"
    if not complete.exists():
        _check_can_fetch()
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    _fetch(packages, prefix, lock.fileno())
                    complete.touch()
        except OSError as error:
            raise SandboxError(f"Cannot install into {prefix.parent}: {error}") from error
    return prefix / "bin"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "caretaker" / "sandbox"


def _check_can_fetch() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise SandboxError(
            f"The sandbox's programs are fetched only for Linux x86_64, and this is {system} {machine}. "
            "Put etcd, kube-apiserver, kube-controller-manager, kube-scheduler and kubectl in a folder "
            f"and name it in {FOLDER_VARIABLE}."
        )
    if importlib.util.find_spec("rattler") is None:
        raise SandboxError(
            "Fetching the sandbox's programs needs the sandbox extra: in a clone, run pip install '.[sandbox]'. "
            f"Or name a folder that holds them in {FOLDER_VARIABLE}."
        )


def _fetch(packages: Sequence[str], prefix: Path, lock: int) -> None:
    print(f"Fetching {', '.join(packages)} from conda-forge into {prefix} (once)", file=sys.stderr)
    # A process of its own keeps the solver's threads and memory out of the caller, which may be inside
    # an event loop. It shares the lock, so nobody else writes to the prefix for as long as it lives.
    command = [sys.executable, "-P", str(Path(__file__).with_name("fetch.py")), str(prefix), *packages]
    result = subprocess.run(command, pass_fds=[lock], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if result.returncode != 0:
        cause = result.stdout.decode(errors="replace").strip() or f"exit status {result.returncode}"
        raise SandboxError(
            f"Could not fetch {', '.join(packages)} from conda-forge: {cause}\n"
            f"Try again, or name a folder that holds the programs in {FOLDER_VARIABLE}."
        )
