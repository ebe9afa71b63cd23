#!/bin/sh
# The kernel's command line gives the variables: see Machine.start.
set -ex
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t devtmpfs devtmpfs /dev
mkdir -p /proc /sys /run /dev/pts /dev/shm /var/log /var/lib/cni /etc/cni/net.d
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
# On the disk, a power cut can leave an empty file here, and containerd can then never remove that pod.
mount -t tmpfs tmpfs /var/lib/cni
mount -t devpts devpts /dev/pts
mount --make-rshared /
ln -sfn /run /var/run
modprobe -a virtio_pci virtio_net overlay br_netfilter veth nf_conntrack

# Emulated, the kubelet would otherwise take most of the processor from a pod that is starting.
mkdir /sys/fs/cgroup/services
echo +cpu > /sys/fs/cgroup/cgroup.subtree_control
echo 20 > /sys/fs/cgroup/services/cpu.weight

hostname "$NODE"
echo "127.0.0.1 localhost" > /etc/hosts
: > /etc/resolv.conf
[ -s /etc/machine-id ] || tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
# There is no default route.
ip route add "$SERVICES" dev eth0
for peer in $(echo "$PEERS" | tr , " "); do ip route add "${peer%@*}" via "${peer#*@}"; done
sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.eth0.send_redirects=0

cat > /etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$PODS", "dataDir": "/run/cni-addresses"}
}]}
END
