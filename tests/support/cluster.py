"""One test's share of the sandbox."""

import asyncio
import copy
import itertools
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from app.sandbox import manifests, pod_status
from app.sandbox.client import ALL_NAMESPACES, AdminClient, ApiError, kind_of
from tests.support.waiting import eventually

TEST_LABEL = "sandbox.caretaker.internal/test"
RECORDS = "caretaker.internal/v1"
# What controllers make on behalf of a kind.
OFFSPRING = {
    "apps/v1/Deployment": ["apps/v1/ReplicaSet"],
    "apps/v1/StatefulSet": ["apps/v1/ControllerRevision", "v1/PersistentVolumeClaim"],
    "apps/v1/DaemonSet": ["apps/v1/ControllerRevision"],
}


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class Cluster(AdminClient):
    """The admin client in a fresh namespace. What it creates stays on its own nodes and goes at the end."""

    def __init__(self, sandbox):
        self.id = f"t{secrets.token_hex(4)}"
        super().__init__(sandbox.server, sandbox.ca_file, sandbox.token("admin"), namespace=self.id)
        self.sandbox = sandbox
        self.selector = f"{TEST_LABEL}={self.id}"
        self.service_namespace = f"{self.id}-caretaker"
        self._numbers = itertools.count(1)
        self._namespaces = {}
        self._kinds = {}
        self._cluster_scoped = []

    async def __aenter__(self):
        await super().__aenter__()
        await self.create(manifests.namespace(self.namespace))
        return self

    async def __aexit__(self, *error):
        try:
            await asyncio.to_thread(self.sandbox.start_api_server)  # the test may have left it stopped
            await self._remove_everything()
        finally:
            await super().__aexit__(*error)

    async def minor_version(self):
        return int((await self.request("GET", "/version"))["minor"])

    def unique(self, stem):
        return f"{self.id}-{stem}-{next(self._numbers)}"

    async def create(self, obj):
        created = await super().create(self._confined(obj))
        self.adopt(created)
        return created

    def adopt(self, obj):
        """Has an object that someone else makes removed at the end."""
        kind, metadata = kind_of(obj), obj["metadata"]
        if kind == "v1/Namespace":
            self._namespaces[metadata["name"]] = obj
        elif "namespace" in metadata:
            kinds = self._kinds.setdefault(metadata["namespace"], {})
            kinds |= dict.fromkeys([kind, *OFFSPRING.get(kind, [])])
        else:
            self._cluster_scoped.append(obj)

    async def add_node(self, stem="node", **options):
        """Returns the name. Options are those of `manifests.node`."""
        return (await self.create(manifests.node(self.unique(stem), **options)))["metadata"]["name"]

    async def add_namespace(self, stem="ns", **metadata):
        return (await self.create(manifests.namespace(self.unique(stem), **metadata)))["metadata"]["name"]

    async def set_node_ready(self, name, ready):
        await self.patch_status(manifests.node(name), {"conditions": manifests.node_conditions(ready)})

    async def pods_on(self, node):
        return await self.list("Pod", ALL_NAMESPACES, fields=f"spec.nodeName={node}")

    async def run(self, obj):
        """Creates a pod, workload or budget, and returns it once it is ready."""
        return await self.wait_ready(await self.create(obj))

    async def wait_ready(self, obj):
        async def ready():
            current = await self.refresh(obj)
            assert _settled(current), current.get("status")
            return current

        return await eventually(ready, message=f"{obj['kind']} {obj['metadata']['name']} to be ready")

    async def wait_gone(self, *objects):
        async def gone():
            remaining = [obj["metadata"]["name"] for obj in objects if await self.exists(obj)]
            assert not remaining, remaining
            return True

        await eventually(gone, message="objects to be gone")

    async def finished_pod(self, name, *, phase="Succeeded", ago=0, **options):
        """A pod that ended `ago` seconds back. Options are those of `manifests.pod`."""
        spec = {"restartPolicy": "Never", **options.pop("spec", {})}
        # Bound from the start, so that the scheduler never writes to its status.
        options.setdefault("node", f"{self.id}-departed")
        pod = await self.create(manifests.pod(name, manual=True, spec=spec, **options))
        return await self.finish(pod, phase=phase, ago=ago)

    async def finish(self, pod, *, phase="Succeeded", ago=0):
        at = datetime.now(UTC) - timedelta(seconds=ago)
        return await self.patch_status(pod, pod_status.finished(_images(pod), phase, at))

    async def set_pod_ready(self, pod, ready):
        """Makes it Running, and Ready or not. The kubelets leave a Running pod's status alone."""
        return await self.patch_status(pod, pod_status.running(_images(pod), ready=ready))

    async def grant(self, user, rules):
        """Gives a static user cluster-wide RBAC rules, and returns once the first of them works."""
        group, name = "rbac.authorization.k8s.io", self.unique(user)
        await self.create(manifests.manifest(f"{group}/v1", "ClusterRole", name, rules=rules))
        binding = {
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
        }
        await self.create(manifests.manifest(f"{group}/v1", "ClusterRoleBinding", name, **binding))
        rule = rules[0]
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {
            "group": rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "verb": rule["verbs"][0],
            "name": rule.get("resourceNames", [""])[0],
        }

        async def allowed():
            review = {"spec": {"user": user, "resourceAttributes": attributes}}
            answer = await self.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
            return answer["status"]["allowed"]

        await eventually(allowed)

    async def service_account_token(self, name, namespace=None):
        path = await self.path("ServiceAccount", name, namespace)
        return (await self.request("POST", f"{path}/token", {"spec": {}}))["status"]["token"]

    def _confined(self, obj):
        obj = copy.deepcopy(obj)
        if kind_of(obj) in ("v1/Node", "v1/Namespace"):
            obj["metadata"].setdefault("labels", {})[TEST_LABEL] = self.id
        elif kind_of(obj) == "v1/Pod":
            obj["spec"].setdefault("nodeSelector", {})[TEST_LABEL] = self.id
        elif obj["apiVersion"] in ("v1", "apps/v1", "batch/v1") and "template" in obj.get("spec", {}):
            obj["spec"]["template"]["spec"].setdefault("nodeSelector", {})[TEST_LABEL] = self.id
        return obj

    async def _remove_everything(self):
        # Namespaces first: once they are terminating, controllers can create nothing more in them.
        for namespace in self._namespaces.values():
            with suppress(ApiError):  # 409 if the test has deleted it already
                await self.delete(namespace)
        await self._adopt_service_records()
        await asyncio.gather(*map(self._empty, self._namespaces))
        for obj in reversed(self._cluster_scoped):
            await self._remove(obj)
        # The namespace controller would take five seconds and a request for every kind there is.
        for name in self._namespaces:
            with suppress(ApiError):
                await self.request("PUT", f"/api/v1/namespaces/{name}/finalize", manifests.namespace(name))

    async def _adopt_service_records(self):
        if self.service_namespace not in self._namespaces:
            return
        self._kinds.setdefault(self.service_namespace, {})["v1/Secret"] = None  # the history
        with suppress(ApiError):  # 404 until a service has made its CRDs
            resources = (await self.request("GET", f"/apis/{RECORDS}"))["resources"]
            kinds = self._kinds.setdefault(self.service_namespace, {})
            kinds |= {f"{RECORDS}/{each['kind']}": None for each in resources if "/" not in each["name"]}

    async def _empty(self, namespace):
        undefined = {
            f"{obj['spec']['group']}/{obj['spec']['names']['kind']}"
            for obj in self._cluster_scoped
            if obj["kind"] == "CustomResourceDefinition" and not await self.exists(obj)
        }
        kinds = [kind for kind in self._kinds.get(namespace, ()) if _without_version(kind) not in undefined]

        async def emptied():
            remaining = []
            for kind in dict.fromkeys([*kinds, "v1/Pod"]):
                with suppress(ApiError):  # a pod went meanwhile; what is left is listed next
                    await self.delete_all(kind, namespace)
                remaining += await self.list(kind, namespace)
            for obj in remaining:
                await self._remove(obj)
            return not remaining

        await eventually(emptied, message=f"namespace {namespace} to be empty")

    async def _remove(self, obj):
        await self.delete(obj, grace=0)
        if obj["kind"] == "CustomResourceDefinition":
            await self.wait_gone(obj)  # its finalizer removes the stored objects
            return
        with suppress(ApiError):  # 404 unless a finalizer holds it
            await self.patch(obj, {"metadata": {"finalizers": None}})


def _without_version(kind):
    return f"{kind.partition('/')[0]}/{kind.rpartition('/')[2]}"


def _images(pod):
    return {each["name"]: each["image"] for each in pod["spec"]["containers"]}


def _settled(obj):
    kind, status = obj["kind"], obj.get("status", {})
    if kind == "Pod":
        return is_ready(obj)
    if kind == "Job":
        return status.get("ready", 0) >= obj["spec"]["parallelism"]
    if kind == "CustomResourceDefinition":
        return any(c["type"] == "Established" and c["status"] == "True" for c in status["conditions"] or [])
    if status.get("observedGeneration") != obj["metadata"]["generation"]:
        return False
    if kind == "PodDisruptionBudget":
        return True
    if kind == "DaemonSet":
        return 0 < status["desiredNumberScheduled"] == status["numberReady"]
    wanted = obj["spec"]["replicas"]
    updated = status.get("updatedReplicas", 0) if kind == "Deployment" else wanted
    return status.get("readyReplicas", 0) == status.get("replicas", 0) == updated == wanted
