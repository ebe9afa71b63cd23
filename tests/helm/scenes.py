"""Something for every feature to act on."""

from asyncio import gather

from app.cleanup.rules import eno_synthesis
from app.sandbox import manifests
from tests.support.waiting import eventually

APP = "app.kubernetes.io/instance"
LONG_AGO = "2020-01-01T00:00:00Z"
RULE_FIELDS = {
    "enoSynthesis": {},
    "expression": {
        "kinds": ["podtemplates"],
        "where": "object.template.spec.hostname == 'old'",
        "olderThan": 0,
    },
    "finishedJobs": {"olderThan": 0},
    "finishedPods": {"olderThan": 0, "selector": "reap"},
    "idle": {},
    "missingParent": {"kinds": ["cm"], "parent": {"kind": "sa", "nameLabel": "parent"}, "minAge": 0},
    "oldReplicaSets": {"keepLast": 0},
    "staleInstance": {"instanceIds": ["live"], "podGrace": "200ms"},
    "stuckPods": {},
    "ttl": {"kinds": ["limitranges"]},
    "unregisteredApps": {"selector": "ours", "matchFor": 0},
    "unused": {"kinds": ["secrets"], "selector": "stray", "minAge": 0, "warnBefore": 1},
}


async def garbage(cluster):
    """Objects that the rules of `RULE_FIELDS`, but for idle, must remove."""
    at_once = {"terminationGracePeriodSeconds": 0}
    unstarted = {"node": "elsewhere", "manual": True, "spec": at_once}
    eno = {"app.kubernetes.io/managed-by": "eno", eno_synthesis.NAMESPACE: cluster.namespace}
    eno |= {eno_synthesis.NAME: "gone", eno_synthesis.UUID: "1"}
    expired = {"caretaker.internal/expires": LONG_AGO}
    unregistered = {APP: "gone", "ours": "yes"}
    old_host = {"hostname": "old", "containers": [{"name": "main", "image": "app"}]}
    *plain, stuck, job = await cluster.create_all(
        [
            manifests.pod("synthesis", labels=eno, **unstarted),
            manifests.config_map("orphan", labels={"parent": "gone"}),
            manifests.manifest("v1", "LimitRange", "expired", annotations=expired),
            manifests.manifest("v1", "PodTemplate", "matching", template={"spec": old_host}),
            manifests.manifest("v1", "Secret", "unregistered", labels=unregistered),
            manifests.manifest("v1", "Secret", "forgotten", labels={"stray": "yes"}),
            manifests.statefulset("unregistered", 0, labels=unregistered),
            manifests.pod("stuck", **unstarted),
            manifests.job("overdue", workload_spec={"activeDeadlineSeconds": 1, "parallelism": 0}),
        ]
    )
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": LONG_AGO}
    await cluster.patch_status(stuck, {"conditions": [scheduled]})
    finished = await cluster.finished_pod("finished", labels={"reap": "yes"}, ago=60)

    # Without an object of a live instance, staleInstance doubts its ids and halts.
    await cluster.create(manifests.deployment("current", 0, labels={"executorInstanceId": "live"}))
    old = {"executorInstanceId": "old"}
    stale, rolled = await gather(
        cluster.run(manifests.deployment("stale", labels=old, node=await cluster.add_node())),
        cluster.run(manifests.deployment("rolled", 0)),
    )
    (revision,) = await eventually(lambda: cluster.list("ReplicaSet", labels="app=rolled"))
    await cluster.patch(rolled, {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}})
    return [*plain, stuck, job, finished, stale, *await cluster.list("Pod", labels="app=stale"), revision]


async def attached_volume(cluster):
    """A node, and the attachment of the volume that its one pod uses."""
    node, volume, storage = await cluster.add_node(), cluster.unique("volume"), {"storage": "1Gi"}
    access = {"accessModes": ["ReadWriteOnce"]}
    disk = access | {"capacity": storage, "hostPath": {"path": "/data"}}
    claim = access | {"resources": {"requests": storage}, "volumeName": volume}
    mount = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    await cluster.create(manifests.manifest("v1", "PersistentVolume", volume, spec=disk))
    await cluster.create(manifests.manifest("v1", "PersistentVolumeClaim", "data", spec=claim))
    await cluster.run(manifests.pod("db", node=node, spec=mount))
    spec = {"attacher": "csi.example.com", "nodeName": node, "source": {"persistentVolumeName": volume}}
    attachment = manifests.manifest("storage.k8s.io/v1", "VolumeAttachment", volume, spec=spec)
    return node, await cluster.create(attachment)
