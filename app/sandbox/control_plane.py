"""Starts and stops the sandbox."""

import json
import os
import secrets
import shutil
import signal
import ssl
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import httpx

from app.sandbox import flags
from app.sandbox.audit import AuditEntry, AuditLog
from app.sandbox.binaries import find_binary
from app.sandbox.client import AdminClient
from app.sandbox.errors import SandboxError
from app.sandbox.processes import ProcessGroup, free_ports

COMPONENT_USERS = ("sandbox-controllers", "sandbox-scheduler", "sandbox-kubelets", "sandbox-probe")
ADMIN_USERS = ("admin", "caretaker", "kubectl", *COMPONENT_USERS)
UNPRIVILEGED_USERS = ("viewer", "operator", "nobody")
STARTUP_SECONDS = 120


class Sandbox:
    """A throwaway cluster: `with Sandbox() as sandbox: ...`.

    Pods become Ready after `start_seconds` and go after `stop_seconds`. The switches leave parts out.
    """

    def __init__(
        self,
        start_seconds: float = 1.0,
        stop_seconds: float = 1.0,
        *,
        scheduler: bool = True,
        controllers: bool = True,
        kubelets: bool = True,
        audit: bool = True,
        autoscaler_seconds: float = 15,
    ) -> None:
        self._autoscaler_seconds = autoscaler_seconds
        self.start_seconds = start_seconds
        self.stop_seconds = stop_seconds
        self._with_kubelets = kubelets
        self._with_audit = audit
        self._programs = ["etcd", "kube-apiserver"]
        self._programs += ["kube-scheduler"] if scheduler else []
        self._programs += ["kube-controller-manager"] if controllers else []
        self._tokens = {user: secrets.token_hex(16) for user in (*ADMIN_USERS, *UNPRIVILEGED_USERS)}

    def __enter__(self) -> Self:
        self._binaries = {name: find_binary(name) for name in self._programs}
        self._group = ProcessGroup()
        try:
            self._start()
        except BaseException:
            self._group.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._group.close()

    @property
    def pids(self) -> dict[str, int]:
        running = {**self._group.processes, "watchdog": self._group.watchdog}
        return {name: process.pid for name, process in running.items()}

    def binary(self, name: str) -> Path:
        return find_binary(name)

    def token(self, user: str = "admin") -> str:
        if user not in self._tokens:
            raise SandboxError(f"The sandbox has no user {user!r}. It has {', '.join(self._tokens)}.")
        return self._tokens[user]

    def client(self, user: str = "admin", namespace: str = "default") -> AdminClient:
        return AdminClient(self.server, self.ca_file, self.token(user), namespace)

    def kubeconfig_for(self, user: str, server: str | None = None, *, token: str | None = None) -> Path:
        """Writes a kubeconfig for a static user, or for any name when given its token."""
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token or self.token(user)}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{user}-{secrets.token_hex(4)}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def audit_mark(self) -> int:
        return self._audit_log().mark()

    def audit_entries(
        self, since: int = 0, *, user: str | None = None, user_agent: str = ""
    ) -> list[AuditEntry]:
        """Requests since a mark, by user and by the start of the user agent."""
        return [
            entry
            for entry in self._audit_log().read(since)
            if user in (None, entry.user) and entry.user_agent.startswith(user_agent)
        ]

    def stop_api_server(self) -> None:
        """Kills it, as a crash would. A graceful stop would wait a minute for open watches."""
        self._group.kill("kube-apiserver")

    def start_api_server(self) -> None:
        """Returns once it is ready, at the same address. Does nothing more if it is running."""
        if "kube-apiserver" not in self._group.processes:
            self._run("kube-apiserver", self._api_server_flags)
        self._wait(
            "kube-apiserver", lambda: all(map(self._serves, ("/readyz", "/api/v1/namespaces/default")))
        )

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def back_up_etcd(self) -> None:
        etcd = self._group.processes["etcd"]
        etcd.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self.folder / "etcd", self.folder / "etcd-backup")
        finally:
            etcd.send_signal(signal.SIGCONT)

    def restore_etcd(self) -> None:
        """Goes back to the backup, revision included. Controllers are not told, so start without them."""
        self.stop_api_server()
        self._group.kill("etcd")
        shutil.rmtree(self.folder / "etcd")
        (self.folder / "etcd-backup").rename(self.folder / "etcd")
        self._run("etcd", self._etcd_flags)
        self.start_api_server()

    def _start(self) -> None:
        port, etcd_port, peer_port = free_ports(3)
        self.folder = self._group.folder
        self.etcd_url = f"http://127.0.0.1:{etcd_port}"
        self.server = f"https://127.0.0.1:{port}"
        # Holds the server's certificate and then its issuer, so other loopback servers can use the pair.
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.key_file = self.ca_file.with_suffix(".key")
        self.kubeconfig = self.kubeconfig_for("admin")

        self._etcd_flags = flags.etcd(self.folder, etcd_port, peer_port)
        self._run("etcd", self._etcd_flags)
        self._api_server_flags = flags.api_server(self.key_file, self._write_tokens(), port, etcd_port)
        if self._with_audit:
            self._api_server_flags += self._audit_log().configure(COMPONENT_USERS)
        self.start_api_server()
        if "kube-controller-manager" in self._programs:
            kubeconfig = self.kubeconfig_for("sandbox-controllers")
            self._run(
                "kube-controller-manager", flags.controller_manager(kubeconfig, self._autoscaler_seconds)
            )
        if "kube-scheduler" in self._programs:
            self._run("kube-scheduler", flags.scheduler(self.kubeconfig_for("sandbox-scheduler")))
        if self._with_kubelets:
            self._start_kubelets()

    def _write_tokens(self) -> Path:
        path = self.folder / "tokens.csv"
        with path.open("w") as file:
            for user, token in self._tokens.items():
                groups = ",system:masters" if user in ADMIN_USERS else ""
                file.write(f"{token},{user},{user}{groups}\n")
        return path

    def _start_kubelets(self) -> None:
        ready_file = self.folder / "kubelets.ready"
        arguments = (self.server, self.ca_file, self.start_seconds, self.stop_seconds, ready_file)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "SANDBOX_TOKEN": self.token("sandbox-kubelets"),
        }
        command = [sys.executable, "-m", "app.sandbox.kubelet", *map(str, arguments)]
        self._group.start("kubelets", command, environment)
        self._wait("kubelets", ready_file.exists)

    def _run(self, name: str, arguments: list[str]) -> None:
        # An inherited ETCD_* or KUBERNETES_* variable could point a component at another cluster.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self.folder)}
        environment |= {name: os.environ[name] for name in ("GOGC", "GOMEMLIMIT") if name in os.environ}
        self._group.start(name, [str(self._binaries[name]), *arguments], environment)

    def _wait(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not ready():
            self._group.check_alive()
            if time.monotonic() > deadline:
                raise SandboxError(f"{name} not ready in {STARTUP_SECONDS} s:\n{self._group.log_tail(name)}")
            time.sleep(0.1)
        self._group.check_alive()

    def _serves(self, path: str) -> bool:
        headers = {"Authorization": f"Bearer {self.token('sandbox-probe')}"}
        try:
            trust = ssl.create_default_context(cafile=self.ca_file)
            answer = httpx.get(self.server + path, headers=headers, verify=trust, trust_env=False, timeout=5)
        except (OSError, httpx.HTTPError):  # at first, the server has not even written its certificate
            return False
        return answer.status_code == 200

    def _audit_log(self) -> AuditLog:
        if not self._with_audit:
            raise SandboxError("This sandbox was started with audit=False.")
        return AuditLog(self.folder)
