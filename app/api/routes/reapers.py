"""The configured reapers."""

from fastapi import Request

from app.api.access import caller, guarded_router, needs, refuse_if_read_only
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.cleanup.models import ReaperView
from app.common.models import ShortName

router = guarded_router("Reapers")


@router.get("/reapers", **needs("list", "reapers"))
async def list_reapers(
    request: Request, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[ReaperView]:
    page, after = cut(await services(request).cleanups.reapers(), lambda reaper: reaper.name, limit, cursor)
    return Page(items=page, next=after)


@router.get("/reapers/{name}", **needs("get", "reapers", errors=(404,)))
async def get_reaper(request: Request, name: ShortName) -> ReaperView:
    return await services(request).cleanups.reaper(name)


@router.post("/reapers/{name}/pause", **needs("update", "reapers", errors=(404,)))
async def pause_reaper(request: Request, name: ShortName) -> ReaperView:
    """It goes on reporting and deletes nothing, through restarts, until it is resumed."""
    return await services(request).cleanups.set_paused(name, caller(request).name)


@router.post("/reapers/{name}/resume", **needs("update", "reapers", errors=(404,)))
async def resume_reaper(request: Request, name: ShortName) -> ReaperView:
    refuse_if_read_only(request)
    return await services(request).cleanups.set_paused(name, None)
