"""Cleanups: previews, their items, and applying them."""

from typing import Annotated

import msgspec
from fastapi import Body, Request, Response

from app.api.access import authorizer, caller, guarded_router, needs, open_to_teams, team_of
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle, team_of_operation
from app.api.services import services
from app.cleanup.items import Outcome
from app.cleanup.models import Cleanup, CleanupItem, CleanupRequest, namespace_of_reaper
from app.cleanup.namespaces import is_glob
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


class _Places(msgspec.Struct):
    namespaces: list[str] = []


class _Subject(msgspec.Struct):
    rule: _Places | None = None
    reaper: str | None = None


async def _team_in_body(request: Request) -> str | None:
    """A first look at a body that has not been validated. The service then holds the rule to that namespace."""
    try:
        subject = msgspec.json.decode(await request.body(), type=_Subject)
    except (ValueError, RecursionError):
        return None
    if subject.rule and len(places := subject.rule.namespaces) == 1 and not is_glob(places[0]):
        return places[0]
    return namespace_of_reaper(subject.reaper or "")


_team_by_id = team_of_operation(lambda all_services: all_services.cleanups.store)


@router.post("/cleanups", **accepted("cleanups"))
@open_to_teams(_team_in_body)
async def start_cleanup(
    request: Request, response: Response, body: CleanupBody, key: IdempotencyKey = None
) -> Cleanup:
    """A preview, unless `dryRun` is false. To send a rule, you must be allowed to make its writes yourself.

    To delete by a reaper that is unarmed or paused, you need `update` on that reaper.
    For a rule that names one namespace, the route's right is needed only there.
    """
    cleanup = await services(request).cleanups.start(
        body, caller(request).name, key, authorizer(request), team_of(request)
    )
    response.headers["Location"] = f"/v1/cleanups/{cleanup.id}"
    return cleanup


add_life_cycle(router, "cleanup", Cleanup, lambda all_services: all_services.cleanups.store, for_teams=True)


@router.get(
    "/cleanups/{id}/items",
    response_model=Page[CleanupItem],
    **needs("get", "cleanups", errors=(404, 409, 410)),
)
@open_to_teams(_team_by_id)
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
@open_to_teams(_team_by_id)
async def apply_cleanup(
    request: Request, response: Response, id: Name, key: IdempotencyKey = None
) -> Cleanup:
    """Starts a cleanup that deletes the previewed UIDs that still match, and nothing else."""
    cleanup = await services(request).cleanups.apply(id, caller(request).name, key, authorizer(request))
    response.headers["Location"] = f"/v1/cleanups/{cleanup.id}"
    return cleanup
