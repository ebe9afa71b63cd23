"""The one place where a rule's DELETE is sent, and where accepted is told apart from gone."""

import asyncio
from collections.abc import Callable
from datetime import datetime

import msgspec

from app.cache.records.base import Record
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.cleanup.source import Result
from app.common.times import seconds_until
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, KubeError, ObjectMissing, WriteRefused
from app.kube.resources import NAMESPACES, Resource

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
    unheld = isinstance(record, Pod) and record.finished and not record.finalizers
    return unheld and record.deleted_at is not None and record.deleted_at <= by


def why_still_there(record: Record, resource: Resource) -> str:
    if record.finalizers:
        return (
            f"The finalizers {', '.join(record.finalizers)} hold it. "
            "Look at the controller that owns them; Caretaker never removes a finalizer."
        )
    if resource == NAMESPACES:
        return "The finalizer kubernetes holds it until everything in it is gone; its conditions say what remains."
    return "Its deletion was accepted, but its kubelet or controller has not confirmed the end."


class Deletions:
    def __init__(self, client: KubeClient) -> None:
        self._client = client.bulk()
        self._awaited: dict[str, asyncio.Future[None]] = {}

    def saw_gone(self, uid: str) -> None:
        if (gone := self._awaited.pop(uid, None)) and not gone.done():
            gone.set_result(None)

    async def delete(
        self,
        store: Store[Record],
        record: Record,
        last_check: Callable[[], None],
        propagation: str,
    ) -> Result:
        """Delete exactly the version that was judged. `Conflict` means that it must be judged again."""
        path = store.kind.resource.path(record.namespace, record.name)
        try:
            # The request may wait for a free slot, so the evidence is checked once more when it has one.
            body = await self._client.fenced(last_check).delete(
                path, record.uid, record.resource_version, propagationPolicy=propagation
            )
            answer = decode(body, _Answer)
        except ObjectMissing:
            return Result("alreadyGone", sent=True)
        except (Conflict, WriteRefused):
            raise
        except KubeError as error:
            return Result("failed", f"Could not delete it: {error}"[:300], sent=True, retry=error.passing)
        meta = answer.metadata
        lingers = meta.finalizers or meta.deletion_grace_period_seconds or answer.kind == NAMESPACES.kind
        if not (meta.deletion_timestamp and lingers):
            return Result("deleted", sent=True)
        result = self.under_way(
            store,
            msgspec.structs.replace(record, deleted_at=meta.deletion_timestamp, finalizers=meta.finalizers),
        )
        result.sent = True
        return result

    def under_way(self, store: Store[Record], record: Record) -> Result:
        gone = self._awaited.setdefault(record.uid, asyncio.get_running_loop().create_future())
        cached = store.get(record.namespace, record.name)
        if cached is None or cached.uid != record.uid:
            self.saw_gone(record.uid)
        resource = store.kind.resource
        cascading = resource == NAMESPACES or _CASCADE_FINALIZERS & set(record.finalizers)
        grace = min(max(seconds_until(record.deleted_at), 0), _LONGEST_GRACE) if record.deleted_at else 0
        patience = grace + (_CASCADE_PATIENCE if cascading else _FINALIZER_PATIENCE)
        return Result("stuck", why_still_there(record, resource), gone=gone, patience=patience)
