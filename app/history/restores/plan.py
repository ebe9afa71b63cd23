"""The objects of one restore, and the order in which they are created. Nothing here does I/O."""

import itertools
import zlib
from dataclasses import dataclass

import msgspec

from app.history.models import FINISHED
from app.history.restores.manifests import Body, has_finished
from app.history.restores.models import Item, TooMuchToRestore
from app.kube.resources import CLAIMS, CRDS, NAMESPACES, SECRETS, Resource

MOST_OBJECTS = 50_000
MOST_BYTES = 32 << 20  # compressed

_OTHERS = "*"
_ORDER = (
    "namespaces customresourcedefinitions.apiextensions.k8s.io",
    "persistentvolumes storageclasses.storage.k8s.io priorityclasses.scheduling.k8s.io"
    " runtimeclasses.node.k8s.io ingressclasses.networking.k8s.io"
    " limitranges resourcequotas networkpolicies.networking.k8s.io serviceaccounts"
    " roles.rbac.authorization.k8s.io clusterroles.rbac.authorization.k8s.io",
    "secrets configmaps persistentvolumeclaims services"
    " rolebindings.rbac.authorization.k8s.io clusterrolebindings.rbac.authorization.k8s.io",
    "pods replicationcontrollers replicasets.apps deployments.apps statefulsets.apps daemonsets.apps"
    " jobs.batch cronjobs.batch",
    _OTHERS,
    # These send requests to pods that are not running yet.
    "apiservices.apiregistration.k8s.io mutatingwebhookconfigurations.admissionregistration.k8s.io"
    " validatingwebhookconfigurations.admissionregistration.k8s.io",
)
_RANKS = {name: rank for rank, names in enumerate(_ORDER) for name in names.split()}
# These go ahead of their owners, and get their references afterwards. An owner that came first would make
# an empty claim or a new password, and all else needs its Namespace and its CRD.
_AHEAD_OF_OWNERS = {CLAIMS.name, SECRETS.name, NAMESPACES.name, CRDS.name}


@dataclass(slots=True, eq=False)
class Step:
    item: Item
    resource: Resource
    owners: tuple[str, ...]  # their old UIDs
    created_at: str
    went_along: bool  # with the entry's own object, which is the only one that the history names
    packed: bytes

    def saved(self) -> Body:
        return msgspec.json.decode(zlib.decompress(self.packed), type=Body)


class Plan:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}  # by old UID
        self.refused: list[Item] = []  # entries of which nothing can be had
        self._bytes = 0

    def add(self, entry: str, resource: Resource, saved: Body, *, went_along: bool) -> None:
        meta = saved["metadata"]
        if (earlier := self.steps.get(meta["uid"])) and earlier.item.entry > entry:
            return
        item = Item(entry, resource.kind, meta.get("namespace", ""), meta["name"], meta["uid"])
        if has_finished(resource, saved):
            item.end("skipped", FINISHED)
        owners = tuple(owner["uid"] for owner in meta.get("ownerReferences", ()))
        packed = zlib.compress(msgspec.json.encode(saved), 1)
        created_at = meta.get("creationTimestamp") or ""
        self.steps[item.uid] = Step(item, resource, owners, created_at, went_along, packed)
        self._bytes += len(packed)
        self.require_room()

    def require_room(self, more: int = 0) -> None:
        if len(self.steps) + len(self.refused) + more > MOST_OBJECTS or self._bytes > MOST_BYTES:
            raise TooMuchToRestore(
                f"One restore takes at most {MOST_OBJECTS} objects, of {MOST_BYTES >> 20} MiB when compressed. "
                "Restore one namespace at a time, or narrow it with since and until."
            )

    def skip_needless(self) -> None:
        """Call it when all have been added."""
        last: dict[tuple[str, str, str], Step] = {}
        for step in sorted(self.steps.values(), key=lambda step: step.item.entry, reverse=True):
            if last.setdefault((step.resource.name, step.item.namespace, step.item.name), step) is not step:
                step.item.end("skipped", "An object of this name was deleted later, and is restored instead.")
        for step in self.steps.values():
            if step.resource.name == CLAIMS.name and step.went_along and self._is_scratch(step):
                step.item.end("skipped", "It was the ephemeral volume of a pod that is not restored.")

    def _is_scratch(self, claim: Step) -> bool:
        """Such a claim would keep the next pod of that name from starting."""
        for owner in claim.saved()["metadata"].get("ownerReferences", ()):
            if owner.get("controller") and (owner["apiVersion"], owner["kind"]) == ("v1", "Pod"):
                pod = self.steps.get(owner["uid"])
                return pod is None or pod.item.outcome == "skipped"
        return False

    def resume(self, stored: list[Item]) -> None:
        """What an earlier leader has restored is not created again, even if someone has deleted it since."""
        for item in stored:
            if item.uid in self.steps and (item.settled or item.restored_uid):
                self.steps[item.uid].item = item
            elif item.uid in self.steps:
                self.steps[item.uid].item.owners_gone_at = item.owners_gone_at

    def stages(self) -> list[list[Step]]:
        """The steps of one stage do not depend on each other."""
        levels = self._levels()

        def stage(step: Step) -> tuple[int, int]:
            return levels[step], _rank(step)

        ordered = sorted(self.steps.values(), key=lambda step: (stage(step), str(step.item)))
        return [list(steps) for _, steps in itertools.groupby(ordered, stage)]

    def _levels(self) -> dict[Step, int]:
        """Each comes after its owners. A circle of owners is cut where the walk meets it again."""
        levels: dict[Step, int] = {}
        entered: set[Step] = set()
        waiting = list(self.steps.values())
        while waiting:
            step = waiting[-1]
            uids = () if step.resource.name in _AHEAD_OF_OWNERS else step.owners
            owners = [self.steps[uid] for uid in uids if uid in self.steps]
            if step in entered:
                above = [levels[owner] + 1 for owner in owners if owner in levels]
                levels.setdefault(waiting.pop(), max([_rank(step), *above]))
            else:
                entered.add(step)
                waiting += [owner for owner in owners if owner not in entered]
        return levels


def _rank(step: Step) -> int:
    return _RANKS.get(step.resource.name, _RANKS[_OTHERS])
