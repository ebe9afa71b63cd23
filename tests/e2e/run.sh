#!/bin/sh
# run.sh PYTHON [ARGUMENT...]: builds, boots and runs the scenarios. docs/changing/real-nodes.md describes it.
set -eu
cd "$(dirname "$0")/../.."

[ "$(uname -sm)" = "Linux x86_64" ] || { echo "The real nodes need Linux on x86-64." >&2; exit 1; }
[ "$(id -u)" = 0 ] || { echo "Run this as root: it makes namespaces and unpacks Debian packages." >&2; exit 1; }
missing=
for need in buildah:buildah git:git ip:iproute2 mke2fs:e2fsprogs mmdebstrap:mmdebstrap mount:mount \
    openssl:openssl qemu-system-x86_64:qemu-system-x86 unshare:util-linux; do
    command -v "${need%:*}" > /dev/null || missing="$missing ${need#*:}"
done
if [ -n "$missing" ]; then
    echo "Some Debian packages are missing: apt-get install --no-install-recommends$missing" >&2
    exit 1
fi

# All its processes, files, mounts and network devices are in these namespaces, so the kernel removes them
# however the run ends. buildah writes a cache under /var/lib whatever it is told, hence the overlay.
exec unshare --mount --pid --fork --kill-child --mount-proc sh -euc '
    export TMPDIR=/var/tmp
    mount -t tmpfs -o size=8g e2e /var/tmp
    mkdir /var/tmp/lib /var/tmp/lib.work
    mount -t overlay -o lowerdir=/var/lib,upperdir=/var/tmp/lib,workdir=/var/tmp/lib.work e2e /var/lib
    "$0" -m tests.e2e.build
    unshare --net "$0" -m tests.e2e.session "$@"
' "$@"
