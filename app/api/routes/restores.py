"""Restores: bringing back what the history has saved."""

from typing import Annotated

from fastapi import Body, Query, Request, Response

from app.api.access import authorizer, caller, guarded_router, needs, open_to_teams
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.routes.operations import IdempotencyKey, accepted, add_life_cycle, team_of_operation
from app.api.services import Services, services
from app.common.models import Name, ShortName
from app.common.tasks import in_slices
from app.history.restores.models import Outcome, Restore, RestoreItem, RestoreRequest, unpack
from app.history.restores.store import RestoreStore

router = guarded_router("Restores")

Namespace = Annotated[
    ShortName | None, Query(description="Only in this namespace. Then the right is needed only there.")
]
RestoreBody = Annotated[
    RestoreRequest,
    Body(
        openapi_examples={
            "preview": {
                "summary": "Preview undoing a cleanup",
                "value": {"operation": "cleanup-0123456789ab"},
            },
            "reaper": {
                "summary": "Undo what a reaper deleted",
                "value": {"reaper": "previews", "since": "2027-01-31T18:00:00Z", "dryRun": False},
            },
        }
    ),
]


@router.post("/restores", **accepted("restores"))
@open_to_teams()
async def start_restore(
    request: Request,
    response: Response,
    body: RestoreBody,
    namespace: Namespace = None,
    key: IdempotencyKey = None,
) -> Restore:
    """A preview, unless `dryRun` is false. You also need `list` on `history`, and to create each object."""
    user = caller(request).user
    restore = await services(request).restores.start(body, namespace, user, key, authorizer(request))
    response.headers["Location"] = f"/v1/restores/{restore.id}"
    return restore


def _store(all_services: Services) -> RestoreStore:
    return all_services.restores.store.if_on()


add_life_cycle(router, "restore", Restore, _store, for_teams=True)


@router.get(
    "/restores/{id}/items",
    response_model=Page[RestoreItem],
    **needs("get", "restores", errors=(404, 409, 410)),
)
@open_to_teams(team_of_operation(_store))
async def list_restore_items(
    request: Request,
    id: Name,
    outcome: Outcome | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Response:
    """In the order of creation. Only whoever asked for the restore sees the API server's own messages."""
    restores = services(request).restores
    is_own = (await restores.store.if_on().get(id)).requested_by == caller(request).name
    async with restores.long_reads:
        items = enumerate(unpack(await restores.store.attachment(id)))
        wanted = (entry for entry in items if outcome in (None, entry[1].outcome))
        page, after = cut(wanted, lambda entry: f"{entry[0]:06}", limit, cursor)
        shown = [
            RestoreItem.of(item, for_requester=is_own) async for some in in_slices(page) for _, item in some
        ]
        body = Page[RestoreItem](items=shown, next=after).model_dump_json()
    return Response(body, media_type="application/json")
