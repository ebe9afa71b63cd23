"""Registering and unregistering apps."""

import contextlib
import re
from collections.abc import Awaitable, Callable

from app.apps.external.objects import MANAGED_BY
from app.apps.index import AppIndex
from app.apps.models import NotOurs, RegisterRequest
from app.cache import kinds, live
from app.cache.records.registry import Registration, record_name
from app.common.problems import Invalid, NotFound, Unavailable
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import ENDPOINT_SLICES, SERVICES
from app.kube.reviews import Authorize, Right
from app.records.cap import Cap
from app.records.store import RecordStore

MAX_REGISTERED = 50_000


class Registry:
    def __init__(
        self,
        index: AppIndex,
        client: KubeClient,
        unregister_rights: Callable[[str, str], Awaitable[list[Right]]],
    ) -> None:
        self._unregister_rights = unregister_rights  # over what a reaper would then delete
        self._records = RecordStore(index.registry, client)
        self._cap = Cap(index.registry, "registered apps", MAX_REGISTERED)
        self._client = client
        self._namespace = index.own_namespace

    async def register(
        self, tenant: str, app_id: str, request: RegisterRequest, user: str, authorize: Authorize
    ) -> Registration:
        if request.external:
            await authorize(_rights(tenant, "create", "patch", "delete"))
            await self._check_service_name(tenant, app_id)
        name = record_name(tenant, app_id)
        spec = {
            "tenant": tenant,
            "id": app_id,
            "registeredBy": user,
            **request.model_dump(mode="json", exclude_defaults=True),
        }
        for _ in range(5):
            earlier = await self._records.read(name)
            if earlier and (earlier.external or earlier.unreadable) and not request.external:
                await authorize(_rights(tenant, "delete"))
            self._cap.check(spec, earlier)
            with contextlib.suppress(Conflict, ObjectMissing):
                status = {"deployed": True} if earlier and earlier.deployed else {}
                return await self._records.put(name, earlier, spec=spec, status=status)
        raise Unavailable(f"The registration of {app_id} kept changing. Try again.")

    async def unregister(self, tenant: str, app_id: str, authorize: Authorize) -> None:
        for _ in range(5):
            stored = await self._records.read(record_name(tenant, app_id))
            if stored is None:
                raise NotFound(f"The app {app_id} is not registered in {tenant}.")
            if stored.external or stored.unreadable:
                await authorize(_rights(tenant, "delete"))
            await authorize(await self._unregister_rights(tenant, app_id))
            if await self._records.delete(stored):  # only the version that the rights were checked for
                return
        raise Unavailable(f"The registration of {app_id} kept changing. Try again.")

    async def _check_service_name(self, tenant: str, app_id: str) -> None:
        if not re.fullmatch("[a-z](?:[-a-z0-9]*[a-z0-9])?", app_id):
            raise Invalid(
                f"An external app's id names its Service, so {app_id!r} must start with a letter, "
                "and have only lower-case letters, digits and '-'."
            )
        service = await live.read_one(self._client, kinds.SERVICES, tenant, app_id)
        if service and service.labels.get(MANAGED_BY) != self._namespace:
            raise NotOurs(f"The Service {tenant}/{app_id} exists, and Caretaker never takes one over.")


def _rights(tenant: str, *verbs: str) -> list[Right]:
    resources = (SERVICES, ENDPOINT_SLICES)
    return [Right(verb, each.group, each.plural, namespace=tenant) for each in resources for verb in verbs]
