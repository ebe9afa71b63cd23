"""The references of pods, and of whatever holds a template of one."""

from typing import ClassVar

import msgspec

from app.cache.records.base import Wire
from app.cleanup.references.annotated import Annotated, Metadata
from app.cleanup.references.index import BY_KIND, References, Referrer, words_of
from app.cleanup.references.pods import NOTHING, PodSpec


class _Running(Annotated, frozen=True):
    is_workload: ClassVar[bool] = True


class _Pod(_Running, frozen=True):
    spec: PodSpec

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        self.spec.report(by, found, texts)


class _Template(Wire, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        texts += self.metadata.notes()
        self.spec.report(by, found, texts)


class Reference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class ClaimSpec(Wire, frozen=True):
    data_source: Reference | None = None
    data_source_ref: Reference | None = None

    def refer(self, by: Referrer, found: References) -> None:
        for source in (self.data_source, self.data_source_ref):
            if source and source.kind in BY_KIND:
                found.name(by, BY_KIND[source.kind], source.name, source.namespace)


class _ClaimTemplate(Wire, frozen=True):
    metadata: Metadata = Metadata()
    spec: ClaimSpec = ClaimSpec()


class _WorkloadSpec(Wire, frozen=True):
    template: _Template | None = None
    job_template: "_JobTemplate | None" = None
    volume_claim_templates: tuple[_ClaimTemplate, ...] = ()

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        if self.template:
            self.template.refer(by, found, texts)
        if self.job_template:
            texts += self.job_template.metadata.notes()
            self.job_template.spec.refer(by, found, texts)
        for claim in self.volume_claim_templates:  # with any ordinal, since it may be scaled up again
            found.numbered_claims(by, f"{claim.metadata.name}-{by.name}")
            claim.spec.refer(by, found)
            texts += claim.metadata.notes()


class _JobTemplate(Wire, frozen=True):
    spec: _WorkloadSpec
    metadata: Metadata = Metadata()


class _Workload(_Running, frozen=True):
    spec: _WorkloadSpec

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        self.spec.refer(by, found, texts)


class PodTemplate(Annotated, frozen=True):
    template: _Template

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        self.template.refer(by, found, texts)


class _Revision(_Running, frozen=True):
    data: msgspec.Raw = NOTHING

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        """Kubernetes stores a pod's template here. Other controllers store what they like."""
        match msgspec.json.decode(self.data or b"null"):
            case {"spec": {"template": {"spec": {"containers": _}}, **more}} if not more:
                msgspec.json.decode(self.data, type=_JobTemplate).spec.refer(by, found, texts)
            case _:
                found.mention(by, words_of(bytes(self.data)))


WORKLOADS: dict[str, type[Annotated]] = {
    "pods": _Pod,
    "deployments.apps": _Workload,
    "replicasets.apps": _Workload,
    "statefulsets.apps": _Workload,
    "daemonsets.apps": _Workload,
    "controllerrevisions.apps": _Revision,
    "replicationcontrollers": _Workload,
    "jobs.batch": _Workload,
    "cronjobs.batch": _Workload,
}
