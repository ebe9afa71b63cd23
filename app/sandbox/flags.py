"""The command line of each component."""

from pathlib import Path

CONTROLLERS = (
    "clusterrole-aggregation",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "horizontalpodautoscaling",
    "job",
    "namespace",
    "persistentvolume-binder",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "replicationcontroller",
    "statefulset",
)


def etcd(folder: Path, client_port: int, peer_port: int) -> list[str]:
    client, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    return [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        f"--quota-backend-bytes={8 * 2**30}",
        "--unsafe-no-fsync",
        "--log-level=error",
    ]


def api_server(key_file: Path, token_file: Path, port: int, etcd_port: int) -> list[str]:
    return [
        f"--etcd-servers=http://127.0.0.1:{etcd_port}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={key_file.parent}",
        # The server writes its TLS key before it reads these, which spares us a library to make one.
        f"--service-account-key-file={key_file}",
        f"--service-account-signing-key-file={key_file}",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--token-auth-file={token_file}",
        "--authorization-mode=RBAC",
        # Both wait for controllers that need real kubelets.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--allow-privileged",
        "--profiling=false",
    ]


def scheduler(kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=2000",
        "--kube-api-burst=4000",
    ]


def controller_manager(kubeconfig: Path, autoscaler_seconds: float) -> list[str]:
    return [
        *scheduler(kubeconfig),
        f"--controllers={','.join(CONTROLLERS)}",
        f"--horizontal-pod-autoscaler-sync-period={autoscaler_seconds:g}s",
    ]
