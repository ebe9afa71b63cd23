"""The reapers: those of the configuration file, and those of policies."""

from fastapi import Request

from app.api.access import caller, guarded_router, needs, open_to_teams, refuse_if_read_only
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.routes.operations import Team
from app.api.services import services
from app.cleanup.models import ReaperName, ReaperView, namespace_of_reaper

router = guarded_router("Reapers")


async def _team_by_name(request: Request) -> str | None:
    return namespace_of_reaper(request.path_params["name"])


@router.get("/reapers", **needs("list", "reapers"))
@open_to_teams()
async def list_reapers(
    request: Request, namespace: Team = None, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ReaperView]:
    reapers = await services(request).cleanups.reapers(namespace)
    page, after = cut(
        reapers, lambda each: each.config.name, limit, cursor, size=lambda each: each.view_bytes
    )
    return Page(items=[reaper.view() for reaper in page], next=after)


@router.get("/reapers/{name}", **needs("get", "reapers", errors=(404,)))
@open_to_teams(_team_by_name)
async def get_reaper(request: Request, name: ReaperName) -> ReaperView:
    return await services(request).cleanups.reaper(name)


@router.post("/reapers/{name}/pause", **needs("update", "reapers", errors=(404,)))
@open_to_teams(_team_by_name)
async def pause_reaper(request: Request, name: ReaperName) -> ReaperView:
    """It goes on reporting and deletes nothing, through restarts, until it is resumed."""
    return await services(request).cleanups.set_paused(name, caller(request).name)


@router.post("/reapers/{name}/resume", **needs("update", "reapers", errors=(404,)))
@open_to_teams(_team_by_name)
async def resume_reaper(request: Request, name: ReaperName) -> ReaperView:
    refuse_if_read_only(request)
    return await services(request).cleanups.set_paused(name, None)
