"""Objects that carry the label of an app that is not registered."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from app.cache import kinds
from app.cache.records import Record
from app.cache.registry import record_name
from app.cleanup import guard
from app.cleanup.kube_rule import KubeRule
from app.cleanup.verdicts import Absence, Keep, Remove, Unknown, Verdict
from app.cleanup.view import KindName, View
from app.common.durations import Duration
from app.kube import resources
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
        registry = view[kinds.REGISTRY]
        namespace, name = registry.kind.namespace or "", record_name(record.namespace, app_id)
        if registry.get(namespace, name):
            return Keep("its app is registered", compared=True)
        if claims := [claim.name for claim in view[kinds.CLAIMS].indexed("owner", record.uid)]:
            return Unknown(f"It owns the claim {claims[0]}, which would be deleted with it.")
        absence = Absence(registry.kind.resource, namespace, name)
        return Remove(
            "Unregistered", f"The app {app_id} is not registered in {record.namespace}.", (absence,)
        )

    def implausible(self, orphaned: int, accounted_for: int, view: View) -> str | None:
        return guard.implausible(
            orphaned, accounted_for, None if len(view[kinds.REGISTRY]) else "The app registry is empty"
        )
