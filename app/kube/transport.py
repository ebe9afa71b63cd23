"""One pool of authenticated connections to the API server, carrying raw bytes."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from app import __version__
from app.kube.credentials import Credentials
from app.kube.errors import Unreachable, WriteRefused, rejection
from app.kube.library import Configuration, RESTClientObject

FIELD_MANAGER = "caretaker"  # the API server takes it from the user agent
_USER_AGENT = f"{FIELD_MANAGER}/{__version__}"
_NO_TIMEOUT = aiohttp.ClientTimeout()  # callers set their own deadlines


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
        self._configuration: Configuration | None = None
        self._headers = {"User-Agent": _USER_AGENT}
        if credentials.is_nearby:  # within a cluster, compressing a list takes longer than sending it
            self._headers["Accept-Encoding"] = "identity"
        self._tls_material: list[bytes] = []
        # A pool that rotated certificates replaced may still carry watches, so all close at the end.
        self._pools: list[RESTClientObject] = []

    async def close(self) -> None:
        for pool in self._pools:
            await pool.close()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None = None,
        fences: Sequence[Callable[[], None]] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Any other raises, so that an error can never pass for data."""
        try:
            configuration = await self._credentials.current()
            response = await self._send(configuration, method, target, headers, body, fences)
            if response.status == 401:
                await response.read()
                if await self._credentials.renew(configuration):
                    configuration = await self._credentials.current()
                    response = await self._send(configuration, method, target, headers, body, fences)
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
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, WriteRefused):  # aiohttp wraps what a body raises
                raise error.__cause__ from None
            raise Unreachable(
                f"the connection to the API server failed: {str(error) or type(error).__name__}"
            ) from error

    async def _send(
        self,
        configuration: Configuration,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | None,
        fences: Sequence[Callable[[], None]],
    ) -> aiohttp.ClientResponse:
        headers = {**self._headers, **headers}
        if token := configuration.api_key.get("BearerToken"):
            headers["Authorization"] = token.strip()
        for fence in fences:
            fence()
        return await self._session(configuration).request(
            method,
            URL(self._credentials.server + target, encoded=True),
            headers=headers,
            data=_FencedBody(body, fences) if body and fences else body,
            timeout=_NO_TIMEOUT,
            allow_redirects=False,
            proxy=configuration.proxy,
            server_hostname=configuration.tls_server_name,
        )

    def _session(self, configuration: Configuration) -> aiohttp.ClientSession:
        if configuration is not self._configuration:
            files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
            material = [Path(file).read_bytes() if file else b"" for file in files]
            if material != self._tls_material:
                # No limit on the pool: watches must not crowd out requests, which have their own limit.
                self._pools.append(RESTClientObject(configuration, maxsize=0))
            self._configuration, self._tls_material = configuration, material
        return self._pools[-1].pool_manager
