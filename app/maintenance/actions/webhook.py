"""Sends an action's signed webhook. Every delivery for one node has the same id and body."""

from collections.abc import Mapping

import msgspec

from app.common.problems import StartupError
from app.common.times import format_time
from app.events.event import Actor
from app.maintenance.actions.models import ActionFailed, ActionProgress
from app.maintenance.config import ActionConfig, WebhookAction
from app.outbound.endpoints import NoAnswer
from app.outbound.webhooks import NoSecret, post_signed, read_secret


def require_secrets(actions: Mapping[str, ActionConfig]) -> None:
    """At start-up, so that a missing secret is not found out only when a node has been drained."""
    for name, action in actions.items():
        try:
            if action.webhook:
                read_secret(action.webhook)
        except NoSecret as error:
            raise StartupError(f"actions.{name}.webhook: {error}") from None


async def deliver(
    webhook: WebhookAction, progress: ActionProgress, node: str, provider_id: str, actor: Actor
) -> None:
    """Raises `NoAnswer` if another try may work."""
    data = {
        "action": progress.name,
        "maintenance": actor.operation,
        "requestedBy": actor.requested_by,
        "node": {
            "name": node,
            "uid": progress.node_uid,
            "providerId": provider_id,
            "bootId": progress.boot_id,
        },
    }
    body = msgspec.json.encode(
        {"type": "maintenance.action", "timestamp": format_time(progress.began_at), "data": data}
    )
    try:
        status = await post_signed(webhook, progress.id, body, "application/json")
    except NoSecret as error:
        raise ActionFailed(str(error)) from None
    # 409 is how many receivers say that they are still working on this id.
    if status in (408, 409, 425, 429) or status >= 500:
        raise NoAnswer(f"it answered {status}")
    if not 200 <= status < 300:
        raise ActionFailed(f"The webhook was refused with the status {status}.")
