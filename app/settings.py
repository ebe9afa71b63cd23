"""Settings, read from CARETAKER_* environment variables."""

import difflib
import ipaddress
import os
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, FilePath, PositiveFloat, PositiveInt, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.common.durations import PositiveDuration
from app.common.models import ShortName, matching

_PREFIX = "CARETAKER_"
_lower_case = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_PublicUrl = Annotated[
    str, matching(r"https?://[^\s/?#@<>]+[^\s?#<>]*", 300, "an http(s) address without ? or #")
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    listen: str = "127.0.0.1:8080"
    namespace: ShortName = "caretaker-system"
    config: Path | None = None
    cluster_name: Annotated[str, Field(max_length=63)] | None = None
    public_url: _PublicUrl | None = None
    kubeconfig: Path | None = None
    auth: Annotated[Literal["kubernetes", "none"], _lower_case] = "kubernetes"
    metrics_auth: Annotated[Literal["kubernetes", "none"], _lower_case] = "none"
    read_only: bool = False
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    pod_name: str = Field(default_factory=lambda: os.environ.get("HOSTNAME") or socket.gethostname())
    max_connections: Annotated[int, Field(ge=16)] = 1500  # over TLS, each takes about 110 kB
    caller_timeout: PositiveDuration = 20

    max_in_flight: PositiveInt = 32
    rate_limit: PositiveFloat | None = None
    kube_strict_tls: bool = True
    watch_silence: Annotated[PositiveDuration, Field(ge=2)] = 90
    cache_verify_every: Annotated[PositiveDuration, Field(ge=1)] = 1800
    lease_duration: Annotated[PositiveDuration, Field(ge=1)] = 15
    take_lease: bool = False
    auth_cache_ttl: PositiveDuration = 10

    max_unfinished_operations: PositiveInt = 100
    max_cleanup_items: Annotated[int, Field(ge=1, le=10_000)] = 10_000
    retention: PositiveDuration = 7 * 86400
    retention_count: PositiveInt = 1000
    retention_bytes: Annotated[ByteSize, Field(gt=0)] = ByteSize(64 * 2**20)

    policy_kinds: str = "*"  # each as plural.group, with commas between
    check_policy_authors: bool = True
    max_policies: PositiveInt = 2000
    max_policies_per_namespace: PositiveInt = 20

    log_level: Annotated[Literal["debug", "info", "warning", "error"], _lower_case] = "info"
    log_format: Annotated[Literal["json", "text"], _lower_case] = "json"

    @property
    def address(self) -> tuple[str, int]:
        host, colon, port = self.listen.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 65536):
            raise ValueError(f"CARETAKER_LISTEN is {self.listen!r}; write HOST:PORT, such as 127.0.0.1:8080")
        return host.strip("[]") or "0.0.0.0", int(port)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        host, _ = self.address
        if self.auth == "none" and not is_loopback(host):
            raise ValueError(
                f"CARETAKER_AUTH=none is accepted only on a loopback address, and {host} is not one"
            )
        if self.auth == "none" and self.metrics_auth != "none":
            raise ValueError("CARETAKER_METRICS_AUTH needs tokens to be checked, and CARETAKER_AUTH is none")
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise ValueError("set both CARETAKER_TLS_CERT_FILE and CARETAKER_TLS_KEY_FILE, or neither")
        return self


def misspelt(variables: Iterable[str]) -> dict[str, str]:
    """Map each near miss to the setting it resembles: CARETAKER_READONLY must not leave the service armed.

    Other unknown names pass, because Kubernetes injects some for a Service called caretaker.
    """
    known = [name.upper() for name in Settings.model_fields]
    return {
        variable: _PREFIX + nearest
        for variable in variables
        if variable.upper().startswith(_PREFIX)
        and (name := variable.upper().removeprefix(_PREFIX)) not in known
        for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0.82)
    }
