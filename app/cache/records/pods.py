"""The record of a pod. There may be 150,000, so whatever replicas have in common is held once."""

import functools
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

import msgspec

from app.cache.records.base import (
    ExplainedCondition,
    Metadata,
    Record,
    Time,
    Wire,
    WireObject,
    share,
    shared_strings,
)
from app.common.times import LATEST, is_plausible
from app.kube.quantities import millis
from app.kube.selectors import Requirement

Demand = tuple[tuple[str, int], ...]  # what the scheduler sets aside, in thousandths of each resource

_EMPTY = msgspec.Raw(b"{}")


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeTerms(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Placement(msgspec.Struct, frozen=True, gc=False):
    """Where a pod may be scheduled."""

    node_selector: Mapping[str, str]
    node_terms: tuple[NodeSelectorTerm, ...]
    tolerations: tuple[Toleration, ...]
    other_constraints: tuple[str, ...]


class Container(msgspec.Struct, frozen=True, gc=False):
    name: str
    image: str
    init: bool
    sidecar: bool
    probed: bool  # it becomes Ready some time after it starts
    requests: Mapping[str, str]
    limits: Mapping[str, str]


class Resources(msgspec.Struct, frozen=True, gc=False):
    """What is set for the pod as a whole. For each resource, it replaces the sum over the containers."""

    requests: Mapping[str, str]
    limits: Mapping[str, str]


class Termination(Wire, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: Time | None = None


class _Waiting(Wire, frozen=True):
    reason: str = ""


class ContainerState(Wire, frozen=True):
    waiting: _Waiting | None = None
    terminated: Termination | None = None


class ContainerStatus(Wire, frozen=True):
    name: str
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class Pod(Record, frozen=True):
    node: str
    phase: str
    ready: bool
    priority: int
    has_empty_dir: bool
    has_readiness_gates: bool
    claims: tuple[str, ...]
    containers: tuple[Container, ...]
    resources: Resources
    demand: Demand
    statuses: tuple[ContainerStatus, ...]  # init containers first
    placement: Placement
    ip: str
    scheduled_at: datetime | None
    finished_at: datetime | None
    unschedulable: str = ""  # why the scheduler finds no node for it
    nominated: bool = False  # the scheduler is making room for it, by preempting others
    started_at: datetime | None = None
    grace_seconds: int = 30
    can_finish: bool = False  # its containers are not restarted when they succeed

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class _Resources(Wire, frozen=True):
    requests: msgspec.Raw = _EMPTY
    limits: msgspec.Raw = _EMPTY


class _Container(Wire, frozen=True):
    name: str
    image: str = ""
    restart_policy: str = ""
    readiness_probe: Wire | None = None
    startup_probe: Wire | None = None
    resources: _Resources = _Resources()


class _ClaimSource(Wire, frozen=True):
    claim_name: str


class _Volume(Wire, frozen=True):
    name: str
    empty_dir: Wire | None = None
    ephemeral: Wire | None = None
    persistent_volume_claim: _ClaimSource | None = None


class _Spread(Wire, frozen=True):
    when_unsatisfiable: str = ""


class _Spec(Wire, frozen=True):
    node_name: str = ""
    priority: int = 0
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources = _Resources()
    overhead: msgspec.Raw = _EMPTY
    volumes: tuple[_Volume, ...] = ()
    node_selector: msgspec.Raw = _EMPTY
    affinity: msgspec.Raw = _EMPTY
    tolerations: msgspec.Raw = msgspec.Raw(b"[]")
    topology_spread_constraints: tuple[_Spread, ...] = ()
    readiness_gates: tuple[Wire, ...] = ()


class _Status(Wire, frozen=True):
    phase: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    nominated_node_name: str = ""
    start_time: Time | None = None
    conditions: tuple[ExplainedCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class _Write(Wire, frozen=True):
    time: Time | None = None


class _Metadata(Metadata, frozen=True):
    managed_fields: msgspec.Raw = msgspec.Raw(b"[]")


class WirePod(WireObject[Pod], frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Pod:
        spec, status = self.spec, self.status
        ready, scheduled_at, unschedulable = False, None, ""
        for condition in status.conditions:
            if condition.type == "Ready":
                ready = condition.status == "True"
            elif condition.type == "PodScheduled" and condition.status == "True":
                scheduled_at = condition.last_transition_time
                if scheduled_at and not is_plausible(scheduled_at):
                    scheduled_at = LATEST  # so that it is never taken to have waited for long
            elif condition.type == "PodScheduled" and condition.reason == "Unschedulable":
                unschedulable = condition.explanation
        has_empty_dir, claims = False, []
        for volume in spec.volumes:
            if volume.empty_dir is not None:
                has_empty_dir = True
            elif volume.persistent_volume_claim:
                claims.append(volume.persistent_volume_claim.claim_name)
            elif volume.ephemeral is not None:
                claims.append(f"{self.metadata.name}-{volume.name}")
        statuses = status.init_container_statuses + status.container_statuses
        containers, resources, demand = _sizes(
            _encode((spec.init_containers, spec.containers, spec.resources, spec.overhead))
        )
        return Pod(
            *self.common(),
            node=share(spec.node_name),
            phase=share(status.phase),
            ready=ready,
            priority=spec.priority,
            has_empty_dir=has_empty_dir,
            has_readiness_gates=bool(spec.readiness_gates),
            claims=tuple(claims),
            containers=containers,
            resources=resources,
            demand=demand,
            statuses=share(statuses),
            placement=_placement(
                bytes(spec.node_selector),
                bytes(spec.affinity),
                bytes(spec.tolerations),
                any(each.when_unsatisfiable != "ScheduleAnyway" for each in spec.topology_spread_constraints),
            ),
            ip=status.pod_ip,
            scheduled_at=scheduled_at,
            finished_at=self._finished_at(statuses) if status.phase in ("Succeeded", "Failed") else None,
            unschedulable=unschedulable,
            nominated=bool(status.nominated_node_name),
            started_at=status.start_time,
            grace_seconds=spec.termination_grace_period_seconds,
            can_finish=spec.restart_policy != "Always",
        )

    def _finished_at(self, statuses: tuple[ContainerStatus, ...]) -> datetime | None:
        """When its last container ended. An evicted pod may not say, and then its conditions do."""
        ends = [status.state.terminated and status.state.terminated.finished_at for status in statuses]
        known = [end for end in ends if end and end.year != 1970]  # a runtime's way to say "no time"
        if not known or len(known) < len(ends):
            known += [c.last_transition_time for c in self.status.conditions if c.last_transition_time]
        if not known and not statuses and not self.status.conditions:
            # A kubelet refused it, perhaps after a reboot and long after its creation. That was its last write.
            writes = msgspec.json.decode(self.metadata.managed_fields, type=list[_Write])
            known = [write.time for write in writes if write.time]
        return max(known) if known and all(map(is_plausible, known)) else None


_encode = msgspec.json.Encoder().encode


@functools.lru_cache(maxsize=1 << 12)
def _sizes(encoded: bytes) -> tuple[tuple[Container, ...], Resources, Demand]:
    initial, main, whole, overhead = msgspec.json.decode(
        encoded, type=tuple[list[_Container], list[_Container], _Resources, dict[str, str]]
    )
    containers = tuple(
        Container(
            share(container.name),
            share(container.image),
            init=init,
            sidecar=init and container.restart_policy == "Always",
            probed=container.readiness_probe is not None or container.startup_probe is not None,
            requests=shared_strings(bytes(container.resources.requests)),
            limits=shared_strings(bytes(container.resources.limits)),
        )
        for init, group in ((True, initial), (False, main))
        for container in group
    )
    resources = Resources(shared_strings(bytes(whole.requests)), shared_strings(bytes(whole.limits)))
    for limits in (resources.limits, *(container.limits for container in containers)):
        _in_millis(limits)  # so that one which is no quantity fails here, and not when it is summed
    demand = Counter({**_peak_requests(containers), **_in_millis(resources.requests)}) + _in_millis(overhead)
    return containers, resources, share(tuple(sorted(demand.items())))


def _in_millis(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: millis(quantity) for name, quantity in quantities.items()})


def _peak_requests(containers: tuple[Container, ...]) -> Counter[str]:
    """The most that the pod asks for at any one time: init containers run alone, but for earlier sidecars."""
    running, peak = Counter(pods=1000), Counter[str]()
    for container in containers:
        asked = _in_millis(container.requests)
        if container.init and not container.sidecar:
            peak |= running + asked
        else:
            running += asked
    return peak | running


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _NodeAffinity(Wire, frozen=True):
    required: NodeTerms = msgspec.field(default=NodeTerms(), name=_REQUIRED)


class _PodAffinity(Wire, frozen=True):
    required: tuple[Wire, ...] = msgspec.field(default=(), name=_REQUIRED)


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


@functools.lru_cache(maxsize=1 << 12)
def _placement(node_selector: bytes, raw_affinity: bytes, tolerations: bytes, spread: bool) -> Placement:
    affinity = msgspec.json.decode(raw_affinity, type=_Affinity)
    others = {
        "pod affinity": affinity.pod_affinity.required,
        "pod anti-affinity": affinity.pod_anti_affinity.required,
        "topology spread": spread,
    }
    return Placement(
        shared_strings(node_selector),
        affinity.node_affinity.required.node_selector_terms,
        share(msgspec.json.decode(tolerations, type=tuple[Toleration, ...])),
        tuple(name for name, present in others.items() if present),
    )
