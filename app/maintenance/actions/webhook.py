"""Sends an action's signed webhook. Every delivery for one node has the same id and body."""

import base64
import os
from collections.abc import Mapping

import msgspec

from app.common.problems import StartupError
from app.common.times import format_time, utcnow
from app.events.event import Actor
from app.maintenance.actions.models import ActionFailed, ActionProgress
from app.maintenance.config import ActionConfig, WebhookAction
from app.maintenance.endpoints import NoAnswer, request

_TIMEOUT = 30.0
_SHORTEST_SECRET = 24  # bytes, as Standard Webhooks asks


def read_secret(webhook: WebhookAction) -> bytes:
    source = webhook.secret_file or f"the variable {webhook.secret_env}"
    try:
        text = (
            webhook.secret_file.read_text() if webhook.secret_file else os.environ[webhook.secret_env or ""]
        )
        encoded = "".join(text.split()).removeprefix("whsec_")
        secret = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except KeyError:
        raise ActionFailed(f"The webhook has no secret: {source} is not set.") from None
    except OSError as error:
        raise ActionFailed(f"The webhook has no secret: {source} cannot be read: {error.strerror}.") from None
    except ValueError:
        secret = b""
    if len(secret) < _SHORTEST_SECRET:
        raise ActionFailed(
            f"The webhook's secret in {source} must be at least {_SHORTEST_SECRET} bytes in base64, "
            "such as `openssl rand -base64 32` prints."
        )
    return secret


def require_secrets(actions: Mapping[str, ActionConfig]) -> None:
    """At start-up, so that a missing secret is not found out only when a node has been drained."""
    for name, action in actions.items():
        try:
            if action.webhook:
                read_secret(action.webhook)
        except ActionFailed as error:
            raise StartupError(f"actions.{name}.webhook: {error}") from None


async def deliver(
    webhook: WebhookAction, progress: ActionProgress, node: str, provider_id: str, actor: Actor
) -> None:
    """Raises `NoAnswer` if another try may work."""
    from standardwebhooks import Webhook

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
    now = utcnow()  # the receiver compares it with its own clock
    headers = {
        "Content-Type": "application/json",
        "webhook-id": progress.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(read_secret(webhook)).sign(progress.id, now, body.decode()),
    }
    status, _ = await request(webhook, webhook.url, headers, body, _TIMEOUT)
    # 409 is how many receivers say that they are still working on this id.
    if status in (408, 409, 425, 429) or status >= 500:
        raise NoAnswer(f"it answered {status}")
    if not 200 <= status < 300:
        raise ActionFailed(f"The webhook was refused with the status {status}.")
