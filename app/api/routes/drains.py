"""Drains and their plans."""

from typing import Annotated

from fastapi import Body, Query, Request, Response

from app.api.access import (
    authorizer,
    caller,
    guarded_router,
    needs,
    refuse_if_read_only,
    sets_own_deadlines,
)
from app.api.capacity import read_deadline
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle
from app.api.services import services
from app.common.models import ShortName
from app.drain.blockers.models import UndrainableWorkload
from app.drain.models import Drain, DrainRequest, Plan
from app.kube.reviews import API_GROUP, Right
from app.kube.selectors import LabelKey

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


@router.get("/blockers", **needs("list", "blockers"))
@sets_own_deadlines
async def list_blockers(
    request: Request,
    tenant: Annotated[
        ShortName | None, Query(description="With it, the right is checked in that namespace.")
    ] = None,
    group_by: Annotated[
        LabelKey | None,
        Query(
            alias="groupBy",
            description="A label of the namespaces, whose value becomes `group`.",
            examples=["team"],
        ),
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[UndrainableWorkload]:
    """What would block a drain of any one node, however long it waited. Each node is judged alone."""
    reports = services(request).drains.blockers
    async with read_deadline():
        groups = await reports.groups(group_by, tenant) if group_by else {}
    findings = await reports.find(tenant, later_page=bool(cursor))
    page, after = cut(findings, lambda each: each.key, limit, cursor, size=lambda each: each.size)
    return Page(items=[each.describe(groups.get(each.tenant)) for each in page], next=after)


add_life_cycle(router, "drain", Drain, lambda all_services: all_services.drains.store)
