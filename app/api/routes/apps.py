"""Apps, tenants and volume types."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

import msgspec
from fastapi import Body, Depends, Path, Query, Request, Response
from fastapi.sse import ServerSentEvent

from app.api import streams
from app.api.access import authorizer, caller, guarded_router, needs, refuse_if_read_only, sets_own_deadlines
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.apps import models
from app.apps.index import App
from app.apps.pod_events import FellBehind
from app.apps.service import AppService
from app.apps.status import NOT_BILLABLE
from app.apps.views import claim_view
from app.common.models import ShortName
from app.common.problems import NotFound

router, frequent_router = guarded_router("Apps"), guarded_router("Apps")

Tenant = Annotated[ShortName, Path(openapi_examples={"demo": {"value": "demo"}})]
AppId = Annotated[models.AppId, Path(openapi_examples={"demo": {"value": "web"}})]

_APP = "/tenants/{tenant}/apps/{id}"
_READ = needs("get", "apps", errors=(404,))
_READ_HISTORY = needs("get", "apps", errors=(404, 409))
_Amounts = msgspec.defstruct("_Amounts", list(models.Amounts.model_fields), rename="camel")
_RESYNC = '{"type":"resync","message":"You fell behind and changes were dropped. Open a new stream, then list again."}'


def _apps(request: Request) -> AppService:
    if (apps := services(request).apps) is None:
        raise NotFound("The app view is turned off by apps.enabled in the configuration.")
    return apps


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json")


@router.get("/apps", **needs("list", "apps", errors=(404,)))
async def list_apps(
    request: Request,
    tenant: Annotated[
        ShortName | None, Query(description="With it, the right is checked in that namespace.")
    ] = None,
    id: Annotated[list[models.AppId], Query(max_length=1000)] = [],  # noqa: B006
    status: models.AppStatus | None = None,
    billable: bool | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[models.AppSummary]:
    apps = _apps(request)

    def is_wanted(app: App) -> bool:
        found = apps.assessment(app).status
        return status in (None, found) and billable in (None, found not in NOT_BILLABLE)

    chosen = await apps.apps(tenant, id)
    chosen = chosen if status is None and billable is None else filter(is_wanted, chosen)
    page, after = cut(chosen, lambda app: f"{app.tenant} {app.id}", limit, cursor)
    return Page(items=[apps.summary(app) for app in page], next=after)


@frequent_router.get(_APP, response_model=models.AppDetail, **_READ)
@sets_own_deadlines
async def get_app(request: Request, tenant: Tenant, id: AppId) -> Response:
    apps = _apps(request)
    return _json(apps.detail_json(await apps.find(tenant, id)))


@router.put(_APP, response_model=models.AppDetail, **needs("update", "apps", errors=(404, 409, 429)))
async def register_app(
    request: Request,
    tenant: Tenant,
    id: AppId,
    body: Annotated[models.RegisterRequest, Body(examples=[{"alias": "Web shop"}])],
) -> Response:
    """`{}` is enough. For an external app, you must be allowed to write its Service and EndpointSlices."""
    refuse_if_read_only(request)
    apps = _apps(request)
    stored = await apps.registry.register(tenant, id, body, caller(request).name, authorizer(request))
    app = apps.index.get(tenant, id) or App(tenant, id)
    return _json(apps.detail_json(replace(app, registration=stored, derived=None)))  # the cache may lag


@router.delete(_APP, status_code=204, **needs("delete", "apps", errors=(404,)))
async def unregister_app(request: Request, tenant: Tenant, id: AppId) -> None:
    """Its objects stay, except for the Service and EndpointSlices of an external app."""
    refuse_if_read_only(request)
    await _apps(request).registry.unregister(tenant, id, authorizer(request))


@router.get(f"{_APP}/pods", **_READ)
async def list_app_pods(
    request: Request, tenant: Tenant, id: AppId, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[models.PodView]:
    apps = _apps(request)
    page, after = cut(await apps.pods(tenant, id), lambda pod: pod.name, limit, cursor)
    return Page(items=[apps.describe_pod(pod) for pod in page], next=after)


@router.get(f"{_APP}/claims", **_READ)
async def list_app_claims(
    request: Request, tenant: Tenant, id: AppId, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[models.ClaimView]:
    page, after = cut(await _apps(request).claims(tenant, id), lambda claim: claim.name, limit, cursor)
    return Page(items=[claim_view(claim) for claim in page], next=after)


@router.get(f"{_APP}/incidents", **_READ_HISTORY)
async def list_app_incidents(
    request: Request, tenant: Tenant, id: AppId, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[models.Incident]:
    """The newest 50, newest first."""
    incidents = (await _apps(request).history(tenant, id)).incidents
    page, after = cut(
        incidents,
        lambda each: f"{each.last_at} {each.pod_uid} {each.container} {each.reason}",
        limit,
        cursor,
        descending=True,
    )
    return Page(items=page, next=after)


@router.get(f"{_APP}/scaling-records", **_READ_HISTORY)
async def list_app_scaling_records(
    request: Request, tenant: Tenant, id: AppId, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[models.ScalingRecord]:
    """The newest 50, newest first."""
    records = (await _apps(request).history(tenant, id)).scaling_records
    page, after = cut(records, lambda each: f"{each.last_at} {each.id}", limit, cursor, descending=True)
    return Page(items=page, next=after)


@frequent_router.get("/tenants/{tenant}/resources", response_model=models.TenantResources, **_READ)
@sets_own_deadlines
async def get_tenant_resources(request: Request, tenant: Tenant) -> Response:
    """Exact sums over every unfinished pod's containers that have a status, sidecars included."""
    schedulable, cordoned = await _apps(request).resources(tenant)
    totals = {"tenant": tenant, "schedulable": _Amounts(*schedulable), "cordoned": _Amounts(*cordoned)}
    return _json(msgspec.json.encode(totals))


async def _open_pod_changes(
    request: Request, tenant: Tenant, app: models.AppId | None = None
) -> AsyncIterator[AsyncIterator[models.PodChange]]:
    async with services(request).streams.open(await _apps(request).pod_changes(tenant, app)) as changes:
        yield changes


@router.get(
    "/tenants/{tenant}/pod-events",
    **streams.documented(_READ, models.PodChange, {"properties": {"type": {"const": "resync"}}}),
)
async def follow_pod_events(
    changes: Annotated[AsyncIterator[models.PodChange], Depends(_open_pod_changes)],
) -> AsyncIterator[ServerSentEvent]:
    """Each event has `type` (`added`, `modified` or `deleted`) and `pod`. A slow reader is told to `resync`."""
    try:
        async for change in changes:
            yield ServerSentEvent(data=change)
    except FellBehind:
        yield ServerSentEvent(raw_data=_RESYNC, event="resync")


@router.get("/volume-types", **needs("list", "apps", errors=(404,)))
async def list_volume_types(
    request: Request, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[models.VolumeType]:
    """One for each StorageClass."""
    page, after = cut(await _apps(request).volume_types(), lambda each: each.name, limit, cursor)
    return Page(items=page, next=after)
