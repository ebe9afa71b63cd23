"""What callers can ask about restores."""

import asyncio
import contextlib

import msgspec

from app.common.problems import ReadOnly
from app.common.tasks import Signal
from app.history.journal import Unread
from app.history.restores.access import NO_IMPERSONATION, acting_as
from app.history.restores.models import Identity, Restore, RestoreRequest
from app.history.restores.selection import select
from app.history.restores.store import RestoreStore
from app.history.restores.volumes import DATA_LOSS, VolumeKeeper
from app.history.service import History
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.reviews import API_GROUP, Authorize, Right, User, review_own_access
from app.settings import Settings

_ASK_AGAIN_AFTER = 60.0
# Every caller is in this group, however narrowly the right is granted.
_IMPERSONATE = Right("impersonate", "", "groups", name="system:authenticated")


class RestoreService:
    def __init__(
        self,
        store: RestoreStore,
        history: History,
        volumes: VolumeKeeper,
        client: KubeClient,
        settings: Settings,
    ) -> None:
        self.store = store
        self.long_reads = asyncio.Semaphore(2)  # a long list of items takes megabytes while it is in use
        self._history = history
        self._volumes = volumes
        self._client = client
        self._read_only = settings.read_only
        self._checks_tokens = settings.auth != "none"
        self._missing_rights: dict[str, str] = {}
        self._asked_at = float("-inf")
        self._is_outdated = Signal()

    async def start(
        self,
        request: RestoreRequest,
        namespace: str | None,
        user: User,
        key: str | None,
        authorize: Authorize,
    ) -> Restore:
        async def build(restore_id: str) -> Restore:
            if self._read_only and not request.dry_run:
                raise ReadOnly
            await authorize([Right("list", API_GROUP, "history", namespace=namespace or "")])
            restore = Restore(
                id=restore_id,
                request=request,
                namespace=namespace,
                dry_run=request.dry_run,
                requested_by=user.username,
                created_at=self.store.clock.now(),
                caller=Identity(**msgspec.structs.asdict(user)) if self._checks_tokens else None,
            )
            await acting_as(self._client, restore.caller)
            async with contextlib.aclosing(select(self._history, restore, Unread())) as entries:
                await anext(entries)  # or it raises that there are none
            return restore

        return await self.store.if_on().accept(
            user.username, key, lambda each: (each.request, each.namespace) == (request, namespace), build
        )

    def disabled_features(self) -> dict[str, str]:
        """An old answer is renewed for the next caller. While nobody asks, no request is made."""
        if self.store.clock.monotonic() - self._asked_at > _ASK_AGAIN_AFTER:
            self._is_outdated()
        return self._missing_rights | ({"restores": self.store.off} if self.store.off else {})

    async def watch_rights(self) -> None:
        """So that an operator learns of a missing right before the day on which it is needed."""
        while True:
            self._asked_at = self.store.clock.monotonic()
            with contextlib.suppress(KubeError):
                missing = {}
                if self._checks_tokens and not await review_own_access(self._client, _IMPERSONATE):
                    missing["restores"] = NO_IMPERSONATION.format("anyone")
                if not await self._volumes.may_patch():
                    missing["keepVolumes"] = DATA_LOSS
                self._missing_rights = missing
            await self._is_outdated.wait()
