"""The Service and EndpointSlices of an external app: as they are, and as they should be."""

from collections.abc import Container, Iterable
from typing import Any

import msgspec

from app.apps.external.models import External, address_of
from app.cache.kinds import Kind
from app.cache.records.base import Record, Wire, WireObject
from app.kube.resources import ENDPOINT_SLICES, GROUP, SERVICES, manifest

MANAGED_BY = f"{GROUP}/external-app-of"  # its value is the namespace of the Caretaker that made the object
SERVICE_NAME = "kubernetes.io/service-name"
PORT_NAME = "main"

Endpoint = tuple[str, int]


class ExternalService(Record, frozen=True):
    ports: tuple[int, ...]
    external_name: str
    selects_pods: bool

    def serves(self, external: External) -> bool:
        wanted = ((external.port,), external.host_name or "")
        return (self.ports, self.external_name) == wanted and not self.selects_pods


class ExternalSlice(Record, frozen=True):
    readiness: dict[Endpoint, bool]


class _Port(Wire, frozen=True):
    port: int = 0


class _ServiceSpec(Wire, frozen=True):
    ports: tuple[_Port, ...] = ()
    external_name: str = ""
    selector: dict[str, str] | None = None


class _WireService(WireObject[ExternalService], frozen=True):
    spec: _ServiceSpec = _ServiceSpec()

    def compact(self) -> ExternalService:
        ports = tuple(entry.port for entry in self.spec.ports)
        return ExternalService(*self.common(), ports, self.spec.external_name, bool(self.spec.selector))


class _Conditions(Wire, frozen=True):
    ready: bool = True


class _Endpoint(Wire, frozen=True):
    addresses: tuple[str, ...]
    conditions: _Conditions = _Conditions()


class _WireSlice(WireObject[ExternalSlice], frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None
    ports: tuple[_Port, ...] | None = None

    def compact(self) -> ExternalSlice:
        readiness = {
            (address, entry.port): endpoint.conditions.ready
            for endpoint in self.endpoints or ()
            for address in endpoint.addresses
            for entry in self.ports or ()
        }
        return ExternalSlice(*self.common(), readiness)


def _by_service(record: Record) -> Iterable[tuple[str, str]]:
    return [(record.namespace, record.labels.get(SERVICE_NAME, ""))]


def own_services(own_namespace: str) -> Kind[ExternalService]:
    return Kind(SERVICES, _WireService, label_selector=f"{MANAGED_BY}={own_namespace}")


def own_slices(own_namespace: str) -> Kind[ExternalSlice]:
    return Kind(
        ENDPOINT_SLICES, _WireSlice, {"service": _by_service}, label_selector=f"{MANAGED_BY}={own_namespace}"
    )


def service_spec(external: External) -> dict[str, object]:
    """Usable as a merge patch too, where null removes what the other type of Service needed."""
    ports = [{"name": PORT_NAME, "port": external.port}]
    return {
        "type": "ExternalName" if external.host_name else "ClusterIP",
        "externalName": external.host_name,
        "ports": ports,
        # With a selector, Kubernetes would add slices of its own that carry our labels.
        "selector": None,
        # A slice gets traffic only if the Service has an address of its family.
        "ipFamilyPolicy": None if external.host_name else "PreferDualStack",
    }


class WantedSlice(msgspec.Struct):
    address_type: str
    port: int
    readiness: dict[Endpoint, bool]

    def body(self, name: str, service: Record, labels: dict[str, str]) -> dict[str, Any]:
        endpoints = [
            {"addresses": [host], "conditions": {"ready": ready}}
            for (host, _), ready in self.readiness.items()
        ]
        ports = [{"name": PORT_NAME, "port": self.port}]
        body = manifest(
            ENDPOINT_SLICES, name, addressType=self.address_type, endpoints=endpoints, ports=ports
        )
        body["metadata"] |= {
            "labels": {**labels, SERVICE_NAME: service.name, "endpointslice.kubernetes.io/managed-by": GROUP},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid}
            ],
        }
        return body


def wanted_slices(app_id: str, external: External, down: Container[Endpoint]) -> dict[str, WantedSlice]:
    """A slice has one address type and one port. One for a host name routes nothing, and only records its readiness."""
    slices: dict[str, WantedSlice] = {}
    for host, port in external.endpoints:
        address = address_of(host)
        address_type = f"IPv{address.version}" if address else "FQDN"
        wanted = slices.setdefault(
            f"{app_id}-{address_type.lower()}-{port}", WantedSlice(address_type, port, {})
        )
        wanted.readiness[host, port] = (host, port) not in down
    return slices
