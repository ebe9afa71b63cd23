"""Maintenances as a cluster-scoped resource that people may write too.

The spec is the request and nothing else, so that it can be kept in git. Everything else is in the status, which
an author cannot write: who asked, and who cancelled, paused or released. No label or annotation grants anything.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

import msgspec

from app.cache.cache import Cache
from app.common.clock import Clock
from app.common.problems import Invalid, ReadOnly, Unavailable
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing, Rejected
from app.kube.resources import GROUP, Resource
from app.maintenance import status as statuses
from app.maintenance.models import Maintenance, MaintenanceRequest
from app.operations import stored
from app.operations.finalizer import FINALIZER
from app.operations.models import Operation
from app.operations.store import OperationStore
from app.records.documents import Document, documents, fields_of
from app.records.salvage import Fields
from app.settings import Settings

MAINTENANCES = Resource(GROUP, "v1", "maintenances", "Maintenance", namespaced=False)
INSTALLATION = f"{GROUP}/installation"  # an annotation: the namespace of the service that is to take it
OWN_NAME = "maintenance-[0-9a-f]{12}([0-9a-f]{8})?"  # the ids that the service makes
AUTHOR = "applied manifest"  # Kubernetes keeps no record of who made an object


class MaintenancesOff(Unavailable):
    code, title = "maintenances-off", "Maintenances are off"


class _Owner(msgspec.Struct):
    installation: str = ""


def installation_of(document: Document) -> str:
    """The namespace of the service that has accepted or refused it. Empty until one has."""
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(document.status, type=_Owner).installation
    return ""


def has_own_name(document: Document) -> bool:
    return re.fullmatch(OWN_NAME, document.name) is not None


def spec_of(request: MaintenanceRequest) -> Fields:
    """A duration's field in the CRD takes whole numbers and text, so fractions of seconds become text."""
    spec = request.model_dump(mode="json", exclude_defaults=True)
    for part in (spec, spec.get("drain", {})):
        part |= {key: f"{Decimal(str(value)):f}" for key, value in part.items() if isinstance(value, float)}
    return spec


class MaintenanceStore(OperationStore[Maintenance]):
    """It shows those of this installation, and the applied ones that no installation has taken yet."""

    def __init__(self, client: KubeClient, cache: Cache, settings: Settings, clock: Clock) -> None:
        self.namespace = settings.namespace
        self._read_only = settings.read_only
        self._watch = cache.watch_if_allowed(documents(MAINTENANCES, ""))
        super().__init__(Maintenance, self._watch.eventual, client, settings.max_unfinished_operations, clock)

    @property
    def off(self) -> str | None:
        """Why there can be no maintenances here."""
        if self._watch.refusal is None:
            return None
        return (
            f"Maintenances need their CRD, and the right to list {MAINTENANCES.name}: {self._watch.refusal}"
        )

    def if_on(self) -> "MaintenanceStore":
        if self.off:
            raise MaintenancesOff(self.off)
        return self

    async def accept(
        self,
        user: str,
        key: str | None,
        same: Callable[[Maintenance], bool],
        build: Callable[[str], Awaitable[Maintenance]],
    ) -> Maintenance:
        """Installations share one set of names, so one key must not give two of them the same."""
        return await super().accept(user, key and f"{self.namespace} {key}", same, build)

    def owns(self, document: Document) -> bool:
        if installation := installation_of(document):
            return installation == self.namespace
        meant_for = document.annotations.get(INSTALLATION, self.namespace)
        return meant_for == self.namespace and not has_own_name(document)

    def read(self, document: Document) -> Maintenance | Operation:
        def join(spec: Fields, status: Fields) -> Fields:
            author = {} if status.get("installation") else {"requestedBy": AUTHOR, "applied": True}
            return {**status, **author, "request": spec}

        return stored.parse(Maintenance, document, join)

    async def write(self, client: KubeClient, document: Document, changes: Fields) -> Document:
        """The status and the finalizer take a request each. The runner removes the finalizer after the ending."""
        finalizers = changes.get("/metadata/finalizers", ())
        if FINALIZER in finalizers and FINALIZER not in document.finalizers:
            document = await super().write(client, document, {"/metadata/finalizers": finalizers})
        earlier = fields_of(document.status) or {}
        kept = {key: earlier[key] for key in statuses.NOT_THE_LEADERS if key in earlier}
        return await self._put_status(client, document, changes["/status"] | kept)

    async def amend(
        self, name: str, change: Callable[[Document], Fields | None], client: KubeClient | None = None
    ) -> Document:
        """Set the fields of the status that `change` returns, for the latest record. A value of None removes one."""
        refused: tuple[str, Rejected] | None = None
        while document := await self.records.read(name):
            if refused and refused[0] == document.resource_version:
                raise refused[1]  # so it was not another write that came between
            if (fields := change(document)) is None:
                return document
            status = {k: v for k, v in ((fields_of(document.status) or {}) | fields).items() if v is not None}
            try:
                written = await self._put_status(client or self.records.client, document, status)
            except ObjectMissing:
                break
            except Rejected as error:
                if error.status not in (409, 422):
                    raise
                refused = document.resource_version, error
            else:
                await self.documents.until_seen(written)
                return written
        raise self._missing(name)

    def acceptance(self, maintenance: Maintenance) -> Fields:
        """The first status, which makes the record this installation's."""
        origin = maintenance.model_dump(
            mode="json", include={"requested_by", "created_at", "applied", "trigger"}, exclude_defaults=True
        )
        return {"waitingFor": None, **stored.status_of(maintenance), **origin, "installation": self.namespace}

    async def _put_new(self, operation: Maintenance) -> None:
        """A status cannot be created with its object. If only the object was, a repeat of the request goes on."""
        spec = spec_of(operation.request)

        def accept(document: Document) -> Fields:
            if installation_of(document) or fields_of(document.spec) != spec:
                raise Conflict(409, f"{operation.id} exists already")
            return self.acceptance(operation)

        try:
            await self.records.put(operation.id, None, spec=spec, catch_up=0)
        except Conflict:
            pass
        except Rejected as error:
            if error.status != 422:
                raise
            # The CRD's rules, or an admission policy, can refuse what the models accept. A repeat would not help.
            raise Invalid(f"The cluster refused to store this maintenance: {error.message}") from error
        await self.amend(operation.id, accept)

    async def _put_cancel(self, operation_id: str, user: str) -> None:
        def cancel(document: Document) -> Fields | None:
            maintenance = self.read(document)
            return None if maintenance.finished or maintenance.cancelled_by else {"cancelledBy": user}

        if self._read_only:
            raise ReadOnly
        await self.amend(operation_id, cancel)

    async def _put_status(self, client: KubeClient, document: Document, status: Fields) -> Document:
        patch: list[Any] = [
            {"op": "test", "path": "/metadata/resourceVersion", "value": document.resource_version},
            {"op": "add", "path": "/status", "value": statuses.completed(status, document, self.clock.now())},
        ]
        return await self.records.using(client).patch(document.name, patch, catch_up=0, part="status")
