"""Drains and their plans."""

from typing import Annotated

from fastapi import Body, Request, Response

from app.api.access import API_GROUP, authorizer, caller, guarded_router, needs, refuse_if_read_only
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle
from app.api.services import services
from app.drain.models import Drain, DrainRequest, Plan
from app.kube.reviews import Right

router = guarded_router("Drains")

DrainBody = Annotated[
    DrainRequest,
    Body(
        openapi_examples={
            "one": {"summary": "One node", "value": {"nodes": ["worker-2"], "reason": "kernel upgrade"}},
            "pool": {
                "summary": "A pool, two nodes at a time",
                "value": {"nodeSelector": "pool=old", "maxParallelNodes": 2, "timeout": "30m"},
            },
            "patient": {
                "summary": "Let Jobs finish, and wait for marked pods",
                "value": {
                    "nodes": ["worker-2"],
                    "waitForJobs": True,
                    "waitForPods": "role=runner",
                    "honorDoNotDisrupt": True,
                    "timeout": "6h",
                },
            },
            "deadline": {
                "summary": "Empty in ten minutes, whatever budgets say",
                "value": {"nodes": ["worker-2"], "waitForJobs": True, "deadline": "10m"},
            },
        }
    ),
]


@router.post("/drains", **accepted("drains"))
async def start_drain(
    request: Request, response: Response, body: DrainBody, key: IdempotencyKey = None
) -> Drain:
    """When it has `succeeded`, each node is cordoned and every pod that had to leave is gone."""
    refuse_if_read_only(request)
    if body.overrides_budgets:
        await authorizer(request)([Right("create", API_GROUP, "drains", "override")])
    drain = await services(request).drains.start(body, caller(request).name, key)
    response.headers["Location"] = f"/v1/drains/{drain.id}"
    return drain


@router.post("/drains/plan", **needs("get", "drains", errors=(404,)))
async def plan_drain(request: Request, body: DrainBody) -> Plan:
    """What the same request would do. Nothing is changed."""
    # A plan is costly. Without this, many that wait for the cluster would all be computed in one pass.
    async with services(request).capacity.plans:
        return await services(request).drains.plan(body)


add_life_cycle(router, "drain", Drain, lambda all_services: all_services.drains.store)
