"""Objects whose parent, named by their labels, is gone or terminating."""

from datetime import datetime
from typing import Literal

from app.cache.records.base import Record
from app.cleanup.rule import KindList, KindText, KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.common.models import Input
from app.common.times import after
from app.kube.selectors import LabelKey


class Parent(Input):
    kind: KindText
    name_label: LabelKey
    namespace_label: LabelKey | None = None
    """Without it, a namespaced parent is looked for in the object's own namespace."""


class MissingParent(KubeRule):
    type: Literal["missingParent"]
    kinds: KindList
    parent: Parent
    min_age: Duration = 60
    """A child may be created before its parent."""

    def targets(self) -> list[KindName]:
        return [*self.kinds]

    def evidence(self) -> list[KindName]:
        return [self.parent.kind]

    def evidence_places(self) -> list[str]:
        return [""] if self.parent.namespace_label else self.places()  # a label can name any namespace

    def concerns(self, record: Record) -> bool:
        return self.parent.name_label in record.labels

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        parents = view[self.parent.kind]
        resource = parents.kind.resource
        name = record.labels.get(self.parent.name_label)
        if not name:
            return Unknown(f"Its label {self.parent.name_label} is empty, so it names no parent.")
        namespace, label = "", self.parent.namespace_label
        if resource.namespaced:
            namespace = record.labels.get(label, "") if label else record.namespace
            if not namespace:
                return Unknown(f"It has no {label or 'namespace'} to say where its parent is.")
        parent = parents.get(namespace, name)
        if parent is not None and not parent.terminating:
            return Keep("its parent exists")
        message = f"Its parent, the {resource.kind} {name}, is {'terminating' if parent else 'gone'}."
        absence = Absence(resource, namespace, name, or_terminating=True)
        return remove_at(
            after(record.created_at, self.min_age), now, Remove("ParentMissing", message, (absence,))
        )
