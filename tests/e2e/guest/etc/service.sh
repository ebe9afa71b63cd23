#!/bin/sh
# service.sh NAME: runs one of the machine's services. init starts it again when it ends.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec >> "/var/log/$1.log" 2>&1
echo $$ > /sys/fs/cgroup/services/cgroup.procs

case "$1" in
containerd)
    exec containerd
    ;;
kubelet)
    until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
    if [ -e /images/stubs.tar ]; then  # see unpack_images in build.py
        ctr -n k8s.io images import /images/stubs.tar || exit
        for stub in /var/lib/containerd/*.overlayfs/snapshots/*/fs/stub-of.*; do
            rm -r "${stub%/*}" && mv "/images/${stub##*.}" "${stub%/*}"
        done
        rm /images/stubs.tar && sync
    fi
    exec kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubeconfig --node-ip="$ADDRESS" \
        --housekeeping-interval=1m
    ;;
kube-proxy)
    exec kube-proxy --kubeconfig=/etc/kubernetes/kubeconfig --cluster-cidr="$ALL_PODS" --conntrack-max-per-core=0
    ;;
shell)
    # For Machine.run. Only the run's own network namespace can reach it.
    exec nc -ll -p 23 -e /bin/sh
    ;;
esac
