"""The HTTP API, as the commands need it."""

import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from app.cli.errors import CommandError, Json, Unavailable
from app.common.clock import Clock

DEFAULT_URL = "http://127.0.0.1:8080"

Query = dict[str, str | list[str]]

_RETRY_DELAYS = (0.25, 0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Connection:
    url: str
    token: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    clock: Clock = field(default_factory=Clock)
    transport: Any = None  # an httpx transport, which takes the place of the network
    local: bool = False  # the engine runs in this process, so its work ends with the command
    command: str = "caretaker"  # how a person reaches the same place again


def operation_path(operation_id: str) -> str:
    if match := re.fullmatch(r"(drain|cleanup|maintenance|restore)-[a-z0-9-]+", operation_id):
        return f"/v1/{match[1]}s/{operation_id}"
    if match := re.fullmatch(r"maintenances?/([a-z0-9][a-z0-9.-]*)", operation_id):
        return f"/v1/maintenances/{match[1]}"
    raise CommandError(
        f"{operation_id!r} is not an id such as drain-abc123, cleanup-abc123 or maintenance/NAME"
    )


def reference(operation: Json) -> str:
    """What names it on a command line. An applied maintenance has any name that its author chose."""
    id: str = operation["id"]
    return f"maintenance/{id}" if operation.get("applied") else id


class Client:
    def __init__(self, connection: Connection) -> None:
        from app.cli.http import Http

        self.clock = connection.clock
        self.local = connection.local
        self.command = connection.command
        self._http = Http(connection.url, connection.token, connection.ca_file, connection.transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def get(self, path: str, params: Query | None = None) -> Json:
        return await self._send_patiently("GET", path, params=params)

    async def post(self, path: str, body: Json | None = None, *, key: str | None = None) -> Json:
        """May be sent more than once, so whatever starts an operation needs an idempotency key."""
        headers = {"Idempotency-Key": key} if key else {}
        return await self._send_patiently("POST", path, json=body, headers=headers)

    async def get_all(self, path: str, params: Query | None = None) -> list[Json]:
        page = await self.get(path, params)
        items: list[Json] = page["items"]
        while page["next"]:
            page = await self.get(path, {**(params or {}), "cursor": page["next"]})
            items += page["items"]
        return items

    async def relay(self, method: str, path: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        """Send someone else's request once, and return whatever the service answers."""
        return await self._http.relay(method, path, headers, body)

    def events(self, path: str) -> AsyncGenerator[Json, None]:
        return self._http.events(path)

    async def _send_patiently(self, method: str, path: str, **options: Any) -> Json:
        for delay in _RETRY_DELAYS:
            try:
                return await self._http.send(method, path, **options)
            except Unavailable:
                await self.clock.sleep(delay)
        return await self._http.send(method, path, **options)
