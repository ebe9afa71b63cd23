"""Deleting things with an undo, and restoring them."""

import base64

from app.sandbox import manifests
from tests.support.cleanups import clean, ended, submit
from tests.support.waiting import eventually, patiently

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
RETAINED = "caretaker.internal/retained"
RBAC = "rbac.authorization.k8s.io/v1"
PASSWORD = "correct-horse-battery"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()


def expiring(obj):
    obj["metadata"].setdefault("annotations", {}).update(EXPIRED)
    return obj


def secret(name, **metadata):
    return manifests.manifest("v1", "Secret", name, data={"password": ENCODED}, **metadata)


def service(name, namespace=None, **spec):
    return manifests.manifest(
        "v1", "Service", name, namespace=namespace, spec={"ports": [{"port": 80}], **spec}
    )


def role(name, resource, verb, **metadata):
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb]}]
    return manifests.manifest(RBAC, "Role", name, rules=rules, **metadata)


def claim_spec(cluster):
    size = {"requests": {"storage": "1Gi"}}
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": cluster.id, "resources": size}


def claim(cluster, name, **metadata):
    return manifests.manifest("v1", "PersistentVolumeClaim", name, spec=claim_spec(cluster), **metadata)


async def add_volume(cluster, claim_name, namespace=None, policy="Delete"):
    """It is reserved for that claim. No driver runs, so it stays even when its policy says to delete it."""
    name = cluster.unique("volume")
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": cluster.id,
        "persistentVolumeReclaimPolicy": policy,
        "csi": {"driver": "sandbox.invalid", "volumeHandle": name},
        "claimRef": {"namespace": namespace or cluster.namespace, "name": claim_name},
    }
    return await cluster.create(manifests.manifest("v1", "PersistentVolume", name, spec=spec))


async def volume_is(cluster, volume, phase, policy, *, marked=False):
    async def check():
        now = await cluster.refresh(volume)
        state = now["status"]["phase"], now["spec"]["persistentVolumeReclaimPolicy"]
        assert (*state, RETAINED in now["metadata"].get("annotations", {})) == (phase, policy, marked)
        return now

    return await eventually(check)


async def bound(cluster, name, namespace=None):
    async def check():
        now = await cluster.get("PersistentVolumeClaim", name, namespace)
        return now["status"]["phase"] == "Bound" and now

    return await eventually(check)


def ttl(namespace, *kinds, **more):
    return {"type": "ttl", "namespaces": [namespace], "kinds": list(kinds), "undoFor": "1d", **more}


async def delete_expired(api, namespace, *kinds):
    cleanup = await clean(api, ttl(namespace, *kinds))
    assert cleanup["state"] == "succeeded", cleanup
    return cleanup


async def restore(api, *, dry_run=False, **request):
    return await ended(api, await submit(api, "/v1/restores", json={**request, "dryRun": dry_run}))


async def items(api, operation, **options):
    """By kind/name."""
    path = f"/v1/restores/{operation['id']}/items"
    answer = await patiently(api.get, path, params={"limit": 10_000}, **options)
    return {f"{item['kind']}/{item['name']}": item for item in answer.json()["items"]}


def outcomes(listed):
    return {name: item["outcome"] for name, item in listed.items()}
