"""Every way in which a pod can name an object, taken from the API server's own schema."""

import re

from app.sandbox import manifests
from tests.support.unused import SIZE, claim, found_by, secret, unused_rule

MAKE = {"configmap": manifests.config_map, "secret": secret, "claim": claim}
SUSPECT = re.compile(r"secret|config ?map|claim|pvc|datasource", re.I)
# The suspects that name no ConfigMap, Secret or claim. A field that Kubernetes adds must be here, or be followed.
NAMES_NOTHING = re.compile(
    r"\.(key|path|kind|apiGroup|namespace|prefix|user|keyring|signerName|userAnnotations)$"
    r"|resourceClaims\.|resources\.claims\.|fileKeyRef\.|volumeClaimTemplate\.(?!spec\.dataSource)"
    r"|\.(keyPath|certificateChainPath|credentialBundlePath|keyType|secretFile)$"  # files
    r"|volumeDevices\.name$|fsGroupChangePolicy$|image\.reference$"
)
# What the API server demands beyond the schema's required fields.
VALID = {
    "iscsi": {"iqn": "iqn.2001-04.com.example:disk", "chapAuthSession": True},
    "scaleIO": {"volumeName": "x"},
    "storageos": {"volumeName": "x"},
    "volumeClaimTemplate": {"spec": SIZE},
    "dataSource": {"kind": "PersistentVolumeClaim"},
    "dataSourceRef": {"kind": "PersistentVolumeClaim"},
}


class Schema:
    def __init__(self, document):
        self._types = document["components"]["schemas"]
        self.pod = self._types["io.k8s.api.core.v1.PodSpec"]

    def resolved(self, shape):
        reference = shape.get("allOf", [shape])[0].get("$ref")
        return self._types[reference.rpartition("/")[2]] if reference else shape

    def strings(self, shape, path=(), description=""):
        """The path and description of every string field."""
        shape = self.resolved(shape)
        if shape.get("type") == "array":
            yield from self.strings(shape["items"], path, description)
        elif shape.get("type") == "string":
            yield path, description
        for name, field in shape.get("properties", {}).items():
            yield from self.strings(field, (*path, name), field.get("description", ""))

    def references(self):
        """Each path with the kind that it names."""
        for path, description in self.strings(self.pod):
            dotted = ".".join(path)
            hint = SUSPECT.search(dotted) or SUSPECT.search(description)
            if hint and not NAMES_NOTHING.search(dotted):
                yield path, next((kind for kind in MAKE if kind in dotted.lower()), "claim")

    def smallest(self, shape, path, value, field=""):
        """A value with the required fields, and with `value` at `path`."""
        shape = self.resolved(shape)
        if shape.get("type") == "array":
            return [self.smallest(shape["items"], path, value, field)]
        if "properties" not in shape:
            return {"string": value, "integer": 0}[shape["type"]]
        fields = shape["properties"]
        built = {name: self.smallest(fields[name], (), "x", name) for name in shape.get("required", [])}
        built |= {path[0]: self.smallest(fields[path[0]], path[1:], value, path[0])} if path else {}
        for name, more in VALID.get(field, {}).items():
            built[name] = more | built.get(name, {}) if isinstance(more, dict) else more
        return built

    def pod_spec(self, prefix, *, ephemeral=False):
        """A spec that uses every path, and the objects that it names."""
        spec, named = {}, []
        for number, (path, kind) in enumerate(self.references()):
            if path[0] == "ephemeralContainers" and not ephemeral:  # a template cannot have them
                continue
            named.append(MAKE[kind](name := f"{prefix}-{number}-{'-'.join(path)}".lower()))
            (entry,) = self.smallest(self.pod, path, name)[path[0]]
            entry |= {} if path[0] == "imagePullSecrets" else {"name": f"n{number}"}
            entry |= {"image": manifests.IMAGE} if path[0].lower().endswith("containers") else {}
            spec.setdefault(path[0], []).append(entry)
        return spec, named


def holders(template):
    """Each kind that holds a pod's template, made so that it starts no pod. `template` takes a name."""

    def pods(name, **more):
        return {"metadata": {"labels": {"app": name}}, "spec": template(name) | more}

    job = {"template": pods("cron", restartPolicy="Never")}
    cron = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job}}
    revision = {"spec": {"template": pods("revision") | {"$patch": "replace"}}}
    return [
        manifests.deployment("deploy", 0, spec=template("deploy"), workload_spec={"paused": True}),
        manifests.replicaset("rs", 0, spec=template("rs")),
        manifests.statefulset("sts", 0, spec=template("sts")),
        manifests.daemonset("ds", spec=template("ds")),
        manifests.job("job", spec=template("job"), workload_spec={"suspend": True}),
        manifests.manifest("batch/v1", "CronJob", "cron", spec=cron),
        manifests.manifest("v1", "ReplicationController", "rc", spec={"replicas": 0, "template": pods("rc")}),
        manifests.manifest("v1", "PodTemplate", "template", template=pods("template")),
        manifests.manifest("apps/v1", "ControllerRevision", "revision", revision=1, data=revision),
    ]


async def test_every_path_in_the_schema_keeps_its_object_in_every_kind_with_no_pod_running(cluster, api):
    schema = Schema(await cluster.request("GET", "/openapi/v3/api/v1"))
    paths = {".".join(path) for path, _ in schema.references()}
    assert paths >= {
        "imagePullSecrets.name",
        "ephemeralContainers.envFrom.secretRef.name",
        "initContainers.env.valueFrom.configMapKeyRef.name",
        "volumes.projected.sources.secret.name",
        "volumes.csi.nodePublishSecretRef.name",
        "volumes.azureFile.secretName",
        "volumes.persistentVolumeClaim.claimName",
    }
    spec, named = schema.pod_spec("pod", ephemeral=True)

    def template(name):
        own_spec, objects = schema.pod_spec(name)
        named.extend(objects)
        return own_spec

    debuggers = {"ephemeralContainers": spec.pop("ephemeralContainers")}
    pod = await cluster.create(manifests.pod("unscheduled", spec=spec))
    path = f"{await cluster.path_of(pod)}/ephemeralcontainers"
    await cluster.request("PATCH", path, {"spec": debuggers}, content_type="application/merge-patch+json")
    await cluster.create_all(holders(template))
    await cluster.create_all([*named, *(make(f"stray-{kind}") for kind, make in MAKE.items())])
    strays = {f"stray-{kind}" for kind in MAKE}

    assert await found_by(api, unused_rule(cluster)) == strays
    # Without their revisions, the StatefulSet and the DaemonSet must keep their objects by themselves.
    revised = {name for each in named if (name := each["metadata"]["name"]).startswith("revision-")}
    assert await found_by(api, unused_rule(cluster, ignoreKinds=["controllerrevisions"])) == strays | revised
    assert [pod["status"]["phase"] for pod in await cluster.list("Pod")] == ["Pending"]
