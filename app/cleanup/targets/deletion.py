"""The one place where a rule's DELETE is sent, and where accepted is told apart from gone."""

import asyncio
import re
from collections.abc import Awaitable
from datetime import datetime

import msgspec

from app.cache import live
from app.cache.kinds import kind_of
from app.cache.records.base import Record
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.cleanup.items import Item
from app.cleanup.targets.base import (
    AssetCandidate,
    Candidate,
    Confirmed,
    NotRemoved,
    ObjectCandidate,
    Observer,
    Result,
    RuleDependencies,
    Target,
)
from app.cleanup.verdicts import Remove
from app.common.times import after
from app.events.event import Action
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, KubeError, ObjectMissing, WriteRefused
from app.kube.resources import NAMESPACES, Resource

_RBAC_REFUSAL = re.compile(r"answered 403: .* is forbidden: User ")  # and not an admission webhook's
_FINALIZER_PATIENCE = 3.0
_CASCADE_PATIENCE = 30.0  # for what Kubernetes' own controllers are sure to finish
_LONGEST_GRACE = 60.0
_CASCADE_FINALIZERS = {"orphan", "foregroundDeletion"}


class _Metadata(msgspec.Struct, rename="camel"):
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    finalizers: tuple[str, ...] = ()


class _Answer(msgspec.Struct):
    kind: str
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def is_half_deleted(record: Record, by: datetime) -> bool:
    """The server marks a finished pod and then removes it. A request cut off in between must be sent again."""
    unblocked = isinstance(record, Pod) and record.finished and not record.finalizers
    return unblocked and record.deleted_at is not None and record.deleted_at <= by


def going_since(candidate: Candidate, now: datetime, margin: float = 0) -> datetime | None:
    """Its deletionTimestamp, unless that deletion was cut off `margin` ago and must be sent again."""
    if isinstance(candidate, AssetCandidate) or candidate.subject.deleted_at is None:
        return None
    return None if is_half_deleted(candidate.subject, after(now, -margin)) else candidate.subject.deleted_at


def why_still_there(record: Record, resource: Resource) -> str:
    if record.finalizers:
        return (
            f"The finalizers {', '.join(record.finalizers)} hold it. "
            "Look at the controller that owns them; Caretaker never removes a finalizer."
        )
    if resource == NAMESPACES:
        return "The finalizer kubernetes holds it until everything in it is gone; its conditions say what remains."
    return "Its deletion was accepted, but its kubelet or controller has not confirmed the end."


async def confirm_others(verdict: Remove, client: KubeClient) -> None:
    """Live reads of what the verdict says about other objects."""
    for kind, seen in verdict.witnesses:
        found = await live.read_one(client, kind, seen.namespace, seen.name)
        if found is None or found.resource_version != seen.resource_version:
            raise NotRemoved("pending", f"The {kind.resource.kind} has just changed.", retry=True)
    for absence in verdict.absent:
        found = await live.read_one(client, kind_of(absence.resource), absence.namespace, absence.name)
        if found and absence.uid in (None, found.uid) and not (absence.or_terminating and found.terminating):
            raise NotRemoved(
                "kept", f"A live read shows that the {absence.resource.kind} {absence.name} exists."
            )


async def send(request: Awaitable[bytes], action: Action = "delete") -> bytes:
    """A request that fails is audited too."""
    try:
        return await request
    except ObjectMissing:
        raise NotRemoved("alreadyGone", sent=True, action=action) from None
    except (Conflict, WriteRefused):
        raise
    except KubeError as error:
        why = f"Could not {action} it: {error}"[:300]
        raise NotRemoved("failed", why, sent=True, retry=error.passing, action=action) from error


class ClusterTarget(Target[ObjectCandidate]):
    def __init__(self, dependencies: RuleDependencies, observer: Observer) -> None:
        super().__init__(dependencies, observer)
        self.removable: dict[str, Store[Record]] = {}  # by the resource's name
        self._awaited: dict[str, asyncio.Future[None]] = {}

    def advice(self, store: Store[Record], failure: str) -> str:
        """A confined rule has its own account's rights, which are checked beforehand."""
        if self.dependencies.scope or not _RBAC_REFUSAL.search(failure):
            return ""
        name = store.kind.resource.name
        value = "cleanups.kinds" if name in self.removable else "cleanups.readKinds"
        return f" To give an installed service that right, add {name} to the chart's value {value}."

    def notice_gone(self, old: Record | None, new: Record | None) -> None:
        if old and new is None and (gone := self._awaited.pop(old.uid, None)) and not gone.done():
            gone.set_result(None)

    async def remove(self, candidate: ObjectCandidate, verdict: Remove, confirmed: Confirmed) -> Result:
        store, record = candidate.store, candidate.subject
        path = store.kind.resource.path(record.namespace, record.name)
        policy = "Orphan" if verdict.orphan else "Background"
        async with confirmed() as client:
            try:
                body = await send(
                    client.delete(path, record.uid, record.resource_version, propagationPolicy=policy)
                )
            except NotRemoved as refusal:
                refusal.result.message += self.advice(store, refusal.result.message)
                raise
        answer = decode(body, _Answer)
        meta = answer.metadata
        lingers = meta.finalizers or meta.deletion_grace_period_seconds or answer.kind == NAMESPACES.kind
        if not (meta.deletion_timestamp and lingers):
            return Result("deleted", sent=True)
        record = msgspec.structs.replace(
            record, deleted_at=meta.deletion_timestamp, finalizers=meta.finalizers
        )
        return self.under_way(store, record, sent=True)

    def under_way(self, store: Store[Record], record: Record, *, sent: bool = False) -> Result:
        gone = self._awaited.setdefault(record.uid, asyncio.get_running_loop().create_future())
        cached = store.get(record.namespace, record.name)
        if cached is None or cached.uid != record.uid:
            self.notice_gone(record, None)
        resource = store.kind.resource
        cascading = resource == NAMESPACES or _CASCADE_FINALIZERS & set(record.finalizers)
        grace = self.dependencies.clock.seconds_until(record.deleted_at) if record.deleted_at else 0
        patience = min(max(grace, 0), _LONGEST_GRACE) + (
            _CASCADE_PATIENCE if cascading else _FINALIZER_PATIENCE
        )
        return Result("stuck", why_still_there(record, resource), sent=sent, gone=gone, patience=patience)

    def why_stuck(self, item: Item) -> str:
        store = self.removable.get(item.resource)
        if store is not None and (record := store.get(item.namespace, item.name)) and record.terminating:
            return why_still_there(record, store.kind.resource)
        return item.message
