"""One pool of authenticated connections to the API server, carrying raw bytes."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Sequence

import aiohttp
import aiohttp_socks
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from app import __version__
from app.kube.credentials import Credentials, Login
from app.kube.errors import Rejected, Unreachable, WriteRefused, rejection

FIELD_MANAGER = "caretaker"  # the API server takes it from the user agent
_USER_AGENT = f"{FIELD_MANAGER}/{__version__}"
_TLS_CONTEXT = re.compile(r" ssl:(<[^>]*>|\w+)")  # aiohttp puts a Python object in its messages
_QUICK_CLOSE = aiohttp.ClientWSTimeout(ws_close=1)
_CONNECTION_ERRORS = (
    aiohttp.ClientError,
    OSError,
    EOFError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)


class _FencedBody(aiohttp.BytesPayload):
    """Checks the fences again as it is written: opening a connection can take longer than a lease has left."""

    def __init__(self, body: bytes, fences: Sequence[Callable[[], None]]) -> None:
        super().__init__(body)
        self._fences = fences

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        for fence in self._fences:
            fence()
        await super().write_with_length(writer, content_length)


class Transport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        socks = (credentials.proxy or "").startswith("socks")
        self._session = aiohttp.ClientSession(
            connector=_connector(credentials.proxy if socks else None),
            proxy=None if socks else credentials.proxy,
            headers={"User-Agent": _USER_AGENT},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # callers set their own deadlines
            read_bufsize=1 << 21,
        )

    async def close(self) -> None:
        await self._session.close()
        await self._credentials.stop_reloading()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None = None,
        fences: Sequence[Callable[[], None]] = (),
        acting_as: Sequence[tuple[str, str]] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Any other raises, so that an error can never pass for data."""
        try:
            login = self._credentials.current()
            response = await self._send(login.acting_as(acting_as), method, target, headers, body, fences)
            if response.status == 401:
                await response.read()
                if await self._credentials.renew(login):
                    login = self._credentials.current()
                    response = await self._send(
                        login.acting_as(acting_as), method, target, headers, body, fences
                    )
            async with response:
                if not 200 <= response.status < 300:
                    raise rejection(
                        response.status, await response.read(), response.headers.get("Retry-After")
                    )
                if response.content_type != "application/json":
                    raise Unreachable(
                        f"the answer was {response.content_type}, not JSON; is a proxy in the way?"
                    )
                yield response
        except TimeoutError:
            raise
        except _CONNECTION_ERRORS as error:
            if isinstance(error.__cause__, WriteRefused):  # aiohttp wraps what a body raises
                raise error.__cause__ from None
            raise _unreachable(error) from error

    async def websocket(self, target: str, protocol: str) -> aiohttp.ClientWebSocketResponse:
        """The caller closes it. A refusal has its status, but aiohttp drops the explanation."""
        url = URL(self._credentials.server + target, encoded=True)
        renewed = False
        while True:
            login = self._credentials.current()
            try:
                return await self._session.ws_connect(
                    url, protocols=[protocol], headers=login.headers, ssl=login.tls, timeout=_QUICK_CLOSE
                )
            except aiohttp.WSServerHandshakeError as error:
                if error.status != 401 or renewed or not await self._credentials.renew(login):
                    raise Rejected(error.status, "the connection was not upgraded") from error
                renewed = True
            except _CONNECTION_ERRORS as error:
                raise _unreachable(error) from error

    async def _send(
        self,
        login: Login,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None,
        fences: Sequence[Callable[[], None]],
    ) -> aiohttp.ClientResponse:
        for fence in fences:
            fence()
        return await self._session.request(
            method,
            URL(self._credentials.server + target, encoded=True),
            headers=[*headers.items(), *login.headers],
            data=_FencedBody(body, fences) if body and fences else body,
            middlewares=None if method == "GET" else (_send_once,),
            allow_redirects=False,
            ssl=login.tls,
        )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a DELETE or PUT after these errors. The 404 or 409 would then hide that the first had worked."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _unreachable(error) from error


def _unreachable(error: Exception) -> Unreachable:
    why = _TLS_CONTEXT.sub("", str(error)) or type(error).__name__
    return Unreachable(f"the connection to the API server failed: {why}")


def _connector(socks_proxy: str | None) -> aiohttp.BaseConnector:
    # No limit on the pool: watches must not crowd out requests, which have their own limit.
    if socks_proxy is None:
        return aiohttp.TCPConnector(limit=0)
    url = URL(socks_proxy)
    return aiohttp_socks.ProxyConnector(
        url.host or "", url.port or 1080, username=url.user, password=url.password, rdns=True, limit=0
    )
