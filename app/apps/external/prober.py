"""One probe of one target, which reaches only what the operator has allowed."""

import asyncio
import contextlib
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from app.apps.external.models import Address, Probe, address_of

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_METADATA_OUTSIDE_LINK_LOCAL = {ipaddress.ip_address("fd00:ec2::254")}
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})\b")


class OutOfBounds(Exception):
    """The target was not probed, so nothing is known about it."""


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


@dataclass(frozen=True)
class Connector:
    """The prober's only way to the network."""

    resolve: Callable[[str], Awaitable[list[str]]] = _resolve
    connect: Callable[[str, int], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]] = (
        asyncio.open_connection
    )


class Prober:
    def __init__(self, networks: Sequence[Network], connector: Connector) -> None:
        self._networks = networks
        self._connector = connector

    def may_reach(self, address: Address) -> bool:
        forbidden = address.is_link_local or address.is_unspecified or address in _METADATA_OUTSIDE_LINK_LOCAL
        return not forbidden and any(address in network for network in self._networks)

    async def passes(self, host: str, port: int, probe: Probe) -> bool:
        try:
            async with asyncio.timeout(probe.timeout):
                reader, writer = await self._connect(host, port)
                with contextlib.closing(writer):
                    return probe.type == "tcp" or await _answers(reader, writer, host, port, probe.path)
        except (OSError, ValueError):  # a timeout is an OSError, and an endless line a ValueError
            return False

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to the very addresses that were checked, so that a second lookup cannot change them."""
        *earlier, last = await self._allowed_addresses(host)
        for address in earlier:
            with contextlib.suppress(OSError):
                return await self._connector.connect(address, port)
        return await self._connector.connect(last, port)

    async def _allowed_addresses(self, host: str) -> list[str]:
        if self._networks:
            found = [host] if address_of(host) else await self._connector.resolve(host)
            if allowed := [str(each) for each in map(address_of, found) if each and self.may_reach(each)]:
                return allowed
        raise OutOfBounds(
            f"{host} is not probed, because it is link-local or outside apps.probeNetworks. "
            "Its readiness stays as it is."
        )


async def _answers(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int, path: str
) -> bool:
    """As for a kubelet, 200 to 399 is a success. Only the status line is read, so no redirect is followed."""
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    writer.write(
        f"GET {path} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: caretaker-probe\r\nConnection: close\r\n\r\n".encode()
    )
    status = _STATUS_LINE.match(await reader.readline())
    return status is not None and 200 <= int(status[1]) < 400
