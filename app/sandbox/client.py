"""A small client on plain dicts, to set a scene in the sandbox and to look at the result."""

import asyncio
import builtins
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec

Object = dict[str, Any]

ALL_NAMESPACES = "*"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_KINDS_BY_VERSION = {
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    "policy/v1": "PodDisruptionBudget",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "networking.k8s.io/v1": "Ingress NetworkPolicy",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass VolumeAttachment",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
}
_VERSION_OF = {kind: version for version, kinds in _KINDS_BY_VERSION.items() for kind in kinds.split()}


class ApiError(Exception):
    def __init__(self, status: int, body: str, request: str) -> None:
        super().__init__(f"{request}: {status} {body}")
        self.status = status
        self.body = body


class _NotFound(ApiError):
    pass


def kind_of(obj: Object) -> str:
    return f"{obj['apiVersion']}/{obj['kind']}"


def open_session(server: str, ca_file: Path, token: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        server,
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file), limit=0),
        headers={"Authorization": f"Bearer {token}", "User-Agent": "sandbox", "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def read_lines(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
    """Unlike aiohttp's own line reader, this has no limit on a line's length."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


class AdminClient:
    """A kind is "Pod" for the common built-in ones, and "group/version/Kind" for any."""

    def __init__(self, server: str, ca_file: Path, token: str, namespace: str = "default") -> None:
        self.namespace = namespace
        self._connection = (server, ca_file, token)
        self._resources: dict[tuple[str, str], Object] = {}

    async def __aenter__(self) -> Self:
        self._session = open_session(*self._connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type}
        async with self._session.request(method, path, data=data, params=query, headers=headers) as response:
            await _raise_for_status(response)
            answer: Object = msgspec.json.decode(await response.read())
            return answer

    async def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        if name == "":
            raise ValueError("An empty name would address the whole collection.")
        version, _, kind = kind.rpartition("/")
        version = version or _VERSION_OF.get(kind, "v1")
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        resource = await self._discover(root, kind)
        namespace = namespace or self.namespace
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace != ALL_NAMESPACES else ""
        return f"{root}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    async def path_of(self, obj: Object) -> str:
        return await self.path(kind_of(obj), obj["metadata"]["name"], obj["metadata"].get("namespace"))

    async def create(self, obj: Object) -> Object:
        collection = await self.path(kind_of(obj), namespace=obj["metadata"].get("namespace"))
        return await self.request("POST", collection, obj, query={"fieldValidation": "Strict"})

    async def create_all(self, objects: Iterable[Object], concurrency: int = 16) -> builtins.list[Object]:
        pending = enumerate(objects)
        created: dict[int, Object] = {}

        async def work() -> None:
            for index, obj in pending:
                created[index] = await self.create(obj)

        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
        return [created[index] for index in range(len(created))]

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return await self.request("GET", await self.path(kind, name, namespace))

    async def refresh(self, obj: Object) -> Object:
        return await self.request("GET", await self.path_of(obj))

    async def exists(self, obj: Object) -> bool:
        """Whether this very object is there: another one under its name does not count."""
        try:
            uid = (await self.refresh(obj))["metadata"]["uid"]
        except _NotFound:
            return False
        return bool(obj["metadata"].get("uid", uid) == uid)

    async def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        query = {"labelSelector": labels, "fieldSelector": fields}
        return _items(await self.request("GET", await self.path(kind, namespace=namespace), query=query))

    async def patch(self, obj: Object, patch: object, content_type: str = MERGE_PATCH) -> Object:
        return await self.request("PATCH", await self.path_of(obj), patch, content_type=content_type)

    async def patch_status(self, obj: Object, status: Object, content_type: str = MERGE_PATCH) -> Object:
        path = f"{await self.path_of(obj)}/status"
        return await self.request("PATCH", path, {"status": status}, content_type=content_type)

    async def delete(self, obj: Object, *, grace: int | None = None, propagation: str = "Background") -> None:
        """An object that is already gone is not an error."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": propagation}
        with suppress(_NotFound):
            await self.request("DELETE", await self.path_of(obj), options)

    async def delete_all(self, kind: str, namespace: str | None = None, *, labels: str = "") -> None:
        """Deletes a collection with no grace period."""
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        path = await self.path(kind, namespace=namespace)
        await self.request("DELETE", path, options, query={"labelSelector": labels})

    @asynccontextmanager
    async def watch(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[AsyncIterator[tuple[str, Object]]]:
        """Yields (type, object): first ADDED for what exists, then every change since entering."""
        path = await self.path(kind, namespace=namespace)
        query = {"labelSelector": labels, "fieldSelector": fields}
        listed = await self.request("GET", path, query=query)
        query |= {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}

        async def events(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[str, Object]]:
            for obj in _items(listed):
                yield "ADDED", obj
            async for line in read_lines(response):
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], line.decode(), f"watch {path}")
                yield event["type"], event["object"]

        async with self._session.get(path, params=query) as response:
            await _raise_for_status(response)
            yield events(response)

    async def _discover(self, root: str, kind: str) -> Object:
        for _ in range(100):
            if (root, kind) in self._resources:
                return self._resources[root, kind]
            with suppress(_NotFound):
                resources = (await self.request("GET", root))["resources"]
                self._resources |= {
                    (root, each["kind"]): each for each in resources if "/" not in each["name"]
                }
            if (root, kind) not in self._resources:
                await asyncio.sleep(0.05)  # a new CRD takes a moment to be served
        raise LookupError(f"The API server has no kind {kind} under {root}.")


def _items(listed: Object) -> list[Object]:
    # Items of built-in kinds come without these, and patch and delete need them.
    identity = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
    return [identity | item for item in listed["items"]]


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        error = _NotFound if response.status == 404 else ApiError
        raise error(response.status, await response.text(), f"{response.method} {response.url.path}")
