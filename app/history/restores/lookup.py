"""Live reads of objects that are known only by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.cache import live
from app.cache.kinds import kind_of
from app.cache.records.base import Owner, Record
from app.kube.client import KubeClient
from app.kube.discovery import Discovery, UnknownKind, is_built_in
from app.kube.errors import Rejected
from app.kube.resources import CRDS, Resource


class Unseen(Exception):
    """It may exist or not: nobody here may read it, or its kind is not served."""


@dataclass
class Lookup:
    clients: Sequence[KubeClient]  # tried in turn
    discovery: Discovery

    async def find(self, resource: Resource, namespace: str, name: str) -> Record | None:
        for client in self.clients:
            try:
                return await live.read_one(client, kind_of(resource), namespace, name)
            except Rejected as error:
                if error.passing:
                    raise
        raise Unseen

    async def owner(self, reference: Owner, namespace: str) -> Record | None:
        """Whatever has the owner's kind and name now."""
        resource = await self._resource_of(reference)
        if resource.namespaced and not namespace:  # Kubernetes does not follow such a reference either
            raise Unseen
        return await self.find(resource, namespace if resource.namespaced else "", reference.name)

    async def crd_of(self, reference: Owner) -> Record | None:
        """None for a kind that is built in, or that an aggregated API serves."""
        resource = await self._resource_of(reference)
        return None if is_built_in(resource.group) else await self.find(CRDS, "", resource.name)

    async def _resource_of(self, reference: Owner) -> Resource:
        group = reference.api_version.rpartition("/")[0]
        try:
            return await self.discovery.resolve(f"{reference.kind}.{group or 'v1'}")
        except UnknownKind:
            raise Unseen from None
