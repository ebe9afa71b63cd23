"""Webhooks that are signed as Standard Webhooks specifies."""

import base64
import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from app.common.models import matching
from app.common.times import utcnow
from app.outbound.endpoints import Endpoint, request

_TIMEOUT = 30.0
_SHORTEST_SECRET = 24  # bytes, as Standard Webhooks asks

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


def _is_no_value(name: object) -> object:
    """The usual messages would quote it."""
    if isinstance(name, str) and (name.startswith("whsec_") or not re.fullmatch(_NAME, name)):
        raise ValueError(
            "this takes the name of a variable, such as HOOK_1, and not the address or secret itself"
        )
    return name


VariableName = Annotated[str, matching(_NAME, 100, "a variable's name"), BeforeValidator(_is_no_value)]


class NoSecret(Exception):
    pass


class SignedWebhook(Endpoint):
    """A POST that is signed as Standard Webhooks describes."""

    secret_file: Path | None = None
    """Holds the signing secret, in base64 after an optional `whsec_`. It is read for each request."""
    secret_env: VariableName | None = None
    """The environment variable that holds the secret instead."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.secret_file is None) == (self.secret_env is None):
            raise ValueError("give exactly one of secretFile and secretEnv")
        return self


def read_secret(webhook: SignedWebhook) -> bytes:
    source = webhook.secret_file or f"the variable {webhook.secret_env}"
    try:
        text = (
            webhook.secret_file.read_text() if webhook.secret_file else os.environ[webhook.secret_env or ""]
        )
        encoded = "".join(text.split()).removeprefix("whsec_")
        secret = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except KeyError:
        raise NoSecret(f"The webhook has no secret: {source} is not set.") from None
    except OSError as error:
        raise NoSecret(f"The webhook has no secret: {source} cannot be read: {error.strerror}.") from None
    except ValueError:
        secret = b""
    if len(secret) < _SHORTEST_SECRET:
        raise NoSecret(
            f"The webhook's secret in {source} must be at least {_SHORTEST_SECRET} bytes in base64, "
            "such as `openssl rand -base64 32` prints."
        )
    return secret


async def post_signed(webhook: SignedWebhook, message_id: str, body: bytes, content_type: str) -> int:
    """Return the answer's status, or raise `NoAnswer` or `NoSecret`."""
    from standardwebhooks import Webhook

    now = utcnow()  # the receiver compares it with its own clock
    headers = {
        "Content-Type": content_type,
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(read_secret(webhook)).sign(message_id, now, body.decode()),
    }
    return (await request(webhook, webhook.url, headers, body, _TIMEOUT))[0]
