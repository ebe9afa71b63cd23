"""Reading whole objects for the archive, and telling which of them a controller would make again."""

import contextlib
import re
from collections.abc import AsyncGenerator, Collection, Iterable
from typing import Any, NamedTuple

import msgspec

from app.cache.graph import Entry
from app.cache.live import PAGE_BYTES
from app.cache.records.base import Record
from app.common.tasks import for_each
from app.history.models import SavedObject
from app.history.restores.manifests import has_finished
from app.kube.client import KubeClient, decode
from app.kube.errors import TooLarge
from app.kube.resources import CLAIMS, CONFIG_MAPS, PODS, SERVICES, Resource

Json = dict[str, Any]

_PAGE = 500
_LISTED_FOR_ONE_READ = 8  # objects that a list delivers for the cost of one request
# By kind, the controllers that make it from their own spec. An operator's objects are saved, since a password
# that it generated would come back as another.
_MADE_BY = {
    "replicasets.apps": ("Deployment",),
    "jobs.batch": ("CronJob",),
    "controllerrevisions.apps": ("StatefulSet", "DaemonSet"),
    "endpointslices.discovery.k8s.io": ("Service", "Endpoints"),
}


class Whole(NamedTuple):
    uid: str
    version: str
    saved: msgspec.Raw  # a `SavedObject`
    claim: Json | None
    finished: bool


class _Continuation(msgspec.Struct):
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Continuation
    items: list[Json] | None


def is_remade(resource: Resource, controller: str | None) -> bool:
    """`controller` is the kind of the object's controller."""
    return controller is not None and (resource == PODS or controller in _MADE_BY.get(resource.name, ()))


def whole(resource: Resource, body: Json) -> Whole:
    metadata = body["metadata"]
    if not any(each.get("operation") == "Apply" for each in metadata.get("managedFields") or ()):
        metadata.pop("managedFields", None)  # they are large, and only a server-side apply would miss them
    body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}  # a list's items have neither
    saved = msgspec.Raw(msgspec.json.encode(SavedObject(resource, body)))
    version, claim = metadata.get("resourceVersion", ""), body if resource == CLAIMS else None
    return Whole(metadata.get("uid", ""), version, saved, claim, has_finished(resource, body))


async def _listed(
    client: KubeClient, resource: Resource, namespace: str | None, limit: int = _PAGE
) -> AsyncGenerator[Json, None]:
    query: dict[str, str] = {}
    while True:
        try:
            most_bytes = 2 * PAGE_BYTES if limit > 1 else None
            path = resource.collection(namespace)
            page = decode(
                await client.get(path, {**query, "limit": str(limit)}, most_bytes=most_bytes), _Page
            )
        except TooLarge:
            limit = max(1, limit // 8)
            continue
        for body in page.items or ():
            yield body
        if not page.metadata.token:
            return
        query = {"continue": page.metadata.token}


async def first_unread(client: KubeClient, resource: Resource, read: Collection[str]) -> str | None:
    """The name of an object of this kind, in any namespace, whose UID is not among `read`."""
    async with contextlib.aclosing(_listed(client, resource, None)) as bodies:
        async for body in bodies:
            if (metadata := body["metadata"])["uid"] not in read:
                return f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
    return None


class Reader:
    """It stops once it holds `most_bytes`."""

    def __init__(self, client: KubeClient, most_bytes: int, at_once: int = 1) -> None:
        self.found: dict[str, Whole] = {}  # by UID
        self.absent: set[str] = set()
        self._client = client
        self._left = most_bytes
        self._at_once = at_once

    @property
    def is_full(self) -> bool:
        return self._left < 0

    async def read(self, wanted: Iterable[Entry]) -> None:
        groups: dict[tuple[Resource, str], dict[str, Entry]] = {}
        for entry in wanted:
            groups.setdefault((entry.resource, entry.record.namespace), {})[entry.record.uid] = entry
        for (resource, namespace), group in groups.items():
            last, store = max(each.record.name for each in group.values()), next(iter(group.values())).store
            before = _count_up_to(last, store.in_namespace(namespace)) if len(group) > 2 else 0
            if 0 < before <= len(group) * _LISTED_FOR_ONE_READ and not self.is_full:
                await self._read_by_list(resource, namespace, group.keys(), last, min(before, _PAGE))
        rest = [entry for group in groups.values() for uid, entry in group.items() if uid not in self.found]
        await for_each(rest, self._read_one, at_once=min(self._at_once, len(rest)))

    async def read_namespace(self, resource: Resource, namespace: str, selecting: set[str]) -> None:
        """`selecting` collects the Services whose Endpoints Kubernetes makes, so read those first."""
        async with contextlib.aclosing(_listed(self._client, resource, namespace)) as bodies:
            async for body in bodies:
                name, owners = body["metadata"]["name"], body["metadata"].get("ownerReferences") or ()
                if resource == SERVICES and body["spec"].get("selector"):
                    selecting.add(name)
                if not (
                    is_remade(
                        resource, next((each["kind"] for each in owners if each.get("controller")), None)
                    )
                    or (resource == CONFIG_MAPS and name == "kube-root-ca.crt")
                    or (resource.name == "endpoints" and name in selecting)
                ):
                    self._add(resource, body)
                if self.is_full:
                    return

    async def _read_by_list(
        self, resource: Resource, namespace: str, uids: Collection[str], last: str, limit: int
    ) -> None:
        """A list is in the order of names, so it can end early."""
        async with contextlib.aclosing(_listed(self._client, resource, namespace, limit)) as bodies:
            async for body in bodies:
                if body["metadata"].get("uid") in uids:
                    self._add(resource, body)
                if self.is_full or body["metadata"]["name"] >= last:
                    return

    async def _read_one(self, entry: Entry) -> None:
        """By a list too, since the service may have only that right to what an object owns."""
        resource, record = entry.resource, entry.record
        if self.is_full:
            return
        escaped = re.sub(r"[\\,=]", r"\\\g<0>", record.name)
        query = {"fieldSelector": f"metadata.name={escaped}"}
        page = decode(await self._client.get(resource.collection(record.namespace), query), _Page)
        if body := next(
            (each for each in page.items or () if each["metadata"].get("uid") == record.uid), None
        ):
            self._add(resource, body)
        else:
            self.absent.add(record.uid)

    def _add(self, resource: Resource, body: Json) -> None:
        read = whole(resource, body)
        self.found[read.uid or f"{resource.name}/{body['metadata']['name']}"] = read
        self._left -= len(read.saved)


def _count_up_to(name: str, records: Iterable[Record]) -> int:
    return sum(record.name <= name for record in records)
