"""Objects that carry the label of an app that is not registered."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from app.cache import kinds
from app.cache.records.base import Record
from app.cache.records.registry import record_name
from app.cleanup import guard
from app.cleanup.kube_rule import KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.kube import resources
from app.kube.resources import Resource
from app.kube.selectors import SelectorText

# Owners before what they own, so that nothing is made again in between. Claims hold data, and never go.
_KINDS = {
    resource.plural: kinds.kind_of(resource)
    for resource in (
        resources.INGRESSES,
        resources.SERVICES,
        resources.AUTOSCALERS,
        resources.DEPLOYMENTS,
        resources.STATEFUL_SETS,
        resources.REPLICA_SETS,
        resources.PODS,
        resources.CONFIG_MAPS,
        resources.SECRETS,
    )
}
# From a pod upwards.
_CONTROLLERS = (kinds.REPLICA_SETS, kinds.DEPLOYMENTS, kinds.STATEFUL_SETS)

_Dependent = tuple[Resource, Record]


class UnregisteredApps(KubeRule):
    type: Literal["unregisteredApps"]
    selector: Annotated[SelectorText, Field(min_length=1)]
    """Required: other tools use the same app label for things that were never meant to be registered."""
    match_for: Duration = 600
    include_secrets: bool = True
    """Turn this off where the service may not list Secrets."""

    def targets(self) -> list[KindName]:
        return [kind for plural, kind in _KINDS.items() if plural != "secrets" or self.include_secrets]

    def evidence(self) -> list[KindName]:
        return [kinds.REGISTRY, kinds.CLAIMS]

    def stage(self, kind: kinds.Kind[Record]) -> int:
        return list(_KINDS).index(kind.resource.plural)

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        app_id = view.app_id(record)
        if app_id is None:
            return Keep("it belongs to no app")
        if not app_id:
            return Unknown("Its app label is empty.")
        if _is_registered(record, view):
            return Keep("its app is registered", compared=True)
        dependents = list(self._dependents(record, view))
        # The guard reports an object that has the keep annotation itself.
        if not guard.protection(record.annotations, now) and (
            why := _why_not_cascade(dependents, view, now) or self._why_needed(record, view, now)
        ):
            return Unknown(why)
        # What it owns may be of other apps, and those must be confirmed as unregistered too.
        ids = {app_id, *(view.app_id(each) for _, each in dependents)}
        registry = view[kinds.REGISTRY].kind
        absent = tuple(
            Absence(registry.resource, registry.namespace or "", record_name(record.namespace, each))
            for each in sorted(filter(None, ids))
        )
        return Remove("Unregistered", f"The app {app_id} is not registered in {record.namespace}.", absent)

    def implausible(self, orphaned: int, accounted_for: int, view: View) -> str | None:
        return guard.implausible(
            orphaned, accounted_for, None if len(view[kinds.REGISTRY]) else "The app registry is empty"
        )

    def _dependents(self, record: Record, view: View) -> Iterator[_Dependent]:
        """All that the garbage collector would delete after it, at any depth."""
        stores = [view[kind] for kind in (kinds.CLAIMS, *self.targets())]
        seen, owners = {record.uid}, [record.uid]
        while owners:
            uid = owners.pop()
            for store in stores:
                for owned in store.indexed("owner", uid):
                    if owned.uid not in seen:
                        seen.add(owned.uid)
                        owners.append(owned.uid)
                        yield store.kind.resource, owned

    def _why_needed(self, record: Record, view: View, now: datetime) -> str | None:
        """A workload that stays would replace its pods, only to lose them again."""
        for kind in _CONTROLLERS:
            reference = record.controller
            owner = view[kind].get(record.namespace, reference.name) if reference else None
            if reference is None or owner is None or owner.uid != reference.uid or owner.terminating:
                continue
            if _why_stays(kind.resource, owner, view, now) or _why_not_cascade(
                self._dependents(owner, view), view, now
            ):
                return f"It belongs to the {kind.resource.kind} {owner.name}, which stays."
            record = owner
        return None


def _is_registered(record: Record, view: View) -> bool:
    registry, app_id = view[kinds.REGISTRY], view.app_id(record)
    return bool(app_id and registry.get(registry.kind.namespace or "", record_name(record.namespace, app_id)))


def _why_stays(resource: Resource, record: Record, view: View, now: datetime) -> str | None:
    if resource == resources.CLAIMS:
        return "holds data"
    if guard.protection(record.annotations, now):
        return f"is protected by {guard.KEEP}"
    return "belongs to a registered app" if _is_registered(record, view) else None


def _why_not_cascade(dependents: Iterable[_Dependent], view: View, now: datetime) -> str | None:
    for resource, owned in dependents:
        if why := _why_stays(resource, owned, view, now):
            return f"It owns the {resource.kind} {owned.name}, which {why} and would be deleted with it."
    return None
