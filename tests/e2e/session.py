"""Starts the control plane and the machines in the run's network namespace, and hands them to pytest."""

import multiprocessing
import shlex
import sys
from pathlib import Path

import pytest

from app.sandbox.control_plane import Sandbox
from tests.e2e import machines
from tests.e2e.build import run

STAY = "--stay"
# The flags that a cluster with real kubelets sets otherwise. Paths start at the sandbox's folder.
REAL_NODE_FLAGS = {
    "kube-apiserver": {
        "--bind-address": "0.0.0.0",
        "--advertise-address": machines.HOST,
        "--endpoint-reconciler-type": "lease",
        "--service-cluster-ip-range": machines.SERVICES,
        "--disable-admission-plugins": "",
        "--kubelet-preferred-address-types": "InternalIP",
    },
    "kube-controller-manager": {"--controllers": "*", "--root-ca-file": "certs/apiserver.crt"},
}


class ControlPlane(Sandbox):
    def __init__(self):
        super().__init__(kubelets=False)

    def _run(self, name, arguments):
        if not self.ca_file.exists():
            self._make_certificate()
        flags = REAL_NODE_FLAGS.get(name, {})
        kept = [each for each in arguments if each.partition("=")[0] not in flags]
        super()._run(name, [*kept, *(f"{flag}={value}" for flag, value in flags.items())])

    def _make_certificate(self):
        """The one that the server would make lacks the loopback address, once it listens on all."""
        self.ca_file.parent.mkdir()
        addresses = ",".join(f"IP:{each}" for each in ("127.0.0.1", machines.HOST, machines.API_SERVICE))
        subject = ["-subj", "/CN=kube-apiserver", "-addext", f"subjectAltName={addresses}"]
        files = ["-keyout", self.key_file, "-out", self.ca_file]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)


def run_scenarios(sandbox, arguments):
    """In a child process, so that each run reads the scenarios afresh."""

    def child():
        class Handover:
            @pytest.fixture(scope="session")
            def control_plane(self):
                return sandbox

        options = [
            "--verbose",
            "--timeout=900",
            "-p",
            "no:cacheprovider",
            "-o",
            f"testpaths={Path(__file__).parent}",
        ]
        sys.exit(pytest.main([*options, *arguments], plugins=[Handover()]))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode


def main(arguments):
    machines.make_network()
    with ControlPlane() as sandbox:
        machines.make_disks(sandbox)
        print(
            f"Booting with {'KVM' if machines.processor() == machines.KVM else 'software emulation'}",
            flush=True,
        )
        for machine in machines.MACHINES.values():
            machine.start()
        status = run_scenarios(sandbox, [each for each in arguments if each != STAY])
        while STAY in arguments:
            print("The machines stay. Type pytest's arguments to run again, or Ctrl-D to end.", flush=True)
            if not (line := sys.stdin.readline()):
                break
            status = run_scenarios(sandbox, shlex.split(line))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
