"""The configured triggers."""

from fastapi import Request

from app.api.access import guarded_router, needs
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.maintenance.triggers.models import TriggerView

router = guarded_router("Maintenances")


@router.get("/triggers", **needs("list", "triggers"))
async def list_triggers(
    request: Request, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Page[TriggerView]:
    """Each trigger's matching nodes, what it has done about them, and whether it is halted."""
    page, after = cut(services(request).triggers, lambda trigger: trigger.config.name, limit, cursor)
    return Page(items=[await trigger.view() for trigger in page], next=after)
