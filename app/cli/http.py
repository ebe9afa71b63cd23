"""Single HTTP requests, and what their failures mean. It is imported late, since httpx is slow to load."""

import json
import re
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from httpx_sse import EventSource

from app import __version__
from app.cli.errors import CommandError, Json, Unavailable, describe_problem

_PASSING_STATUSES = {429, 502, 503, 504}
_LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost"}
# The read timeout also notices an event stream that has gone silent: the service pings more often.
_TIMEOUT = httpx.Timeout(45, connect=5)


class Http:
    def __init__(
        self, url: str, token: str | None, ca_file: Path | None, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._url = _parse_url(url)
        self._source = "" if transport else " (CARETAKER_URL)"
        self._http = httpx.AsyncClient(
            base_url=self._url,
            headers={"User-Agent": f"caretaker/{__version__}", **_authorization(token)},
            # Loading the system's authorities takes time, and plain HTTP has no use for them.
            verify=tls_context(ca_file) if ca_file else self._url.scheme == "https",
            timeout=_TIMEOUT,
            transport=transport,
            # A proxy could not reach our loopback, and should not see the token on the way.
            trust_env=transport is None and self._url.host not in _LOOPBACK_HOSTS,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, method: str, path: str, **options: Any) -> Json:
        with self._transport_errors():
            response = await self._http.request(method, path, **options)
        if not response.is_success:
            raise self._refusal(response)
        return self._decode(response.text)

    async def relay(self, method: str, path: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        with self._transport_errors():
            response = await self._http.request(method, path, headers=headers, content=body)
        return response.status_code, response.content

    async def events(self, path: str) -> AsyncGenerator[Json, None]:
        """The data of each server-sent event, until the stream ends."""
        with self._transport_errors():
            async with self._http.stream("GET", path) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                async for event in EventSource(response).aiter_sse():
                    if event.data:
                        yield self._decode(event.data)

    def _decode(self, text: str) -> Json:
        document = _json_object(text)
        if document is None:
            raise CommandError(f"{self._url} did not answer as Caretaker does. Check CARETAKER_URL.")
        return document

    def _refusal(self, response: httpx.Response) -> CommandError:
        problem = _json_object(response.text)
        if problem is None or "title" not in problem:
            problem = {
                "type": "about:blank",
                "title": response.reason_phrase,
                "status": response.status_code,
                "detail": f"{response.url} answered {response.status_code} {response.reason_phrase}",
            }
        kind = Unavailable if response.status_code in _PASSING_STATUSES else CommandError
        return kind(describe_problem(problem), problem=problem)

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise CommandError(
                    f"The certificate of {self._url} is not trusted: {error}\n"
                    "Name its authority with --ca-file or CARETAKER_CA_FILE."
                ) from error
            cause = str(error) or type(error).__name__
            raise Unavailable(f"Cannot reach Caretaker at {self._url}{self._source}: {cause}") from error


def _json_object(text: str) -> Json | None:
    try:
        document = json.loads(text)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url
    except httpx.InvalidURL:
        pass
    raise CommandError(
        f"{text!r} is not an address such as http://127.0.0.1:8080. Check --url or CARETAKER_URL."
    )


def _authorization(token: str | None) -> dict[str, str]:
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise CommandError("The token holds spaces or other characters that no token has.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def tls_context(ca_file: Path) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise CommandError(f"Cannot read certificates from {ca_file}: {error}") from error
