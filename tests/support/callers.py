"""Callers with few rights."""

from app.sandbox import manifests
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
API = "api.caretaker.internal"


class Caller:
    """A new ServiceAccount each time, so that no grant reaches another test."""

    def __init__(self, cluster, name, token):
        self.headers = {"Authorization": f"Bearer {token}"}
        self._cluster = cluster
        self._user = f"system:serviceaccount:{cluster.namespace}:{name}"

    @classmethod
    async def new(cls, cluster):
        name = cluster.unique("caller")
        await cluster.create(manifests.manifest("v1", "ServiceAccount", name))
        return cls(cluster, name, await cluster.service_account_token(name))

    async def allow(self, verb, resource, *, namespace="", name=""):
        """`resource` is plural.group. Without a namespace, the right is cluster-wide."""
        plural, _, group = resource.partition(".")
        rule = {"apiGroups": [group], "resources": [plural], "verbs": [verb]}
        rule |= {"resourceNames": [name]} if name else {}
        kind, role = "Role" if namespace else "ClusterRole", self._cluster.unique("role")
        place = {"namespace": namespace} if namespace else {}
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": self._user}],
        }
        await self._cluster.create(manifests.manifest(f"{RBAC}/v1", kind, role, rules=[rule], **place))
        await self._cluster.create(
            manifests.manifest(f"{RBAC}/v1", f"{kind}Binding", role, **binding, **place)
        )
        attributes = {"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name}
        review = {"spec": {"user": self._user, "resourceAttributes": attributes}}

        async def allowed():
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            return (await self._cluster.request("POST", path, review))["status"]["allowed"]

        await eventually(allowed)
