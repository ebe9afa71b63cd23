"""People who use local mode, and what it may leave on nodes."""

from app.sandbox import manifests

KUBECTL_DRAIN = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
    {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"]},
]


async def with_kubectl_drains_rights(cluster):
    """A new user's name, and the flags that run a command as that user."""
    account = cluster.unique("person")
    await cluster.create(manifests.manifest("v1", "ServiceAccount", account))
    user = f"system:serviceaccount:{cluster.namespace}:{account}"
    await cluster.grant(user, KUBECTL_DRAIN)
    kubeconfig = cluster.sandbox.kubeconfig_for(account, token=await cluster.service_account_token(account))
    return user, ["--local", "--kubeconfig", str(kubeconfig)]


async def leftovers(cluster, *names):
    """Which of `cordon`, `note` and `taint` any of these nodes has."""
    found = set()
    for name in names:
        node = await cluster.refresh(manifests.node(name))
        keys = [*node["metadata"].get("annotations", {}), *(t["key"] for t in node["spec"].get("taints", []))]
        found |= {"cordon"} if node["spec"].get("unschedulable") else set()
        found |= {
            "note" for key in keys if key.startswith(("caretaker.internal/run.", "caretaker.internal/undo."))
        }
        found |= {"taint" for key in keys if key == "caretaker.internal/draining"}
    return sorted(found)
