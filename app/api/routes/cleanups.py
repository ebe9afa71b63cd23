"""Cleanups: previews, their items, and applying them."""

from typing import Annotated

from fastapi import Body, Request, Response

from app.api.access import authorizer, caller, guarded_router, needs
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle
from app.api.services import services
from app.cleanup.items import Outcome
from app.cleanup.models import Cleanup, CleanupItem, CleanupRequest
from app.common.models import Name
from app.common.tasks import in_slices

router = guarded_router("Cleanups")

_RULE = {"type": "finishedPods", "namespaces": ["demo"], "olderThan": "1h"}
CleanupBody = Annotated[
    CleanupRequest,
    Body(
        openapi_examples={
            "preview": {"summary": "Preview finished pods", "value": {"rule": _RULE}},
            "delete": {"summary": "Delete finished pods", "value": {"rule": _RULE, "dryRun": False}},
        }
    ),
]


@router.post("/cleanups", **accepted("cleanups"))
async def start_cleanup(
    request: Request, response: Response, body: CleanupBody, key: IdempotencyKey = None
) -> Cleanup:
    """A preview, unless `dryRun` is false. To send a rule, you must be allowed to make its writes yourself.

    To delete by a reaper that is unarmed or paused, you need `update` on that reaper.
    """
    cleanup = await services(request).cleanups.start(body, caller(request).name, key, authorizer(request))
    response.headers["Location"] = f"/v1/cleanups/{cleanup.id}"
    return cleanup


add_life_cycle(router, "cleanup", Cleanup, lambda all_services: all_services.cleanups.store)


@router.get(
    "/cleanups/{id}/items",
    response_model=Page[CleanupItem],
    **needs("get", "cleanups", errors=(404, 409, 410)),
)
async def list_cleanup_items(
    request: Request,
    id: Name,
    outcome: Outcome | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Response:
    async with services(request).cleanups.items(id) as items:
        wanted = (entry for entry in enumerate(items) if outcome in (None, entry[1].outcome))
        page, after = cut(wanted, lambda entry: f"{entry[0]:06}", limit, cursor)
        shown = [CleanupItem.of(item) async for some in in_slices(page) for _, item in some]
        body = Page[CleanupItem](items=shown, next=after).model_dump_json()
    return Response(body, media_type="application/json")


@router.post("/cleanups/{id}/apply", **accepted("cleanups", 410))
async def apply_cleanup(
    request: Request, response: Response, id: Name, key: IdempotencyKey = None
) -> Cleanup:
    """Starts a cleanup that deletes the previewed UIDs that still match, and nothing else."""
    cleanup = await services(request).cleanups.apply(id, caller(request).name, key, authorizer(request))
    response.headers["Location"] = f"/v1/cleanups/{cleanup.id}"
    return cleanup
