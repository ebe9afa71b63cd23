"""Idle leases, which the rule `idle` reaps."""

from typing import Annotated

from fastapi import Body, Request

from app.api.access import authorizer, caller, guarded_router, needs, refuse_if_read_only
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.cleanup.idle.models import IdleLeaseRequest, IdleLeaseView, Touched, TouchRequest
from app.common.models import Name

router = guarded_router("Idle leases")

_LEASE = {"objects": [{"kind": "deploy", "namespace": "demo", "name": "web"}], "idleAfter": "2m"}


@router.post("/idle-leases/touch", **needs("update", "idleleases"))
async def touch_idle_leases(
    request: Request, body: Annotated[TouchRequest, Body(examples=[{"names": ["web"]}])]
) -> Touched:
    """The objects of every lease that is not in `unknown` live for at least `idleAfter` more."""
    # Also in read-only mode: a refused touch would make what is in use look idle afterwards.
    return await services(request).idle_leases.touch(body)


@router.get("/idle-leases", **needs("list", "idleleases"))
async def list_idle_leases(
    request: Request, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[IdleLeaseView]:
    leases = services(request).idle_leases
    page, after = cut(
        await leases.all(), lambda lease: lease.name, limit, cursor, size=lambda lease: lease.size
    )
    return Page(items=[leases.view(lease) for lease in page], next=after)


@router.put("/idle-leases/{name}", **needs("update", "idleleases", errors=(404, 409, 429)))
async def put_idle_lease(
    request: Request, name: Name, body: Annotated[IdleLeaseRequest, Body(examples=[_LEASE])]
) -> IdleLeaseView:
    """Registers or replaces a lease, and touches it. You must be allowed to delete or scale its objects."""
    refuse_if_read_only(request)
    return await services(request).idle_leases.put(name, body, caller(request).name, authorizer(request))


@router.get("/idle-leases/{name}", **needs("get", "idleleases", errors=(404,)))
async def get_idle_lease(request: Request, name: Name) -> IdleLeaseView:
    return await services(request).idle_leases.get(name)


@router.delete("/idle-leases/{name}", status_code=204, **needs("delete", "idleleases", errors=(404,)))
async def delete_idle_lease(request: Request, name: Name) -> None:
    """Its objects stay. For another caller's lease, you must be allowed to delete or scale its objects."""
    refuse_if_read_only(request)
    await services(request).idle_leases.delete(name, caller(request).name, authorizer(request))
