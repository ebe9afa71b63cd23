"""Which objects make up each app, updated from the cache's changes."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from app.apps.config import AppsConfig
from app.apps.external import objects
from app.cache import kinds
from app.cache.cache import Cache
from app.cache.records.base import Record
from app.cache.records.registry import Registration
from app.cache.store import Store
from app.common.tasks import Signal
from app.kube import resources
from app.kube.client import KubeClient
from app.kube.errors import ObjectMissing
from app.records.store import RecordStore

AppKey = tuple[str, str]  # tenant and id
Stores = tuple[Store[Any], ...]
WORKLOAD_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet")


@dataclass(slots=True, eq=False)
class App:
    tenant: str
    id: str
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)  # by kind, then by UID
    registration: Registration | None = None
    seen_deployed: bool = False
    derived: dict[str, Any] | None = None  # what was worked out from the above, until that changes

    def of_kind(self, kind: str) -> Collection[Any]:
        return self.objects.get(kind, {}).values()


class AppIndex:
    def __init__(self, cache: Cache, config: AppsConfig, own_namespace: str) -> None:
        self.config = config
        self.own_namespace = own_namespace
        self.tenants: dict[str, dict[str, App]] = {}
        self.deployed = Signal()  # a registered app is first seen with a pod or workload
        self.pods = cache.watch(kinds.PODS)
        self.claims = cache.watch(kinds.CLAIMS)
        self.registry = cache.watch(kinds.REGISTRY.within(own_namespace))
        self.own_services = cache.watch(objects.own_services(own_namespace))
        self.own_slices = cache.watch(objects.own_slices(own_namespace))
        whole: list[kinds.Kind[Record]] = [
            kinds.DEPLOYMENTS,
            kinds.STATEFUL_SETS,
            kinds.REPLICA_SETS,
            kinds.DAEMON_SETS,
            kinds.AUTOSCALERS,
        ]
        # These are only ever listed by name, so the server may leave out all that belong to no app.
        named = [resources.SERVICES, resources.ENDPOINT_SLICES, resources.INGRESSES, resources.CONFIG_MAPS]
        named += [resources.SECRETS] if config.include_secrets else []
        labelled = [
            replace(kinds.kind_of(resource), indexes={}, label_selector=config.id_label) for resource in named
        ]
        members: list[Store[Any]] = [self.pods, self.claims, *map(cache.watch, whole + labelled)]
        self.members = {store.kind.resource.kind: store for store in members}
        for kind, store in self.members.items():
            store.follow(functools.partial(self._on_change, kind))
        self.registry.follow(self._on_registration)
        self.own_slices.follow(self._on_own_slice)

    def __iter__(self) -> Iterator[App]:
        for apps in self.tenants.values():
            yield from apps.values()

    def get(self, tenant: str, app_id: str) -> App | None:
        apps = self.tenants.get(tenant)
        return apps.get(app_id) if apps else None

    def id_of(self, record: Record) -> str | None:
        # Ours belong to their app whatever the selector says.
        if record.labels.get(objects.MANAGED_BY) == self.own_namespace:
            return record.labels.get(self.config.id_label) or None
        return self.config.app_id(record) or None

    def registration(self, key: AppKey) -> Registration | None:
        app = self.get(*key)
        return app.registration if app else None

    def external_key(self, record: Record) -> AppKey:
        if isinstance(record, Registration):
            return record.tenant, record.id
        is_slice = isinstance(record, objects.ExternalSlice)
        return record.namespace, record.labels.get(objects.SERVICE_NAME, "") if is_slice else record.name

    def needed(self, stores: Stores) -> Stores:
        """Where DaemonSets may not be listed, the view does without them, and counts their pods one by one."""
        optional = self.members["DaemonSet"]
        if optional.failure and not optional.lists:
            return tuple(store for store in stores if store is not optional)
        return stores

    def readiness(self, key: AppKey) -> dict[objects.Endpoint, bool]:
        slices = self.own_slices.indexed("service", key)
        return {endpoint: ready for record in slices for endpoint, ready in record.readiness.items()}

    async def note(self, client: KubeClient, registration: Registration, status: dict[str, object]) -> None:
        patch = {"metadata": {"uid": registration.uid}, "status": status}
        with contextlib.suppress(ObjectMissing):
            await RecordStore(self.registry, client).patch(registration.name, patch)

    def _on_change(self, kind: str, old: Record | None, new: Record | None) -> None:
        old_id = old and self.id_of(old)
        new_id = old_id if old and new and old.labels is new.labels else new and self.id_of(new)
        if old and old_id and old_id != new_id and (app := self.get(old.namespace, old_id)):
            app.objects.get(kind, {}).pop(old.uid, None)
            if not app.objects.get(kind):
                app.objects.pop(kind, None)
            self._changed(app)
        if new and new_id:
            app = self._app(new.namespace, new_id)
            app.objects.setdefault(kind, {})[new.uid] = new
            app.derived = None
            if not app.seen_deployed and kind in ("Pod", *WORKLOAD_KINDS):
                app.seen_deployed = True
                self._changed(app)

    def _on_registration(self, old: Registration | None, new: Registration | None) -> None:
        if old and new and (old.tenant, old.id) != (new.tenant, new.id):
            self._on_registration(old, None)
        if (registration := new or old) and registration.id:
            app = self._app(registration.tenant, registration.id)
            app.registration = new
            self._changed(app)

    def _on_own_slice(self, old: Record | None, new: Record | None) -> None:
        if (record := new or old) and (app := self.get(*self.external_key(record))):
            app.derived = None

    def _app(self, tenant: str, app_id: str) -> App:
        apps = self.tenants.setdefault(tenant, {})
        return apps.get(app_id) or apps.setdefault(app_id, App(tenant, app_id))

    def _changed(self, app: App) -> None:
        app.derived = None
        if app.registration and app.seen_deployed and not app.registration.deployed:
            self.deployed()
        if not app.objects and app.registration is None:
            del self.tenants[app.tenant][app.id]
            if not self.tenants[app.tenant]:
                del self.tenants[app.tenant]
