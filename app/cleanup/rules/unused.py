"""ConfigMaps, Secrets and claims that nothing refers to. Any doubt keeps the object."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from app.cache.records.base import Record
from app.cleanup.references import conventions
from app.cleanup.references.index import References
from app.cleanup.references.referrers import REQUIRED
from app.cleanup.references.workloads import WORKLOADS
from app.cleanup.rule import KindList, KindText, KubeRule, PerHour
from app.cleanup.rules.count_from import check_count_from, start_of
from app.cleanup.verdicts import Keep, LookAgain, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.common.times import after
from app.kube.discovery import Discovery
from app.kube.reviews import Right
from app.kube.selectors import LabelKey

_WEEK = 7 * 86400
_UNUSED = Remove("Unused", "Nothing refers to it.")
_KINDS = {
    *("configmaps", "configmap", "cm"),
    *("secrets", "secret"),
    *("persistentvolumeclaims", "persistentvolumeclaim", "pvc"),
}


class ViewWithReferences(View):
    references = References()  # from the last lists
    mounted_at: dict[str, datetime]  # by UID, when a reaper last saw a pod with the claim


class Unused(KubeRule):
    default_every: ClassVar[float] = 900  # each pass lists the referrers

    type: Literal["unused"]
    kinds: KindList = Field(examples=[["configmaps"]])
    """Any of configmaps, secrets and persistentvolumeclaims."""
    min_age: Duration = _WEEK
    """How long ago it must have been created, and its data last changed."""
    count_from: LabelKey | None = None
    """An annotation with a time, such as the last deployment's. `minAge` counts from it, if it is the later."""
    include_managed: bool = False
    """Also remove what a Helm release, Argo CD or Flux manages."""
    ignore_kinds: list[KindText] = Field([], max_length=200)
    """Kinds, or whole API groups, that are not searched for references. What only they refer to is removed."""
    warn_before: Duration = _WEEK
    """How long before the deletion an armed reaper marks the object and gives notice."""
    undo_for: Duration = _WEEK
    """How long a deleted object can be restored. What cannot be saved for that is not deleted."""
    max_deletions_per_hour: PerHour = 1000
    """Over this, a reaper halts until the hour has room."""

    @field_validator("kinds")
    @classmethod
    def _can_be_unused(cls, kinds: list[str]) -> list[str]:
        for kind in kinds:
            if kind.lower() not in _KINDS:
                raise ValueError(f"{kind!r} is not one of configmaps, secrets and persistentvolumeclaims")
        return kinds

    @field_validator("ignore_kinds")
    @classmethod
    def _heeds_pods(cls, kinds: list[str]) -> list[str]:
        if any(kind.lower().rstrip(".").removesuffix(".v1") in ("pods", "pod", "po") for kind in kinds):
            raise ValueError("pods cannot be ignored, because what they mount would be removed")
        return kinds

    @model_validator(mode="after")
    def _can_read_start(self) -> Self:
        check_count_from(self.count_from, self.kinds)
        return self

    def targets(self) -> list[KindName]:
        return [*self.kinds]

    def service_rights(self) -> Mapping[str, Sequence[KindName]]:
        rights = super().service_rights()
        return {**rights, "read": [*rights["read"], *REQUIRED]}

    async def rights(self, discovery: Discovery) -> list[Right]:
        """The items show what the workloads of their namespace do not use, and name no other referrer."""
        workloads = [name.partition(".") for name in WORKLOADS]
        return await super().rights(discovery) + [
            Right("get", group, plural, namespace=place)
            for plural, _, group in workloads
            for place in self.places()
        ]

    def concerns(self, record: Record) -> bool:
        return self._why_exempt(record) is None

    def judge(self, record: Record, view: ViewWithReferences, now: datetime) -> Verdict:
        found = view.references
        if record.uid not in found.searched:
            if now < (due := after(record.created_at, self.min_age)):
                return LookAgain(due)
            return Unknown("It is newer than the search for references.", after(now, 1))
        noted = found.annotation_keys.get(record.uid)
        if why := found.why_kept(record) or (noted and self._why_exempt(record, noted)):
            return Keep(why)
        if isinstance(start := start_of(record, self.count_from), Unknown):
            return start
        since = max(start, found.written_at.get(record.uid, start), view.mounted_at.get(record.uid, start))
        return remove_at(after(since, self.min_age), now, _UNUSED)

    def _why_exempt(self, record: Record, annotation_keys: Sequence[str] = ()) -> str | None:
        if not self.include_managed and conventions.is_managed(record, annotation_keys):
            return "Helm, Argo CD or Flux manages it"
        return conventions.why_in_use(record, annotation_keys)
