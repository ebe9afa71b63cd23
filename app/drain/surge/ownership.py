"""Giving a surge's fields back to their owners, so that a server-side apply of a new count has no conflict."""

from collections.abc import Iterator
from typing import NamedTuple

from app.drain.models import Surge
from app.kube.client import KubeClient
from app.kube.managed_fields import FieldManager, Object, edit_managers, hand_over, managers_of, read_object
from app.kube.resources import AUTOSCALERS, DEPLOYMENTS, Resource
from app.kube.transport import FIELD_MANAGER

_AUTOSCALER_MANAGER = "kube-controller-manager"
# The API server's names for writers that it has lost track of, which may be us.
_UNNAMED = {"before-first-apply", "ancient-changes"}


class Scaled(NamedTuple):
    """An object that a surge writes to."""

    resource: Resource
    name: str
    uid: str
    path: str
    original: dict[str, int]  # the fields of its spec that the surge raises, and their values before
    writers: set[str]  # the field managers that write on the surge's behalf

    def is_set_by_others(self, obj: Object, field: str) -> bool:
        return any(each.manager not in self.writers | _UNNAMED for each in managers_of(obj, [field]))


def scaled_objects(surge: Surge) -> Iterator[Scaled]:
    """The autoscaler comes first, both ways, or it would undo the change of the count."""
    if saved := surge.autoscaler:
        bounds = {"minReplicas": saved.min_replicas, "maxReplicas": saved.max_replicas}
        too_low = {field: value for field, value in bounds.items() if value < surge.surged_to}
        path = AUTOSCALERS.path(surge.namespace, saved.name)
        yield Scaled(AUTOSCALERS, saved.name, saved.uid, path, too_low, {FIELD_MANAGER})
    # An autoscaler may move the count to its changed bounds before we do.
    writers = {FIELD_MANAGER, _AUTOSCALER_MANAGER} if saved else {FIELD_MANAGER}
    path = DEPLOYMENTS.path(surge.namespace, surge.name)
    yield Scaled(DEPLOYMENTS, surge.name, surge.uid, path, {"replicas": surge.replicas}, writers)


async def read_owners(client: KubeClient, scaled: Scaled) -> list[FieldManager]:
    owners = managers_of(await read_object(client, scaled.path), scaled.original)
    return [owner for owner in owners if owner.manager != FIELD_MANAGER]


async def give_back(client: KubeClient, scaled: Scaled, owners: list[FieldManager]) -> None:
    """With no owners on record, the fields are left to nobody, and anyone may apply them."""

    def edit(obj: Object) -> None:
        if obj["metadata"]["uid"] != scaled.uid:
            return
        for field, value in scaled.original.items():
            if obj["spec"].get(field) == value:
                hand_over(obj, field, away_from=scaled.writers, to=[o for o in owners if field in o.fields])
            else:  # whoever chose the present value stays its owner
                hand_over(obj, field, away_from={FIELD_MANAGER})

    await edit_managers(client, scaled.path, edit)
