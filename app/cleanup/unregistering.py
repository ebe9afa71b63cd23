"""Unregistering an app hands its objects to the armed `unregisteredApps` reapers that cover them."""

from collections.abc import Callable, Iterable

from app.cache import live
from app.cache.kinds import Kind
from app.cache.records.base import Record
from app.cleanup.models import ReaperConfig
from app.cleanup.namespaces import covers
from app.cleanup.rules.unregistered_apps import UnregisteredApps
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.reviews import Right


class UnregisterRights:
    def __init__(
        self,
        reapers: Callable[[], Iterable[ReaperConfig]],
        id_label: str,
        client: KubeClient,
        own_namespace: str,
    ) -> None:
        self._reapers = reapers
        self._id_label = id_label
        self._client = client
        self._own_namespace = own_namespace

    async def __call__(self, tenant: str, app_id: str) -> list[Right]:
        """The right to delete each kind of which a reaper would then delete something."""
        # A paused or halted reaper counts too: it deletes the objects once it runs again.
        rules = [r.rule for r in self._reapers() if r.armed and isinstance(r.rule, UnregisteredApps)]
        return [
            Right("delete", kind.resource.group, kind.resource.plural, namespace=tenant)
            for rule in rules
            if covers(rule.namespaces, tenant, self._own_namespace)
            for kind in rule.targets()
            if isinstance(kind, Kind)
            and await self._may_exist(kind, tenant, f"{self._id_label}={app_id},{rule.selector}")
        ]

    async def _may_exist(self, kind: Kind[Record], namespace: str, selector: str) -> bool:
        try:
            return bool((await live.read_all(self._client, kind, namespace, {"labelSelector": selector}))[0])
        except KubeError:
            return True
