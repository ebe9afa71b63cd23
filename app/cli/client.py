"""The HTTP API, as the commands need it."""

import json
import re
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import httpx
from httpx_sse import EventSource

from app import __version__
from app.cli.errors import CommandError, Json, Unavailable, describe_problem
from app.common.clock import Clock

DEFAULT_URL = "http://127.0.0.1:8080"

Query = dict[str, str | list[str]]

_RETRY_DELAYS = (0.25, 0.5, 1.0, 2.0)
_PASSING_STATUSES = {429, 502, 503, 504}
_LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost"}
# The read timeout also notices an event stream that has gone silent: the service pings more often.
_TIMEOUT = httpx.Timeout(45, connect=5)


@dataclass(frozen=True)
class Connection:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    clock: Clock = field(default_factory=Clock)


def operation_path(operation_id: str) -> str:
    match = re.fullmatch(r"(drain|cleanup)-[a-z0-9-]+", operation_id)
    if not match:
        raise CommandError(f"{operation_id!r} is not an id such as drain-abc123 or cleanup-abc123")
    return f"/v1/{match[1]}s/{operation_id}"


class Client:
    def __init__(self, connection: Connection) -> None:
        self.clock = connection.clock
        self._url = _parse_url(connection.url)
        self._http = httpx.AsyncClient(
            base_url=self._url,
            headers={"User-Agent": f"caretaker/{__version__}", **_authorization(connection.token)},
            verify=_tls_context(connection.ca_file),
            timeout=_TIMEOUT,
            # A proxy could not reach our loopback, and should not see the token on the way.
            trust_env=self._url.host not in _LOOPBACK_HOSTS,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def get(self, path: str, params: Query | None = None) -> Json:
        return await self._send_patiently(self._http.build_request("GET", path, params=params))

    async def post(self, path: str, body: Json | None = None, *, key: str | None = None) -> Json:
        """May be sent more than once, so whatever starts an operation needs an idempotency key."""
        headers = {"Idempotency-Key": key} if key else {}
        return await self._send_patiently(self._http.build_request("POST", path, json=body, headers=headers))

    async def get_all(self, path: str, params: Query | None = None) -> list[Json]:
        page = await self.get(path, params)
        items: list[Json] = page["items"]
        while page["next"]:
            page = await self.get(path, {**(params or {}), "cursor": page["next"]})
            items += page["items"]
        return items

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

    async def _send_patiently(self, request: httpx.Request) -> Json:
        for delay in _RETRY_DELAYS:
            try:
                return await self._send(request)
            except Unavailable:
                await self.clock.sleep(delay)
        return await self._send(request)

    async def _send(self, request: httpx.Request) -> Json:
        with self._transport_errors():
            response = await self._http.send(request)
        if not response.is_success:
            raise self._refusal(response)
        return self._decode(response.text)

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
            raise Unavailable(f"Cannot reach Caretaker at {self._url} (CARETAKER_URL): {cause}") from error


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
    raise CommandError(f"{text!r} is not an address such as {DEFAULT_URL}. Check --url or CARETAKER_URL.")


def _authorization(token: str | None) -> dict[str, str]:
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise CommandError("The token holds spaces or other characters that no token has.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _tls_context(ca_file: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise CommandError(f"Cannot read certificates from {ca_file}: {error}") from error
