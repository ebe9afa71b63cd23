"""The records of claims, volumes, their attachments and storage classes."""

from app.cache.records.base import Record, Wire, WireObject, share
from app.cache.records.pods import NodeSelectorTerm, NodeTerms
from app.kube.quantities import units


class Claim(Record, frozen=True):
    access_modes: tuple[str, ...]
    volume: str
    storage_class: str
    phase: str
    requested: int  # bytes
    capacity: int | None


class _Storage(Wire, frozen=True):
    storage: str = ""


class _Resources(Wire, frozen=True):
    requests: _Storage = _Storage()


class _ClaimSpec(Wire, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""
    storage_class_name: str = ""
    resources: _Resources = _Resources()


class _ClaimStatus(Wire, frozen=True):
    phase: str = ""
    capacity: _Storage = _Storage()


class WireClaim(WireObject[Claim], frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()

    def compact(self) -> Claim:
        spec, status = self.spec, self.status
        requested, capacity, fault = 0, None, ""
        try:
            requested = units(spec.resources.requests.storage or "0")
            capacity = units(status.capacity.storage) if status.capacity.storage else None
        except ValueError as error:  # caught here, so that a drain still knows its volume
            fault = str(error)
        return Claim(
            *self.common(),
            access_modes=share(spec.access_modes),
            volume=spec.volume_name,
            storage_class=share(spec.storage_class_name),
            phase=share(status.phase),
            requested=requested,
            capacity=capacity,
            unreadable=fault,
        )


class Volume(Record, frozen=True):
    node_terms: tuple[NodeSelectorTerm, ...]  # a node must match one to mount it; none means any node


class _VolumeAffinity(Wire, frozen=True):
    required: NodeTerms = NodeTerms()


class _VolumeSpec(Wire, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class WireVolume(WireObject[Volume], frozen=True):
    spec: _VolumeSpec = _VolumeSpec()

    def compact(self) -> Volume:
        return Volume(*self.common(), share(self.spec.node_affinity.required.node_selector_terms))


class Attachment(Record, frozen=True):
    node: str
    volume: str


class _Source(Wire, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire, frozen=True):
    node_name: str = ""
    source: _Source = _Source()


class WireAttachment(WireObject[Attachment], frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()

    def compact(self) -> Attachment:
        return Attachment(*self.common(), share(self.spec.node_name), self.spec.source.persistent_volume_name)


class StorageClass(Record, frozen=True):
    provisioner: str
    reclaim_policy: str
    binding_mode: str
    expandable: bool


class WireStorageClass(WireObject[StorageClass], frozen=True):
    provisioner: str = ""
    reclaim_policy: str = "Delete"
    volume_binding_mode: str = "Immediate"
    allow_volume_expansion: bool = False

    def compact(self) -> StorageClass:
        return StorageClass(
            *self.common(),
            self.provisioner,
            self.reclaim_policy,
            self.volume_binding_mode,
            self.allow_volume_expansion,
        )
