"""The synthesizer pods of Azure's eno, once their synthesis is over."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from app.cache.kinds import COMPOSITIONS, PODS, SYNTHESIZERS, kind_of
from app.cache.records.eno import Composition, Synthesizer
from app.cache.records.pods import Pod
from app.cleanup.rule import KubeRule
from app.cleanup.rules.stuck_pods import judge_creation
from app.cleanup.verdicts import Absence, Keep, LookAgain, Remove, Unknown, Verdict, Witness
from app.cleanup.view import KindName, View
from app.common.durations import PositiveDuration
from app.common.times import after
from app.kube.resources import NAMESPACES, is_addressable

NAME = "eno.azure.io/composition-name"
NAMESPACE = "eno.azure.io/composition-namespace"
UUID = "eno.azure.io/synthesis-uuid"
_NAMESPACES = kind_of(NAMESPACES)
MIN_AGE = 1.0  # the pod can be seen before the Composition's status that announces it


class EnoSynthesis(KubeRule):
    type: Literal["enoSynthesis"]
    creation_timeout: PositiveDuration = 3
    compare_images: bool = True
    """Turn this off in a cluster that rewrites images."""

    def targets(self) -> list[KindName]:
        return [PODS]

    def evidence(self) -> list[KindName]:
        return [COMPOSITIONS, SYNTHESIZERS]

    def optional_evidence(self) -> list[KindName]:
        return [_NAMESPACES]

    def concerns(self, record: Pod) -> bool:
        return record.labels.get("app.kubernetes.io/managed-by") == "eno"

    def judge(self, record: Pod, view: View, now: datetime) -> Verdict:
        labels = record.labels
        if record.terminating or not all(labels.get(key) for key in (NAME, NAMESPACE, UUID)):
            return Keep("it is terminating, or lacks one of eno's labels")
        if now < (old_enough := after(record.created_at, MIN_AGE)):
            return LookAgain(old_enough)
        composition = view[COMPOSITIONS].get(labels[NAMESPACE], labels[NAME])
        verdict = judge_creation(record, self.creation_timeout, now) or self._by_parents(
            record, composition, view
        )
        if isinstance(verdict, Remove):
            return replace(verdict, details=_details(record, composition, now))
        return verdict

    def _by_parents(self, pod: Pod, composition: Composition | None, view: View) -> Verdict:
        if composition is None or composition.terminating:
            gone = Absence(
                COMPOSITIONS.resource, pod.labels[NAMESPACE], pod.labels[NAME], or_terminating=True
            )
            return Remove("CompositionDeleted", "Its Composition is gone or terminating.", (gone,))
        namespaces = view[_NAMESPACES]
        home = namespaces.get("", composition.namespace)
        if namespaces.fresh and (home is None or home.terminating):
            gone = Absence(NAMESPACES, "", composition.namespace, or_terminating=True)
            return Remove("NamespaceTerminating", "Its Composition's Namespace is terminating.", (gone,))
        if composition.unreadable:
            return Unknown(view[COMPOSITIONS].why_unreadable(composition))
        if not is_addressable(composition.synthesizer):
            return Unknown(f"The Composition {composition.full_name} names no Synthesizer.")
        witnesses: tuple[Witness, ...] = (Witness(COMPOSITIONS, composition),)
        synthesizer = view[SYNTHESIZERS].get("", composition.synthesizer)
        if synthesizer is None:
            gone = Absence(SYNTHESIZERS.resource, "", composition.synthesizer)
            return Remove("SynthesizerDeleted", "Its Synthesizer is gone.", (gone,), witnesses)
        if synthesizer.unreadable:
            return Unknown(view[SYNTHESIZERS].why_unreadable(synthesizer))
        if self.compare_images and _has_other_image(pod, synthesizer):
            witnesses += (Witness(SYNTHESIZERS, synthesizer),)
            return Remove(
                "ImageChanged", f"Its Synthesizer's image is now {synthesizer.image}.", (), witnesses
            )
        in_flight, current, uuid = composition.in_flight, composition.current, pod.labels[UUID]
        if in_flight and in_flight.canceled:
            return Remove("Timeout", "The synthesis was canceled.", (), witnesses)
        if in_flight and in_flight.uuid != uuid:
            return Remove("Superseded", "Another synthesis is in flight.", (), witnesses)
        if in_flight:
            return Keep("its synthesis is in flight")
        if current and current.uuid == uuid:
            return Remove("Success", "Its synthesis is complete.", (), witnesses)
        return Remove("Orphaned", "Its Composition does not know its synthesis.", (), witnesses)


def _has_other_image(pod: Pod, synthesizer: Synthesizer) -> bool:
    images = [
        container.image for container in pod.containers if container.name == "executor" and not container.init
    ]
    return bool(images and synthesizer.image) and images[0] != synthesizer.image


def _details(pod: Pod, composition: Composition | None, now: datetime) -> dict[str, object]:
    syntheses = [each for each in (composition.in_flight, composition.current) if each] if composition else []
    own_first = sorted(syntheses, key=lambda synthesis: synthesis.uuid != pod.labels[UUID])
    began = own_first[0].initialized if own_first else None
    return {
        "podAgeSeconds": round((now - pod.created_at).total_seconds(), 1),
        "restarts": sum(status.restart_count for status in pod.statuses),
        "synthesisAgeSeconds": round((now - began).total_seconds(), 1) if began else None,
    }
