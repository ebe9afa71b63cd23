"""Keeps a deleted claim's volume for as long as the deletion can be undone.

One patch sets the volume to `Retain` and notes on it what to put back, and when. So no other record is needed,
and whichever replica leads then can do it.
"""

import contextlib
from datetime import datetime
from typing import Any

import msgspec
import structlog
from cachetools import TTLCache

from app.cache.records.base import Record, Time, Wire
from app.cache.store import Store
from app.common.clock import Clock
from app.common.tasks import Signal
from app.common.times import after
from app.events.event import Actor, Events
from app.history.restores.lookup import Lookup, Unseen
from app.history.restores.manifests import Body
from app.kube.client import KubeClient, decode
from app.kube.discovery import Discovery
from app.kube.errors import Conflict, KubeError, ObjectMissing, Rejected
from app.kube.resources import CLAIMS, GROUP, NAMESPACES, VOLUMES
from app.kube.reviews import Right, review_own_access

log = structlog.get_logger()

RETAINED = f"{GROUP}/retained"  # a label to list them by, and an annotation that holds the `Mark`
NO_RIGHT = "Caretaker may not patch persistentvolumes (the chart value restores.keepVolumes)"
DATA_LOSS = (
    "The data of a deleted claim will be lost even with undoFor, unless its volume is set to Retain already, "
    f"because {NO_RIGHT}."
)
GRACE = 300.0  # far longer than it takes from the patch to the claim's deletion, or to a new binding
_RETRY_AFTER = 10.0


class Mark(Wire, frozen=True):
    policy: str  # the volume's own
    claim: str  # the UID of the claim that was to be deleted
    since: Time
    until: Time


