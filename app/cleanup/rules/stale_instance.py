"""What earlier instances of a controller left behind."""

import hashlib
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from app.cache.graph import Entry
from app.cache.kinds import AUTOSCALERS, DEPLOYMENTS, PODS, REPLICA_SETS, SERVICES
from app.cache.records.base import Owner, Record
from app.cache.records.pods import Pod
from app.cache.records.workloads import Workload
from app.cleanup import protection
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.common.models import matching
from app.common.times import parse_time
from app.kube.resources import GROUP
from app.kube.selectors import LabelKey, parse_selector

MARK = f"{GROUP}/stale-instance"
DELETE_AFTER = f"{GROUP}/delete-after"
_ORDER = (SERVICES, AUTOSCALERS, DEPLOYMENTS, REPLICA_SETS, PODS)
_WORKLOADS = {(kind.resource.api_version, kind.resource.kind): kind for kind in (DEPLOYMENTS, REPLICA_SETS)}
_DEPTH = 3  # pod, ReplicaSet, Deployment; this also ends a cycle of owners

InstanceId = Annotated[str, matching("[!-~]+", 200, "an id with no spaces")]


class StaleInstance(KubeRule):
    doubts_halt_cleanups: ClassVar[bool] = False
    settles_for: ClassVar[float] = 10  # a restarted controller stamps its new id on one object after another

    type: Literal["staleInstance"]
    instance_ids: list[InstanceId] = Field(min_length=1, max_length=100)
    """The live instances."""
    keys: list[LabelKey] = Field(["executorInstanceId", "poolmgrInstanceId"], min_length=1, max_length=10)
    """The first that an object has decides, as an annotation before a label."""
    pod_grace: Duration = 360
    """How long pods go on serving after their workloads are gone."""

    def targets(self) -> list[KindName]:
        return [*_ORDER]

    def verbs(self) -> tuple[str, ...]:
        return "delete", "patch"

    def stage(self, resource: str) -> int:
        return [kind.resource.name for kind in _ORDER].index(resource)

    def selects(self, record: Record) -> bool:
        """A selected workload's children go whatever their labels, so `judge` applies the selector."""
        return not record.unreadable or super().selects(record)

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        own = self._own_instance(record)
        if own and not own[1].strip() and parse_selector(self.selector).matches(record.labels):
            return Unknown(f"Its {own[0]} is empty.")
        mark = self._stale_mark(record, view, now, _DEPTH)
        if mark is None:
            return Keep(
                "it is not from an earlier instance", compared=self._shows_live_instance(record, view)
            )
        not_before = None
        is_marked_pod = isinstance(record, Pod) and record.annotations.get(MARK) == mark
        if is_marked_pod and DELETE_AFTER in record.annotations:
            try:
                not_before = parse_time(record.annotations[DELETE_AFTER])
            except ValueError as error:
                return Unknown(f"Its {DELETE_AFTER} cannot be read: {error}.")
        # An owner that the cache lacks may be a live one that has just adopted it.
        unseen = tuple(
            Absence(kind.resource, record.namespace, owner.name, owner.uid)
            for owner in record.owners
            if (kind := _WORKLOADS.get((owner.api_version, owner.kind)))
            and not workload_of(record, owner, view)
        )
        message = f"It is from an earlier instance, {mark.partition(' ')[0]}."
        return Remove(
            "StaleInstance",
            message,
            unseen,
            orphan=isinstance(record, Workload),
            not_before=not_before,
            mark=mark,
        )

    def implausible(self, orphaned: int, accounted_for: int, view: View) -> str | None:
        if orphaned and not accounted_for:
            return (
                "No object carries an id from instanceIds, as when the controller has restarted with a new id"
            )
        return None

    def _shows_live_instance(self, record: Record, view: View) -> bool:
        """A child's id shows nothing once its workload has another: it is only an old copy."""
        if record.terminating or not self._own_instance(record):
            return False
        family = [record, *(owner.record for owner in view.graph.controllers(record))]
        ids = {own[1].strip() for own in map(self._own_instance, family) if own}
        selector = parse_selector(self.selector)
        return ids <= set(self.instance_ids) and any(selector.matches(each.labels) for each in family)

    def _own_instance(self, record: Record) -> tuple[str, str] | None:
        places = (record.annotations, record.labels)
        return next(((key, place[key]) for key in self.keys for place in places if key in place), None)

    def _stale_mark(self, record: Record, view: View, now: datetime, depth: int) -> str | None:
        """The mark of the dead instance that the object belongs to: by its key, its owners or an earlier mark."""
        own = self._own_instance(record)
        if not depth or (own and own[1].strip() in ("", *self.instance_ids)):
            return None
        inherited = None
        for _, owner in filter(None, (workload_of(record, each, view) for each in record.owners)):
            spared = owner.unreadable or protection.of_object(owner, now, view.graph)
            inherited = None if spared else self._stale_mark(owner, view, now, depth - 1)
            if inherited is None:
                return None  # a workload that stays wants it, and would only make it again
        selected = parse_selector(self.selector).matches(record.labels)
        earlier = self._earlier_mark(record, selected)
        if own:
            return f"{own[0]}={own[1].strip()} {self._scope}" if selected or inherited or earlier else None
        if any((owner.api_version, owner.kind) not in _WORKLOADS for owner in record.owners):
            return None
        return inherited or earlier

    def _earlier_mark(self, record: Record, selected: bool) -> str | None:
        instance, _, scope = record.annotations.get(MARK, "").rpartition(" ")
        key, _, instance_id = instance.partition("=")
        ours = (
            key in self.keys and instance_id not in self.instance_ids and (selected or scope == self._scope)
        )
        return record.annotations[MARK] if ours else None

    @property
    def _scope(self) -> str:
        """Tells our marks from those of a rule with another selector, for another controller."""
        return hashlib.sha256((self.selector or "").encode()).hexdigest()[:8]


def workload_of(child: Record, owner: Owner, view: View) -> Entry | None:
    return view.graph.owner(child, owner) if (owner.api_version, owner.kind) in _WORKLOADS else None
