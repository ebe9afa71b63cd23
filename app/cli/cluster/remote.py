"""Requests to an installed service: through the tunnel, with a token that names the caller."""

import contextlib
import math
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import Path

import httpx

from app.cli.cluster.finding import Installed, ask
from app.cli.cluster.tunnel import Tunnel
from app.cli.errors import CommandError, Unavailable
from app.cli.http import tls_context
from app.common.clock import Clock
from app.kube.credentials import Credentials
from app.kube.errors import KubeError, Rejected
from app.kube.transport import Transport

_TOKEN_SECONDS = 600  # the least that Kubernetes issues
_WAYS_OUT = (
    "Add --as-service-account NAMESPACE/NAME to call it as that account, or --local to work without it."
)


class OwnToken:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._login = credentials.current()

    async def header(self) -> str:
        self._login = self._credentials.current()
        headers = dict(self._login.headers)
        if user := headers.get("Impersonate-User"):
            raise CommandError(
                f"The service knows a caller only by a token, so it would act as you and not as {user}. {_WAYS_OUT}"
            )
        if not headers.get("Authorization", "").startswith("Bearer "):
            raise CommandError(
                "The service knows a caller only by a token, and your login has none: a client certificate "
                f"ends at the API server. {_WAYS_OUT}"
            )
        return headers["Authorization"]

    async def renew(self) -> bool:
        return await self._credentials.renew(self._login)


class AccountToken:
    """A short-lived token of a ServiceAccount, which the person must be allowed to create."""

    def __init__(self, api: Transport, account: str, clock: Clock) -> None:
        self._api = api
        self._account = account
        self._clock = clock
        self._token = ""
        self._renew_at = -math.inf

    async def header(self) -> str:
        if self._clock.monotonic() >= self._renew_at:
            await self.renew()
        return f"Bearer {self._token}"

    async def renew(self) -> bool:
        namespace, name = self._account.split("/")
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        try:
            issued = (await ask(self._api, path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}}))["status"]
        except Rejected as error:
            if error.passing:
                raise
            raise CommandError(f"Cannot get a token of {self._account}: {error.message}") from error
        left = self._clock.seconds_until(datetime.fromisoformat(issued["expirationTimestamp"]))
        self._token, self._renew_at = issued["token"], self._clock.monotonic() + left / 2
        return True


class ServiceTransport(httpx.AsyncBaseTransport):
    """Raises `CommandError`. It adds the token itself, so a request needs none."""

    def __init__(
        self, tunnel: Tunnel, connections: httpx.AsyncHTTPTransport, token: OwnToken | AccountToken
    ) -> None:
        self._tunnel = tunnel
        self._connections = connections
        self._token = token

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            response = await self._send(request)
            if response.status_code == 401:
                await response.aclose()
                if (
                    not await self._token.renew()
                    or (response := await self._send(request)).status_code == 401
                ):
                    await response.aclose()
                    raise CommandError(
                        "The service cannot verify your token. It may have expired, or be known only to a proxy "
                        f"in front of the cluster. {_WAYS_OUT}"
                    )
        except KubeError as error:
            raise Unavailable(f"Cannot renew the token for the service: {error}") from error
        return response

    async def _send(self, request: httpx.Request) -> httpx.Response:
        request.headers["Authorization"] = await self._token.header()
        try:
            return await self._connections.handle_async_request(request)
        except httpx.TransportError as error:
            if self._tunnel.failure:
                raise self._tunnel.failure from error
            raise


@contextlib.asynccontextmanager
async def reaching(
    api: Transport, service: Installed, token: OwnToken | AccountToken, ca_file: Path | None
) -> AsyncIterator[ServiceTransport]:
    await token.header()
    tunnel = Tunnel(api, service)
    try:
        await tunnel.pods()
    except Unavailable as error:
        raise CommandError(f"{error} Try again, or add --local to work without it.") from error
    # The API server has already vouched for the pod, so its certificate is checked only on request.
    verify = tls_context(ca_file) if ca_file else False
    async with tunnel.listening() as path, httpx.AsyncHTTPTransport(verify=verify, uds=path) as connections:
        yield ServiceTransport(tunnel, connections, token)
