"""Objects that carry the label of an app that is not registered."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from app.cache import kinds
from app.cache.graph import Entry
from app.cache.records.base import Record
from app.cache.records.registry import record_name
from app.cleanup import protection
from app.cleanup.limits import mostly_orphaned
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.kube import resources
from app.kube.discovery import Discovery
from app.kube.reviews import API_GROUP, Right
from app.kube.selectors import SelectorText

# Owners before what they own, so that nothing is made again in between. Claims hold data, and never go.
_KINDS = {
    resource.name: kinds.kind_of(resource)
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
_WORKLOADS = (resources.REPLICA_SETS, resources.DEPLOYMENTS, resources.STATEFUL_SETS)


class UnregisteredApps(KubeRule):
    for_teams: ClassVar[bool] = False  # it judges by the registry of the whole cluster

    type: Literal["unregisteredApps"]
    selector: Annotated[SelectorText, Field(min_length=1)]
    """Required: other tools use the same app label for things that were never meant to be registered."""
    match_for: Duration = 600
    include_secrets: bool = True
    """Turn this off where the service may not list Secrets."""

    def targets(self) -> list[KindName]:
        return [kind for name, kind in _KINDS.items() if name != "secrets" or self.include_secrets]

    def evidence(self) -> list[KindName]:
        return [kinds.REGISTRY, kinds.CLAIMS]

    def evidence_places(self) -> list[str]:
        return []

    async def rights(self, discovery: Discovery) -> list[Right]:
        registry = [Right("get", API_GROUP, "apps", namespace=place) for place in self.places()]
        return await super().rights(discovery) + registry

    def stage(self, resource: str) -> int:
        return list(_KINDS).index(resource)

    def heeds(self, dependent: Record, view: View) -> bool:
        return bool(view.app_id(dependent))

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        app_id = view.app_id(record)
        if app_id is None:
            return Keep("it belongs to no app")
        if not app_id:
            return Unknown("Its app label is empty.")
        if _is_registered(record, view):
            return Keep("its app is registered", compared=True)
        dependents = view.graph.dependents(record)
        # The pipeline reports an object that is itself protected.
        if not protection.of_object(record, now, view.graph) and (
            why := _why_not_cascade(dependents, view) or _why_needed(record, view, now)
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
        return mostly_orphaned(
            orphaned, accounted_for, None if len(view[kinds.REGISTRY]) else "The app registry is empty"
        )


def _is_registered(record: Record, view: View) -> bool:
    registry, app_id = view[kinds.REGISTRY], view.app_id(record)
    return bool(app_id and registry.get(registry.kind.namespace or "", record_name(record.namespace, app_id)))


def _why_stays(entry: Entry, view: View) -> str | None:
    if entry.resource == resources.CLAIMS:
        return "holds data"
    return "belongs to a registered app" if _is_registered(entry.record, view) else None


def _why_not_cascade(dependents: list[Entry], view: View) -> str | None:
    for entry in dependents:
        if why := _why_stays(entry, view):
            return f"It owns the {entry}, which {why} and would be deleted with it."
    return None


def _why_needed(record: Record, view: View, now: datetime) -> str | None:
    """A workload that stays would replace its pods, only to lose them again."""
    for owner in view.graph.controllers(record):
        if owner.resource not in _WORKLOADS or owner.record.terminating:
            break
        family = [owner, *view.graph.dependents(owner.record)]
        if _why_not_cascade(family, view) or protection.of_dependents(family, now, view.graph):
            return f"It belongs to the {owner}, which stays."
    return None
