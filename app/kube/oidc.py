"""The `oidc` auth-provider: an ID token, renewed with a refresh token when it has expired."""

import base64
import json
import ssl
import time
from collections.abc import Mapping
from urllib.parse import quote_plus

import aiohttp

from app.kube.proxies import proxy_from_environment

_MARGIN = 10  # seconds before its expiry at which a token is no longer sent


class OidcLogin:
    """Renewed tokens stay in memory, because the service never writes to a kubeconfig."""

    def __init__(self, config: Mapping[str, str]) -> None:
        self.config = config
        self._id_token = config.get("id-token", "")
        self._refresh_token = config.get("refresh-token", "")

    async def token(self) -> tuple[str, float]:
        """Return a token, and the seconds for which it is good. Raises `ValueError`."""
        if not self._id_token or _seconds_left(self._id_token) <= 0:
            if not self._refresh_token:
                raise ValueError("its oidc id-token has expired and it has no refresh-token; log in again")
            try:
                await self._refresh()
            except (aiohttp.ClientError, KeyError, TypeError) as error:
                raise ValueError(f"its oidc id-token could not be renewed ({error}); log in again") from None
        return self._id_token, _seconds_left(self._id_token)

    async def _refresh(self) -> None:
        config = self.config
        issuer = config["idp-issuer-url"].rstrip("/")
        trust = ssl.create_default_context(
            cafile=config.get("idp-certificate-authority") or None,
            cadata=base64.b64decode(config.get("idp-certificate-authority-data", "")).decode() or None,
        )
        form = {"grant_type": "refresh_token", "refresh_token": self._refresh_token}
        client = ":".join(map(quote_plus, (config["client-id"], config.get("client-secret", ""))))
        async with aiohttp.ClientSession(proxy=proxy_from_environment(issuer), raise_for_status=True) as http:
            async with http.get(f"{issuer}/.well-known/openid-configuration", ssl=trust) as response:
                endpoint = (await response.json())["token_endpoint"]
            headers = {"Authorization": f"Basic {base64.b64encode(client.encode()).decode()}"}
            async with http.post(endpoint, data=form, headers=headers, ssl=trust) as response:
                renewed = await response.json()
        self._id_token = renewed["id_token"]
        self._refresh_token = renewed.get("refresh_token") or self._refresh_token


def _seconds_left(token: str) -> float:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims.get("exp", "inf")) - _MARGIN - time.time()
    except (IndexError, ValueError, TypeError, AttributeError):
        raise ValueError("its oidc id-token is not a JSON Web Token") from None
