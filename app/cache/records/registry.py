"""The record of a registered app. Both the app view and the rule `unregisteredApps` read these."""

import hashlib
import re

import msgspec

from app.cache.records.base import Record, Wire, WireObject


class Registration(Record, frozen=True):
    tenant: str
    id: str
    alias: str | None
    external: bytes | None  # JSON, parsed by the app view
    deployed: bool  # it has been seen with a workload
    warnings: tuple[str, ...]

    @property
    def size(self) -> int:
        """About what its spec takes as JSON."""
        alias = (self.alias or "").encode()
        return 200 + len(self.tenant) + len(self.id) + len(alias) + len(self.external or b"")


class _Spec(Wire, frozen=True):
    tenant: str = ""
    id: str = ""
    alias: str | None = None
    external: msgspec.Raw = msgspec.Raw(b"null")


class _Status(Wire, frozen=True):
    deployed: bool = False
    warnings: tuple[str, ...] = ()


class WireRegistration(WireObject[Registration], frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Registration:
        spec, status = self.spec, self.status
        external = None if bytes(spec.external) == b"null" else bytes(spec.external)
        fault = "" if spec.tenant and spec.id else "spec.tenant or spec.id is missing"
        key = _key_in(self.metadata.name) if fault else (spec.tenant, spec.id)
        return Registration(
            *self.common(), *key, spec.alias, external, status.deployed, status.warnings, unreadable=fault
        )


def _key_in(name: str) -> tuple[str, str]:
    """The tenant and id that a record's name was made from, or empty ones if the name does not show them."""
    tenant, _, app_id = name.rpartition("-")[0].partition(".")
    return (tenant, app_id) if record_name(tenant, app_id) == name else ("", "")


def record_name(tenant: str, app_id: str) -> str:
    """An id is a label value, which may contain what a name cannot. The hash tells such ids apart."""
    readable = re.sub("[^a-z0-9]+", "-", app_id.lower()).strip("-")
    return f"{tenant}.{readable}-{hashlib.sha256(app_id.encode()).hexdigest()[:10]}"
