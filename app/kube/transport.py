"""One pool of authenticated connections to the API server, carrying raw bytes."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Sequence

import aiohttp
import aiohttp_socks
from yarl import URL

from app import __version__
from app.kube.credentials import Credentials, Login
from app.kube.errors import Rejected, Unreachable, rejection
from app.kube.writes import Answer, Writer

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


class Transport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        socks = (credentials.proxy or "").startswith("socks")
        connector = _connector(credentials.proxy if socks else None)
        proxy = None if socks else credentials.proxy
        self._writer = Writer(connector, credentials.server, proxy, _USER_AGENT)
        self._session = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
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
        self, target: str, accept: str, acting_as: Sequence[tuple[str, str]] = ()
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the successful response to a GET. Any other raises, so that an error can never pass for data."""
        try:
            login = self._credentials.current()
            response = await self._get(login.acting_as(acting_as), target, accept)
            if response.status == 401:
                await response.read()
                if await self._credentials.renew(login):
                    response = await self._get(
                        self._credentials.current().acting_as(acting_as), target, accept
                    )
            async with response:
                if not 200 <= response.status < 300:
                    raise rejection(
                        response.status, await response.read(), response.headers.get("Retry-After")
                    )
                _require_json(response.content_type)
                yield response
        except TimeoutError:
            raise
        except _CONNECTION_ERRORS as error:
            raise _unreachable(error) from error

    async def write(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[str, str]],
        body: bytes,
        fences: Sequence[Callable[[], None]] = (),
        acting_as: Sequence[tuple[str, str]] = (),
    ) -> Answer:
        """Return the successful answer to a write. Any other raises."""
        try:
            for may_renew in (True, False):
                login = self._credentials.current()
                signed = (*headers, *login.acting_as(acting_as).headers)
                answer = await self._writer.send(login.tls, method, target, signed, body, fences)
                if not (answer.status == 401 and may_renew and await self._credentials.renew(login)):
                    break
        except TimeoutError:
            raise
        except _CONNECTION_ERRORS as error:
            raise _unreachable(error) from error
        if not 200 <= answer.status < 300:
            raise rejection(answer.status, answer.body, answer.header(b"retry-after"))
        _require_json(answer.content_type)
        return answer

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

    async def _get(self, login: Login, target: str, accept: str) -> aiohttp.ClientResponse:
        url = URL(self._credentials.server + target, encoded=True)
        headers = [("Accept", accept), *login.headers]
        return await self._session.get(url, headers=headers, allow_redirects=False, ssl=login.tls)


def _require_json(content_type: str) -> None:
    if content_type != "application/json":
        raise Unreachable(f"the answer was {content_type}, not JSON; is a proxy in the way?")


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
