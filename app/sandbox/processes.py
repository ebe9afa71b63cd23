"""Child processes and a scratch folder that never outlive the process that made them."""

import random
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from app.sandbox.errors import SandboxError


def free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, so that no outgoing connection takes one during a restart."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(range(15000, 32000), 500):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise SandboxError("Found no free port on 127.0.0.1.")


class ProcessGroup:
    """A group of its own also keeps a terminal's Ctrl-C from the children, so the parent stops in order."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="caretaker-sandbox-"))
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py")), str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        with self.log_file(name).open("ab") as log:
            try:
                self.processes[name] = subprocess.Popen(
                    command,
                    env=env,
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=self.watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"Cannot run {command[0]}: {error}") from error
        return self.processes[name]

    def kill(self, name: str) -> None:
        if process := self.processes.pop(name, None):
            process.kill()
            process.wait()

    def log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def log_tail(self, name: str) -> str:
        return "\n".join(self.log_file(name).read_text(errors="replace").splitlines()[-15:])

    def check_alive(self) -> None:
        for name, process in self.processes.items():
            if (status := process.poll()) is not None:
                raise SandboxError(f"{name} ended with status {status}:\n{self.log_tail(name)}")

    def close(self) -> None:
        for name in reversed(list(self.processes)):
            self.kill(name)
        self.watchdog.kill()
        self.watchdog.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
