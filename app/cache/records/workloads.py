"""The records of Deployments, StatefulSets, ReplicaSets, DaemonSets and their autoscalers."""

from collections.abc import Mapping

import msgspec

from app.cache.records.base import (
    ExplainedCondition,
    Managed,
    Record,
    Wire,
    WireObject,
    share,
    shared_strings,
)

REVISION = "deployment.kubernetes.io/revision"


class Workload(Record, frozen=True):
    replicas: int
    present: int  # status.replicas
    ready: int
    updated: int
    observed: bool  # the status describes the current spec
    strategy: str
    template_labels: Mapping[str, str]
    # The annotations that a ReplicaSet has from its Deployment, or None if that cannot be told.
    copied: frozenset[str] | None = frozenset()
    creation_failure: str = ""  # why it cannot create a pod, as under a full quota


class _TemplateMetadata(Wire, frozen=True):
    labels: msgspec.Raw = msgspec.Raw(b"{}")


class _Template(Wire, frozen=True):
    metadata: _TemplateMetadata = _TemplateMetadata()


class _Strategy(Wire, frozen=True):
    type: str = ""


class _Spec(Wire, frozen=True):
    replicas: int = 1
    strategy: _Strategy = _Strategy()
    template: _Template = _Template()


class _Status(Wire, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    conditions: tuple[ExplainedCondition, ...] = ()


class WireWorkload(WireObject[Workload], frozen=True):
    metadata: Managed
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Workload:
        spec, status = self.spec, self.status
        failures = (c for c in status.conditions if (c.status, c.reason) == ("True", "FailedCreate"))
        return Workload(
            *self.common(),
            replicas=spec.replicas,
            present=status.replicas,
            ready=status.ready_replicas,
            updated=status.updated_replicas,
            observed=status.observed_generation >= self.metadata.generation,
            strategy=share(spec.strategy.type),
            template_labels=shared_strings(bytes(spec.template.metadata.labels)),
            copied=self._copied(),
            creation_failure=next((each.explanation for each in failures), ""),
        )

    def _copied(self) -> frozenset[str] | None:
        if not any(
            owner.controller and owner.kind == "Deployment" for owner in self.metadata.owner_references
        ):
            return share(frozenset())
        return share(self.metadata.annotations_set_with(REVISION))


class _DaemonSetStatus(Wire, frozen=True):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    number_ready: int = 0
    updated_number_scheduled: int = 0


class WireDaemonSet(WireObject[Workload], frozen=True):
    spec: _Spec = _Spec()
    status: _DaemonSetStatus = _DaemonSetStatus()

    def compact(self) -> Workload:
        status = self.status
        return Workload(
            *self.common(),
            replicas=status.desired_number_scheduled,
            present=status.current_number_scheduled,
            ready=status.number_ready,
            updated=status.updated_number_scheduled,
            observed=status.observed_generation >= self.metadata.generation,
            strategy="",
            template_labels=shared_strings(bytes(self.spec.template.metadata.labels)),
        )


class Autoscaler(Record, frozen=True):
    target: tuple[str, str]  # kind and name
    minimum: int
    maximum: int
    seen_count: int = 0  # the higher of the counts in its status: the one it found, and the one it asked for


class _Target(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class _AutoscalerSpec(Wire, frozen=True):
    scale_target_ref: _Target = _Target()
    min_replicas: int = 1
    max_replicas: int = 1


class _AutoscalerStatus(Wire, frozen=True):
    current_replicas: int = 0
    desired_replicas: int = 0


class WireAutoscaler(WireObject[Autoscaler], frozen=True):
    spec: _AutoscalerSpec = _AutoscalerSpec()
    status: _AutoscalerStatus = _AutoscalerStatus()

    def compact(self) -> Autoscaler:
        spec, target = self.spec, self.spec.scale_target_ref
        return Autoscaler(
            *self.common(),
            (share(target.kind), target.name),
            spec.min_replicas,
            spec.max_replicas,
            max(self.status.current_replicas, self.status.desired_replicas),
        )
