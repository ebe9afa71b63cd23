"""The virtual machines, and the network between them and the control plane."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path

from app.sandbox.binaries import find_binary
from tests.e2e.build import GUEST_FILES, IMAGES, WORK, run
from tests.support.waiting import eventually

HOST = "10.77.0.1"
ALL_PODS = "10.244.0.0/16"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
BRIDGE = "nodes"
BOOT = "root=/dev/nvme0n1 rootwait rw init=/bin/init console=ttyS0 quiet no_timer_check"
# With random addresses, QEMU would translate the same libraries again for every process. With precise
# timers, Go's many short sleeps would each cost an emulated interrupt.
SPEED = "norandmaps highres=off mitigations=off init_on_alloc=0 audit=0 nowatchdog"
KVM = (("-accel", "kvm"), ("-cpu", "host"))
# A newer model's vector instructions are slower to emulate.
EMULATION = (("-accel", "tcg"), ("-cpu", "Nehalem"))


def _qemu(options):
    common = ["-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", GUEST_FILES / "boot/vmlinuz"]
    return ["qemu-system-x86_64", *common, *(word for option in options for word in option)]


@cache
def processor():
    """KVM if the kernel boots on it. Inside a virtual machine, /dev/kvm may open and still not run a guest."""
    probe = _qemu([*KVM, ("-no-reboot",), ("-append", "console=ttyS0 quiet panic=-1")])
    try:
        done = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=6)
    except subprocess.TimeoutExpired:
        return EMULATION
    return KVM if b"Unable to mount root fs" in done.stdout else EMULATION


class Machine:
    """Its state is in files, so that any process of the run can start and kill it."""

    def __init__(self, number):
        self.name = f"node-{number}"
        self.address = f"10.77.0.{10 + number}"
        self.pods = f"10.244.{number}.0/24"
        self.disk = WORK / f"{self.name}.ext4"
        self.console = WORK / f"{self.name}.console"
        self._mac = f"52:54:00:00:00:{number:02x}"
        self._pid_file = WORK / f"{self.name}.pid"

    @property
    def running(self):
        return self._pid_file.exists()

    def start(self):
        variables = {"NODE": self.name, "ADDRESS": self.address, "PODS": self.pods}
        peers = ",".join(f"{each.pods}@{each.address}" for each in MACHINES.values() if each is not self)
        variables |= {"PEERS": peers, "ALL_PODS": ALL_PODS, "SERVICES": SERVICES}
        options = [
            *processor(),
            ("-m", "2048"),
            ("-append", " ".join([BOOT, SPEED, *(f"{name}={value}" for name, value in variables.items())])),
            # The kernel has NVMe built in, and so needs no initramfs.
            ("-drive", f"id=root,if=none,format=raw,file={self.disk}"),
            ("-device", "nvme,drive=root,serial=root"),
            ("-netdev", f"tap,id=net,ifname={self.name},script=no,downscript=no"),
            ("-device", f"virtio-net-pci,netdev=net,mac={self._mac},romfile="),
        ]
        with self.console.open("ab") as console:
            process = subprocess.Popen(
                _qemu(options),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        self._pid_file.write_text(str(process.pid))
        _route_services()

    async def kill(self):
        """As a power cut would. The disk stays for the next start."""
        os.kill(int(self._pid_file.read_text()), signal.SIGKILL)
        self._pid_file.unlink()
        _route_services()
        await eventually(lambda: "NO-CARRIER" in run("ip", "link", "show", self.name))

    async def run(self, script):
        """Runs it in a root shell on the machine, and returns what it printed."""
        async with asyncio.timeout(120):
            reader, writer = await asyncio.open_connection(self.address, 23)
            try:
                writer.write(f"exec 2>&1\n{script}\nexit\n".encode())
                return (await reader.read()).decode(errors="replace").strip()
            finally:
                writer.close()


MACHINES = {machine.name: machine for machine in (Machine(1), Machine(2))}


def _route_services():
    """The scenarios reach a Service as a client outside a cluster would, through a node's kube-proxy."""
    if running := [machine for machine in MACHINES.values() if machine.running]:
        run("ip", "route", "replace", SERVICES, "via", running[0].address)


def make_network():
    devices = [
        device["ifname"] for device in json.loads(run("ip", "-json", "address")) if device["addr_info"]
    ]
    if devices:
        raise RuntimeError(
            f"This is no empty network namespace: it has {', '.join(devices)}. Use `make e2e`."
        )
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", BRIDGE, "up", "address", "52:54:00:00:01:00", "type", "bridge")
    run("ip", "address", "add", f"{HOST}/24", "dev", BRIDGE)
    for machine in MACHINES.values():
        run("ip", "tuntap", "add", machine.name, "mode", "tap")
        run("ip", "link", "set", machine.name, "master", BRIDGE, "up")
        run("ip", "route", "add", machine.pods, "via", machine.address)


def make_disks(sandbox):
    root = WORK / "root"
    run("cp", "--archive", GUEST_FILES, root)
    shutil.copytree(Path(__file__).with_name("guest"), root, dirs_exist_ok=True)
    for program in ("kubelet", "kube-proxy"):
        shutil.copy(find_binary(program), root / "usr/bin")
    kubeconfig = sandbox.kubeconfig_for("sandbox-kubelets", sandbox.server.replace("127.0.0.1", HOST))
    (root / "etc/kubernetes/kubeconfig").write_text(
        kubeconfig.read_text().replace(str(sandbox.ca_file), "ca.crt")
    )
    shutil.copy(sandbox.ca_file, root / "etc/kubernetes/ca.crt")
    run("cp", "--archive", "--link", IMAGES, root / "images")
    first, *others = MACHINES.values()
    run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, first.disk, "4G")
    for machine in others:
        run("cp", "--sparse=always", first.disk, machine.disk)
    shutil.rmtree(root)
