"""Builds the machines' files and the images. It is the only step of a run that reaches the network."""

import hashlib
import io
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from app.sandbox.binaries import find_binary

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "10131c9"

# run.sh mounts a tmpfs here that only the run can see.
WORK = Path("/var/tmp")
CACHE = Path(os.environ.get("E2E_CACHE") or WORK / "cache").absolute()
GUEST_FILES = CACHE / "guest"
IMAGES = WORK / "images"
FIRST_RELEASE_SOURCE = WORK / "first-release"

BASE_IMAGE = "localhost/base:e2e"
BUSYBOX_IMAGE = "localhost/busybox:e2e"
CURRENT_IMAGE = "localhost/caretaker:current"
FIRST_RELEASE_IMAGE = "localhost/caretaker:first-release"

DEBIAN = "bookworm"
GUEST_PACKAGES = (
    "busybox-static containerd containernetworking-plugins iptables kmod linux-image-cloud-amd64 mount"
    " procps runc"
)
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def run(*command: object, cwd: Path | None = None) -> str:
    """The command's output. If it fails, the error holds all that it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def buildah(*arguments: object) -> str:
    storage = ["--storage-driver=vfs", f"--root={CACHE / 'storage'}", f"--runroot={WORK / 'buildah'}"]
    return run("buildah", *storage, *arguments)


def debian(target: Path, variant: str, packages: str, *options: str) -> None:
    shutil.rmtree(target, ignore_errors=True)
    run("mmdebstrap", f"--variant={variant}", f"--include={packages}", *options, DEBIAN, target)


def guest_files() -> None:
    """The packages are only unpacked, so none of them can start a service on this machine."""
    partial = CACHE / "guest.partial"
    debian(partial, "extract", GUEST_PACKAGES)
    (kernel,) = partial.glob("boot/vmlinuz-*")
    run("chroot", partial, "/sbin/depmod", kernel.name.removeprefix("vmlinuz-"))
    kernel.rename(partial / "boot/vmlinuz")
    run("chroot", partial, "/bin/busybox", "--install", "-s", "/bin")
    for name in ("iptables", "iptables-save", "iptables-restore"):
        (partial / "usr/sbin" / name).symlink_to("xtables-legacy-multi")
    partial.rename(GUEST_FILES)


def image_of(folder: Path, name: str, *settings: str) -> None:
    container = buildah("from", "scratch")
    buildah("add", container, folder, "/")
    buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", *settings, container)
    buildah("commit", "--rm", container, name)
    shutil.rmtree(folder)


def base_image() -> None:
    """Stands in for the Dockerfile's default, which only a registry has."""
    folder = WORK / "base"
    unread = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    debian(folder, "essential", "python3-venv", *unread)
    # pip must trust what this machine trusts, in case it is behind a proxy.
    shutil.copy(ssl.get_default_verify_paths().cafile or CA_BUNDLE, folder / CA_BUNDLE.lstrip("/"))
    image_of(folder, BASE_IMAGE, f"--env=PIP_CERT={CA_BUNDLE}")


def busybox_image() -> None:
    """The scenarios' workloads, and every pod's pause container."""
    folder = WORK / "busybox"
    (folder / "bin").mkdir(parents=True)
    shutil.copy(GUEST_FILES / "bin/busybox", folder / "bin")
    run("chroot", folder, "/bin/busybox", "--install", "-s", "/bin")
    image_of(folder, BUSYBOX_IMAGE, "--cmd=sleep 86400")


def caretaker_image(source: Path, name: str) -> None:
    buildah("build", "--isolation=chroot", f"--build-arg=BASE_IMAGE={BASE_IMAGE}", f"--tag={name}", source)


def first_release_source() -> None:
    archive = WORK / "first-release.tar"
    run("git", "archive", f"--output={archive}", FIRST_RELEASE, cwd=ROOT)
    shutil.unpack_archive(archive, FIRST_RELEASE_SOURCE)
    # Its chart allows two minutes for a start, which is too little for emulation on a busy host.
    template = FIRST_RELEASE_SOURCE / "helm/caretaker/templates/deployment.yaml"
    template.write_text(template.read_text().replace("failureThreshold: 60", "failureThreshold: 150"))


def unpack_images() -> None:
    """Each image as a folder of files, and an archive of stubs that have the images' settings and no files.

    An emulated machine takes minutes to hash and unpack an image. So it imports the stub, and
    guest/etc/service.sh moves the folder to where containerd has unpacked the stub.
    """
    layout = WORK / "layout"
    (layout / "blobs/sha256").mkdir(parents=True)
    IMAGES.mkdir()

    def blob(kind: str, content: object) -> dict[str, object]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        (layout / "blobs/sha256" / digest).write_bytes(data)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    manifests = []
    for name in (BUSYBOX_IMAGE, CURRENT_IMAGE, FIRST_RELEASE_IMAGE):
        tag = name.partition(":")[2]
        container = buildah("from", name)
        run("cp", "--archive", buildah("mount", container), IMAGES / tag)
        buildah("rm", container)
        marker = io.BytesIO()
        with tarfile.open(fileobj=marker, mode="w") as archive:
            archive.addfile(tarfile.TarInfo(f"stub-of.{tag}"))
        layer = blob("layer.v1.tar", marker.getvalue())
        config = json.loads(buildah("inspect", "--type=image", name))["OCIv1"]
        config |= {"rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}, "history": []}
        manifest = {"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": [layer]}
        manifests.append(
            {**blob("manifest.v1+json", manifest), "annotations": {"io.containerd.image.name": name}}
        )
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    run("tar", "--create", f"--file={IMAGES / 'stubs.tar'}", f"--directory={layout}", ".")
    shutil.rmtree(layout)


def step(title: str, action: Callable[..., object], *arguments: object) -> None:
    began = time.monotonic()
    action(*arguments)
    print(f"{title}: {time.monotonic() - began:.0f} s", flush=True)


def main() -> None:
    print("Building the machines and the images ...", flush=True)
    for program in ("kubelet", "helm"):
        find_binary(program)
    CACHE.mkdir(parents=True, exist_ok=True)
    first_release_source()
    built = buildah("images", "--format={{.Name}}:{{.Tag}}").split()

    def machines_and_workloads() -> None:
        if not GUEST_FILES.exists():
            step("The machines' packages", guest_files)
        if BUSYBOX_IMAGE not in built:
            step("The workloads' image", busybox_image)

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(machines_and_workloads)]
        if BASE_IMAGE not in built:
            step("The base image", base_image)
        if FIRST_RELEASE_IMAGE not in built:
            first = (FIRST_RELEASE_SOURCE, FIRST_RELEASE_IMAGE)
            jobs.append(pool.submit(step, "The first release's image", caretaker_image, *first))
        step("This tree's image", caretaker_image, ROOT, CURRENT_IMAGE)
        for job in jobs:
            job.result()
    step("Unpacking the images", unpack_images)
    buildah("rmi", CURRENT_IMAGE)


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(f"\n{error}")
    except KeyboardInterrupt:
        sys.exit(130)
