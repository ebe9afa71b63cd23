"""Trying the configured receivers of notifications."""

from fastapi import Request

from app.api.access import guarded_router, needs
from app.api.services import services
from app.events.notify.senders import Trials, send_test

router = guarded_router("Notifications")


@router.post("/notifications/test", **needs("create", "notifications"))
async def test_notifications(request: Request) -> Trials:
    """Sends one message to each receiver, once, and says which did not take it."""
    return await send_test(services(request).senders)