class _Metadata(Wire, frozen=True):
    name: str
    uid: str
    resource_version: str
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _ClaimReference(Wire, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Spec(Wire, frozen=True):
    policy: str = msgspec.field(default="Retain", name="persistentVolumeReclaimPolicy")
    claim_ref: _ClaimReference = _ClaimReference()


class _Status(Wire, frozen=True):
    phase: str = ""


class Volume(Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()

    @property
    def mark(self) -> Mark | None:
        """With a mark that cannot be read, the volume stays as it is."""
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.metadata.annotations.get(RETAINED, ""), type=Mark)
        return None

    def waits_for(self, claim_uid: str) -> bool:
        """Whether it still has that claim's data, and is not about to lose it."""
        stays = self.spec.policy == "Retain" and not self.metadata.deletion_timestamp
        return stays and self.spec.claim_ref.uid == claim_uid

    def is_open_to(self, namespace: str, name: str) -> bool:
        """Whether someone has freed it by hand, for any claim or for the next one of this name."""
        return self.spec.claim_ref in (_ClaimReference(), _ClaimReference(namespace, name))


class VolumeKeeper:
    def __init__(
        self,
        volumes: Store[Any],
        client: KubeClient,
        writer: KubeClient,
        discovery: Discovery,
        events: Events,
        clock: Clock,
    ) -> None:
        self._volumes = volumes
        self._client = client
        self._writer = writer
        self._lookup = Lookup([client], discovery)
        self._actor = Actor(events, "caretaker", "undo")
        self._clock = clock
        self._allowed = TTLCache[str, bool](1, _RETRY_AFTER, clock.monotonic)

    def count(self) -> int:
        return sum(RETAINED in volume.annotations for volume in self._volumes)

    async def may_patch(self, client: KubeClient | None = None) -> bool:
        if (allowed := self._allowed.get("")) is None:
            right = Right("patch", "", VOLUMES.plural)
            allowed = self._allowed[""] = await review_own_access(client or self._client, right)
        return allowed

    async def read(self, name: str, client: KubeClient | None = None) -> Volume | None:
        with contextlib.suppress(ObjectMissing):
            return decode(await (client or self._client).get(VOLUMES.path("", name)), Volume)
        return None

    # Before a deletion

    async def warnings(self) -> list[str]:
        """For the preview of a deletion that has an undo, and that takes claims along."""
        try:
            if await self.may_patch():
                return []
        except KubeError as error:
            return [f"It is unknown whether the volumes of claims can be kept for an undo: {error}"]
        return [DATA_LOSS]

    async def retain(self, client: KubeClient, claim: Body, until: datetime) -> None:
        """Raises unless the data is safe, or the preview has said that it will be lost."""
        name, uid = claim["spec"].get("volumeName"), claim["metadata"]["uid"]
        try:
            while name and (volume := await self.read(name, client)) and volume.spec.claim_ref.uid == uid:
                is_retained, earlier = volume.spec.policy == "Retain", volume.mark
                if is_retained and not earlier:
                    return None
                policy = earlier.policy if earlier and is_retained else volume.spec.policy
                mark = Mark(policy, uid, self._clock.now(), max(until, earlier.until if earlier else until))
                with contextlib.suppress(Conflict):
                    spec = {"persistentVolumeReclaimPolicy": "Retain"}
                    return await self._patch(client, volume, mark, spec, self._actor, "Retained")
        except Rejected as error:
            self._allowed.clear()
            if error.status != 403 or await self.may_patch(client):
                why = f"its volume {name} could not be set to Retain for an undo: {error.message}"
                raise Rejected(error.status, why) from error
            log.warning("a volume cannot be kept for an undo", volume=name, why=NO_RIGHT)

    # In a restore

    async def rebind(self, name: str, old_uid: str, new_uid: str, actor: Actor) -> bool:
        """Hand the volume to the one claim that takes the old one's place, and return whether that has it."""
        while (volume := await self.read(name)) and volume.waits_for(old_uid):
            # It is still `Released`, so its own policy would delete it. That must wait until it is bound.
            if mark := volume.mark:
                mark = msgspec.structs.replace(mark, until=max(mark.until, after(self._clock.now(), GRACE)))
            with contextlib.suppress(Conflict):
                spec = {"claimRef": {"uid": new_uid, "resourceVersion": None}}
                await self._patch(self._writer, volume, mark, spec, actor, "Rebound")
                return True
        return volume is not None and volume.spec.claim_ref.uid == new_uid

    # Afterwards

    async def run(self) -> None:
        """The leader's duty: give each volume its own policy back."""
        changed, clock = Signal(), self._clock
        due = {each.name: clock.now() for each in self._volumes if RETAINED in each.annotations}

        def on_change(_: Record | None, new: Record | None) -> None:
            if new and RETAINED in new.annotations:
                due[new.name] = clock.now()
                changed()

        with self._volumes.subscribed(on_change):
            while True:
                for name in [name for name, at in due.items() if at <= clock.now()]:
                    del due[name]
                    try:
                        again = await self._look_at(name)
                    except KubeError as error:
                        log.warning("could not put back a volume's policy", volume=name, why=str(error))
                        again = after(clock.now(), _RETRY_AFTER if error.passing else GRACE)
                    if again:
                        due.setdefault(name, again)
                await clock.wait(changed, clock.seconds_until(min(due.values())) if due else None)

    async def _look_at(self, name: str) -> datetime | None:
        """Put its policy back, or return when to look again."""
        if (volume := await self.read(name)) is None or (mark := volume.mark) is None:
            return None
        now, is_bound = self._clock.now(), volume.status.phase == "Bound"
        if volume.spec.policy != "Retain":
            reason = "PolicyChanged"  # someone else has decided, so only the mark goes
        elif now >= mark.until:
            reason = "UndoExpired"
        elif not is_bound:
            return mark.until
        elif volume.spec.claim_ref.uid != mark.claim:
            reason = "BoundAgain"
        elif now < after(mark.since, GRACE):
            return min(mark.until, after(mark.since, GRACE))
        elif await self._stays(volume.spec.claim_ref):
            reason = "NotDeleted"
        else:
            return min(mark.until, after(now, GRACE))
        spec = {} if reason == "PolicyChanged" else {"persistentVolumeReclaimPolicy": mark.policy}
        try:
            await self._patch(self._writer, volume, None, spec, self._actor, reason)
        except Conflict:
            return now
        return None

    async def _stays(self, reference: _ClaimReference) -> bool:
        """Whether it is certain that neither the claim nor anything that would take it along is being deleted."""
        try:
            claim = await self._lookup.find(CLAIMS, reference.namespace, reference.name)
            namespace = await self._lookup.find(NAMESPACES, "", reference.namespace)
            if claim is None or claim.uid != reference.uid or namespace is None:
                return False
            chain = [claim, namespace]
            for record in chain:
                for owner in record.owners:
                    found = await self._lookup.owner(owner, record.namespace)
                    if found is None or found.uid != owner.uid:
                        return False
                    for above in (found, await self._lookup.crd_of(owner)):
                        if above and all(above.uid != each.uid for each in chain):
                            chain.append(above)
        except Unseen:
            return False
        return not any(record.terminating for record in chain)

    async def _patch(
        self, client: KubeClient, volume: Volume, mark: Mark | None, spec: object, actor: Actor, reason: str
    ) -> None:
        meta, claim = volume.metadata, volume.spec.claim_ref
        metadata = {
            "resourceVersion": meta.resource_version,
            "labels": {RETAINED: "true" if mark else None},
            "annotations": {RETAINED: msgspec.json.encode(mark).decode() if mark else None},
        }
        answer = await client.patch(VOLUMES.path("", meta.name), {"metadata": metadata, "spec": spec})
        actor.report(
            "retain",
            kind=VOLUMES.kind,
            namespace="",
            name=meta.name,
            uid=meta.uid,
            reason=reason,
            outcome="patched",
            claim=f"{claim.namespace}/{claim.name}",
            policy=decode(answer, Volume).spec.policy,
        )
