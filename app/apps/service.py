"""What callers can ask about apps and tenants. No read here calls the API server."""

import contextlib
import functools
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, TypeVar, cast, get_args

from app.apps import views
from app.apps.external.models import External, TargetState, parse_external
from app.apps.history import History
from app.apps.index import WORKLOAD_KINDS, App, AppIndex, Stores
from app.apps.models import (
    AppDetail,
    AppObject,
    AppStatus,
    AppSummary,
    PodChange,
    PodView,
    Replicas,
    VolumeType,
)
from app.apps.pod_events import PodEvents, Reader
from app.apps.recorder import Recorder
from app.apps.registry import Registry
from app.apps.status import NOT_BILLABLE, Assessment, assess, assess_external
from app.apps.storage import volume_type
from app.apps.totals import ZERO, Sums, Totals, saturated
from app.cache import kinds
from app.cache.cache import Cache, require_fresh, staleness
from app.cache.records.pods import Pod
from app.cache.records.storage import Claim
from app.common.metrics import Metrics, Samples
from app.common.problems import NotFound

T = TypeVar("T")

_TOTAL_METRICS = (
    ("cpu_request_cores", 1000),
    ("cpu_limit_cores", 1000),
    ("memory_request_bytes", 1),
    ("memory_limit_bytes", 1),
)


