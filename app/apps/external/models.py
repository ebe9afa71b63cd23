"""What an external app is made of."""

import functools
import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from app.common.durations import PositiveDuration
from app.common.models import DNS_LABEL, Input, Output, matching

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Port = Annotated[StrictInt, Field(ge=1, le=65535)]
_PATH = "/[!-~]*"


def address_of(host: str) -> Address | None:
    """An IPv4 address that is dressed as IPv6 comes back plain, so that no check can be dodged."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _check_host(host: str) -> str:
    address = None if "%" in host else address_of(host)
    if address is None:
        name = host.lower().removesuffix(".")
        labels = name.split(".")
        valid = all(re.fullmatch(DNS_LABEL, label) and len(label) < 64 for label in labels)
        if not valid or len(labels) < 2 or not labels[-1][0].isalpha():
            raise ValueError(
                f"{host!a:.80} is neither an IP address nor a full host name such as db.example.com"
            )
        return name
    if address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast:
        raise ValueError(
            f"{address} is a loopback, link-local, multicast or unspecified address, which no Service can reach"
        )
    return str(address)


class Target(Input):
    host: Annotated[str, Field(max_length=253), AfterValidator(_check_host)]
    port: Port | None = None
    """The default is the app's own port."""


class Probe(Input):
    type: Literal["tcp", "http"] = "tcp"
    path: Annotated[str, matching(_PATH, 512, "a path that starts with /")] = "/"
    period: PositiveDuration = 3
    timeout: PositiveDuration = 1
    failure_threshold: Annotated[StrictInt, Field(ge=1, le=100)] = 3

    @model_validator(mode="after")
    def _is_gentle(self) -> Self:
        if self.period < 0.1 or self.timeout > 60:
            raise ValueError("period must be at least 100ms, and timeout at most 1m")
        return self


class External(Input):
    port: Port
    targets: list[Target] = Field([], max_length=100)
    probe: Probe | None = None
    """Without one, every target is taken to be ready."""

    @property
    def endpoints(self) -> list[tuple[str, int]]:
        return list(dict.fromkeys((target.host, target.port or self.port) for target in self.targets))

    @property
    def host_name(self) -> str | None:
        return next((target.host for target in self.targets if address_of(target.host) is None), None)

    @model_validator(mode="after")
    def _fits_a_service(self) -> Self:
        if self.host_name and self.endpoints != [(self.host_name, self.port)]:
            raise ValueError(
                "a host name becomes a DNS alias, so it must be the only target, and keep the app's port"
            )
        return self


class TargetState(Output):
    host: str
    port: int
    ready: bool


@functools.lru_cache(maxsize=1024)
def parse_external(stored: bytes | None) -> External | None:
    """None if nothing is stored, or what is stored is not valid."""
    try:
        return External.model_validate_json(stored) if stored else None
    except ValueError:
        return None
