"""The finalizer that keeps a deleted operation's record until what it changed has been put back.

The leader adds it when it takes an operation up, and removes it with the ending. This file removes it where no
leader of this release ever will, since it would then block the deletion of the record for ever.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import structlog

from app.common.clock import Clock
from app.common.problems import ProblemError
from app.common.tasks import Signal, for_each
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError, ObjectMissing
from app.kube.resources import GROUP
from app.operations.leadership import Leadership
from app.operations.store import OperationStore
from app.records.documents import Document
from app.records.install import namespace_is_terminating
from app.records.store import RecordStore

log = structlog.get_logger()

FINALIZER = f"{GROUP}/rollback"
ROLLBACK_PATIENCE = 10.0  # in a namespace that is being deleted
_CHECK_TIMEOUT = 2.0  # a replica that is stopping must not be held up by an API server that is down
_SUCCESSOR_PATIENCE = 5.0


def other_finalizers(document: Document) -> list[str]:
    return [each for each in document.finalizers if each != FINALIZER]


async def remove_finalizer(records: RecordStore[Document], document: Document, **parts: object) -> None:
    metadata = {"resourceVersion": document.resource_version, "finalizers": other_finalizers(document)}
    with contextlib.suppress(ObjectMissing):
        await records.patch(document.name, {"metadata": metadata, **parts}, catch_up=0)


class AbandonedFinalizers:
    """Runs on every replica, because in a namespace that is being deleted none can hold the Lease."""

    def __init__(
        self,
        stores: Sequence[OperationStore[Any]],
        leadership: Leadership,
        client: KubeClient,
        clock: Clock,
        namespace: str,
    ) -> None:
        self._stores = stores
        self._leadership = leadership
        self._client = client
        self._clock = clock
        self._namespace = namespace

    async def run(self) -> None:
        changed = Signal()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._leadership.leases.subscribed(changed))
            for store in self._stores:
                stack.enter_context(store.documents.subscribed(changed))
            while True:
                try:
                    await self._remove_after_downgrade()
                    if any(document.terminating for _, document in self._finalized()):
                        await self._clock.sleep(ROLLBACK_PATIENCE)
                        if await self._is_uninstalling():
                            await self._remove_all("the namespace is being deleted")
                        continue
                except KubeError as error:
                    log.warning("could not remove a finalizer", why=str(error))
                    await self._clock.sleep(1)
                    continue
                await changed.wait()

    async def before_stopping(self) -> None:
        """A namespace's pods are deleted before its records, so this may be the last chance to roll back."""
        with contextlib.suppress(KubeError, TimeoutError):
            if not await self._is_uninstalling():
                return
            with contextlib.suppress(KubeError, TimeoutError):
                async with self._clock.timeout(ROLLBACK_PATIENCE):
                    for store in self._stores:
                        await self._call_off_all(store)
                    for store in self._stores:
                        await store.documents.until(lambda: not _finalized_in(store))  # noqa: B023
            async with asyncio.timeout(_CHECK_TIMEOUT):
                await self._remove_all("the namespace is being deleted")

    async def _call_off_all(self, store: OperationStore[Any]) -> None:
        async def call_off(document: Document) -> None:
            if document.namespace:
                await store.records.delete(document, even_if_changed=True, catch_up=0)
            else:  # it outlasts the namespace, and may be someone's own
                with contextlib.suppress(ProblemError):
                    await store.cancel(document.name, "uninstall")

        await for_each(_finalized_in(store), call_off, at_once=8)

    async def after_stopping(self) -> None:
        """In a rollback, the last replica of this release hands the Lease to one of the first."""
        if self._finalized():
            with contextlib.suppress(KubeError, TimeoutError):
                await self._leadership.until_another_leads(_SUCCESSOR_PATIENCE)
                async with asyncio.timeout(_CHECK_TIMEOUT):
                    await self._remove_after_downgrade()

    async def _remove_after_downgrade(self) -> None:
        if self._finalized() and await self._leadership.first_release_leads():
            await self._remove_all("the first release leads, and does not know it")

    async def _is_uninstalling(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_TIMEOUT):
                return bool(self._finalized()) and await namespace_is_terminating(
                    self._client, self._namespace
                )
        return False

    async def _remove_all(self, why: str) -> None:
        async def remove(entry: tuple[RecordStore[Document], Document]) -> None:
            records, name = entry[0], entry[1].name
            while (document := await records.read(name)) and _has_ours(document):
                with contextlib.suppress(Conflict):
                    await remove_finalizer(records, document)
                    # The status is the last trace of any cordon or surge that is left.
                    log.warning(
                        "removed a finalizer", operation=name, why=why, status=document.status.decode()
                    )
                    return

        await for_each(self._finalized(), remove, at_once=8)

    def _finalized(self) -> list[tuple[RecordStore[Document], Document]]:
        return [(store.records, each) for store in self._stores for each in _finalized_in(store)]


def _finalized_in(store: OperationStore[Any]) -> list[Document]:
    return [each for each in store.documents if _has_ours(each) and each.name in store.summaries]


def _has_ours(document: Document) -> bool:
    return FINALIZER in document.finalizers
