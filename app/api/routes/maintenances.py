"""Maintenances and their plans."""

from typing import Annotated

from fastapi import Body, Request, Response

from app.api.access import authorizer, caller, guarded_router, needs, refuse_if_read_only
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle
from app.api.services import services
from app.common.models import Name
from app.maintenance.models import Maintenance, MaintenancePlan, MaintenanceRequest, ReleaseRequest
from app.maintenance.service import MaintenanceService

router = guarded_router("Maintenances")

MaintenanceBody = Annotated[
    MaintenanceRequest,
    Body(
        openapi_examples={
            "borrow": {"summary": "Borrow a node until it is released", "value": {"nodes": ["worker-2"]}},
            "pool": {
                "summary": "Reboot a pool on Saturday night, zone by zone",
                "value": {
                    "nodeSelector": "pool=general",
                    "by": "topology.kubernetes.io/zone",
                    "maxUnavailable": 2,
                    "windows": [
                        {"days": ["Sat"], "from": "23:00", "to": "05:00", "timeZone": "Europe/Berlin"}
                    ],
                    "drain": {"surge": True},
                    "action": "reboot",
                },
            },
        }
    ),
]
ReleaseBody = Annotated[
    ReleaseRequest | None,
    Body(
        openapi_examples={
            "done": {"summary": "Put the node back", "value": {}},
            "failed": {"summary": "Leave it cordoned", "value": {"failed": True}},
        }
    ),
]
_CHANGE = needs("update", "maintenances", errors=(404, 409))


def _service(request: Request) -> MaintenanceService:
    """For a request that changes something."""
    refuse_if_read_only(request)
    service = services(request).maintenances
    service.store.if_on()
    return service


@router.post("/maintenances", **accepted("maintenances"))
async def start_maintenance(
    request: Request, response: Response, body: MaintenanceBody, key: IdempotencyKey = None
) -> Maintenance:
    """Also needs `use` on `actions` for a configured action, and `create` on `drains/override` to bypass budgets."""
    service = _service(request)
    await authorizer(request)(body.further_rights())
    maintenance = await service.start(body, caller(request).name, key)
    response.headers["Location"] = f"/v1/maintenances/{maintenance.id}"
    return maintenance


@router.post("/maintenances/plan", **needs("get", "maintenances", errors=(404,)))
async def plan_maintenance(request: Request, body: MaintenanceBody) -> MaintenancePlan:
    """The order of the nodes, the verdict on each, and what would stop the roll. Nothing is changed."""
    async with services(request).capacity.plans:
        return await services(request).maintenances.plan(body)


@router.post("/maintenances/{id}/pause", **_CHANGE)
async def pause_maintenance(request: Request, id: Name) -> Maintenance:
    """No further node starts. Nodes in progress go on."""
    return await _service(request).pause(id, caller(request).name)


@router.post("/maintenances/{id}/resume", **_CHANGE)
async def resume_maintenance(request: Request, id: Name) -> Maintenance:
    """One that was applied with `paused: true` is resumed by applying it again, and gets 409 here."""
    return await _service(request).resume(id, caller(request).name)


@router.post("/maintenances/{id}/nodes/{name}/release", **_CHANGE)
async def release_node(request: Request, id: Name, name: Name, body: ReleaseBody = None) -> Maintenance:
    """Ends the `manual` action of a node that is `acting`. A repeat changes nothing."""
    return await _service(request).release(id, name, caller(request).name, failed=bool(body and body.failed))


add_life_cycle(router, "maintenance", Maintenance, lambda each: each.maintenances.store.if_on())