class AppService:
    def __init__(
        self, index: AppIndex, registry: Registry, recorder: Recorder, cache: Cache, metrics: Metrics
    ) -> None:
        self.index = index
        self.registry = registry
        self.storage_classes = cache.watch(kinds.STORAGE_CLASSES)
        self._recorder = recorder
        self._nodes = cache.watch(kinds.NODES)
        self._totals, self._pod_events = Totals(), PodEvents()
        workloads = (index.members[kind] for kind in WORKLOAD_KINDS)
        self._for_status: Stores = (index.registry, index.pods, *workloads)
        self._for_everything: Stores = (index.registry, index.own_slices, *index.members.values())
        index.pods.follow(self._totals.on_pod_change)
        index.pods.follow(self._pod_events.on_pod_change)
        self._nodes.follow(self._totals.on_node_change)
        metrics.computed("apps", "Apps, by status.", ["status"], self._count_by_status)
        metrics.computed(
            "pod_event_readers", "Open streams of pod changes.", [], lambda: [([], len(self._pod_events))]
        )
        for position, (name, divisor) in enumerate(_TOTAL_METRICS):
            read = functools.partial(self._tenant_samples, position, divisor)
            metrics.computed(f"tenant_{name}", "A tenant's total over its pods.", ["tenant", "nodes"], read)

    async def apps(self, tenant: str | None, ids: list[str]) -> Iterable[App]:
        await require_fresh(*(store for store in self.index.needed(self._for_status) if not store.lists))
        tenants = self.index.tenants.values() if tenant is None else [self.index.tenants.get(tenant, {})]
        if ids:
            return [apps[app_id] for apps in tenants for app_id in set(ids) if app_id in apps]
        return [app for apps in tenants for app in apps.values()]

    async def find(self, tenant: str, app_id: str) -> App:
        if (app := self.index.get(tenant, app_id)) is None:
            # Not knowing must not be answered as "no such app".
            await require_fresh(*self.index.needed(self._for_everything))
            app = self.index.get(tenant, app_id)
        if app is None:
            raise NotFound(f"The tenant {tenant} has no app {app_id}.")
        return app

    def assessment(self, app: App) -> Assessment:
        index = self.index
        external = app.registration and app.registration.external
        stores = (index.registry, index.own_slices) if external else index.needed(self._for_status)
        if why := staleness(*stores) or _why_unreadable(app):
            return Assessment("unknown", f"Its status is unknown, because {why}.")
        if external:
            return assess_external([target.ready for target in self._targets(app)])
        return _derived(app, "status", lambda: assess(app, self.index.config.version_label))

    def summary(self, app: App) -> AppSummary:
        assessment = self.assessment(app)
        return AppSummary(
            tenant=app.tenant,
            id=app.id,
            alias=app.registration and app.registration.alias,
            status=assessment.status,
            billable=assessment.status not in NOT_BILLABLE,
            registered=app.registration is not None,
            replicas=Replicas(desired=assessment.desired, ready=assessment.ready),
        )

    def detail_json(self, app: App) -> bytes:
        if stale := [why for store in self.index.needed(self._for_everything) if (why := store.staleness)]:
            return self._detail(app, stale)
        return _derived(app, "detail", lambda: self._detail(app, []))

    def _detail(self, app: App, stale: list[str]) -> bytes:
        registration = app.registration
        detail = AppDetail(
            **dict(self.summary(app)),
            message=self.assessment(app).message,
            warnings=[
                *(registration.warnings if registration else ()),
                *(
                    self.index.members[kind].why_unreadable(record)
                    for kind in app.objects
                    for record in app.of_kind(kind)
                    if record.unreadable
                ),
                *(f"This may be out of date: {why}." for why in stale),
            ],
            objects=[
                AppObject(kind=kind, name=record.name, uid=record.uid)
                for kind in sorted(app.objects)
                for record in sorted(app.of_kind(kind), key=lambda record: record.name)
            ],
            external=_external(app),
            targets=self._targets(app),
        )
        return detail.model_dump_json().encode()

    def _targets(self, app: App) -> list[TargetState]:
        if (external := _external(app)) is None:
            return []
        readiness = self.index.readiness((app.tenant, app.id))
        return [
            TargetState(host=host, port=port, ready=readiness.get((host, port), False))
            for host, port in external.endpoints
        ]

    async def pods(self, tenant: str, app_id: str) -> Iterable[Pod]:
        await require_fresh(self.index.pods)
        return (await self.find(tenant, app_id)).of_kind("Pod")

    def describe_pod(self, pod: Pod) -> PodView:
        return views.pod_view(pod, self.index.id_of(pod), self.index.config.version_label)

    async def claims(self, tenant: str, app_id: str) -> Iterable[Claim]:
        await require_fresh(self.index.claims)
        return (await self.find(tenant, app_id)).of_kind("PersistentVolumeClaim")

    async def history(self, tenant: str, app_id: str) -> History:
        await require_fresh(self._recorder.store)
        if self._recorder.document((tenant, app_id)) is None:
            await self.find(tenant, app_id)
        return self._recorder.history((tenant, app_id))

    async def resources(self, tenant: str) -> tuple[Sums, Sums]:
        await require_fresh(self.index.pods, self._nodes)
        totals = self._totals
        return saturated(totals.schedulable.get(tenant, ZERO)), saturated(totals.cordoned.get(tenant, ZERO))

    async def volume_types(self) -> list[VolumeType]:
        await require_fresh(self.storage_classes)
        return [volume_type(record) for record in self.storage_classes]

    async def pod_changes(self, tenant: str, app_id: str | None) -> AsyncGenerator[PodChange, None]:
        """Changes from this moment on. The generator raises `FellBehind` at a reader that is too slow."""
        await require_fresh(self.index.pods)

        def wants(pod: Pod) -> bool:
            return app_id is None or self.index.id_of(pod) == app_id

        return self._described(tenant, self._pod_events.open(tenant, wants))

    async def _described(self, tenant: str, reader: Reader) -> AsyncGenerator[PodChange, None]:
        try:
            async with contextlib.aclosing(reader.changes()) as pairs:
                async for pair in pairs:
                    before, now = (pod and self.describe_pod(pod) for pod in pair)
                    if now and now != before:
                        yield PodChange(type="modified" if before else "added", pod=now)
                    elif before and not now:
                        yield PodChange(type="deleted", pod=before)
        finally:
            self._pod_events.close(tenant, reader)

    def _count_by_status(self) -> Samples:
        counts = Counter(self.assessment(app).status for app in self.index)
        return [([status], counts[status]) for status in get_args(AppStatus)]

    def _tenant_samples(self, position: int, divisor: int) -> Samples:
        if staleness(self.index.pods, self._nodes):
            return []
        sides = {"schedulable": self._totals.schedulable, "cordoned": self._totals.cordoned}
        return [
            ([tenant, side], sums.get(tenant, ZERO)[position] / divisor)
            for tenant in {*self._totals.schedulable, *self._totals.cordoned}
            for side, sums in sides.items()
        ]


def _external(app: App) -> External | None:
    return parse_external(app.registration.external) if app.registration else None


def _why_unreadable(app: App) -> str | None:
    if app.registration and app.registration.external and _external(app) is None:
        return "its registration cannot be read: spec.external is not valid"
    fault = app.registration and app.registration.unreadable
    return f"its registration cannot be read: {fault}" if fault else None


def _derived(app: App, name: str, work_out: Callable[[], T]) -> T:
    if app.derived is None or name not in app.derived:
        value: Any = work_out()
        app.derived = {**(app.derived or {}), name: value}
    return cast(T, app.derived[name])
