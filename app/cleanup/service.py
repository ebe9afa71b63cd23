"""What callers can ask about cleanups and reapers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from app.cache.cache import require_fresh
from app.cleanup.items import BATCH_SIZE, Item, unpack
from app.cleanup.limits import OVERRIDE
from app.cleanup.models import Cleanup, CleanupRequest, NotAPreview, PreviewOutdated, ReaperView
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.reapers.records import ReaperRecords
from app.cleanup.targets.base import RuleDependencies
from app.common.metrics import Metrics
from app.common.problems import Busy, Invalid, NotFound, ReadOnly
from app.kube.discovery import UnknownKind
from app.kube.resources import own_resource
from app.kube.reviews import API_GROUP, Authorize, Right
from app.operations.store import OperationStore

CLEANUPS = own_resource("cleanups", "Cleanup")
LONG_READS_AT_ONCE = 2


class CleanupService:
    def __init__(
        self,
        store: OperationStore[Cleanup],
        dependencies: RuleDependencies,
        reapers: Mapping[str, Reaper],
        records: ReaperRecords,
        metrics: Metrics,
    ) -> None:
        self.store = store
        self._dependencies = dependencies
        self._reapers = reapers
        self._records = records
        self._long_reads = asyncio.Semaphore(LONG_READS_AT_ONCE)
        for reaper in reapers.values():
            records.store.follow(reaper.on_record_change)
        metrics.computed(
            "reaper_halted",
            "Whether a limit or unknown evidence keeps a reaper from deleting.",
            ["reaper"],
            lambda: [([name], reaper.why_halted is not None) for name, reaper in reapers.items()],
        )

    async def start(
        self, request: CleanupRequest, user: str, key: str | None, authorize: Authorize
    ) -> Cleanup:
        async def build(cleanup_id: str) -> Cleanup:
            return await self._authorized(cleanup_id, request, None, user, authorize)

        return await self.store.accept(user, key, lambda c: (c.request, c.preview) == (request, None), build)

    async def apply(self, preview_id: str, user: str, key: str | None, authorize: Authorize) -> Cleanup:
        async def build(cleanup_id: str) -> Cleanup:
            preview = await self._applicable(preview_id)
            request = preview.request.model_copy(update={"dry_run": False})
            return await self._authorized(cleanup_id, request, preview, user, authorize)

        return await self.store.accept(user, key, lambda cleanup: cleanup.preview == preview_id, build)

    async def _applicable(self, preview_id: str) -> Cleanup:
        preview = await self.store.get(preview_id)
        if not preview.dry_run:
            raise NotAPreview(f"{preview_id} was not a preview.")
        if preview.state != "succeeded":
            raise NotAPreview(f"{preview_id} is {preview.state}.")
        await self.store.require_attachment(preview_id)
        name = preview.request.reaper
        if name and (name not in self._reapers or self._reapers[name].config.rule != preview.rule):
            raise PreviewOutdated(f"The reaper {name} has changed since {preview_id}. Make a new preview.")
        return preview

    async def _authorized(
        self,
        cleanup_id: str,
        request: CleanupRequest,
        preview: Cleanup | None,
        user: str,
        authorize: Authorize,
    ) -> Cleanup:
        """The cleanup to store, if the caller's own rights cover it."""
        rule = request.rule or self._reaper(request.reaper or "").config.rule
        if self._dependencies.read_only and not request.dry_run:
            raise ReadOnly
        if request.reaper is None:
            try:
                await authorize(await rule.rights(self._dependencies.discovery))
            except UnknownKind as error:
                raise Invalid(f"The rule cannot run: {error}.") from error
        elif not request.dry_run and self._overrides_reaper(request.reaper, preview):
            await authorize([Right("update", API_GROUP, "reapers", name=request.reaper)])
        return Cleanup(
            id=cleanup_id,
            request=request,
            rule=rule,
            dry_run=request.dry_run,
            preview=preview.id if preview else None,
            requested_by=user,
        )

    def _overrides_reaper(self, name: str, preview: Cleanup | None) -> bool:
        """Whether the cleanup could delete what the reaper would not delete by itself."""
        reaper = self._reapers[name]
        if not reaper.config.armed or not self._records.store.fresh or self._records.paused_by(name):
            return True
        if reaper.config.warn_before or reaper.config.max_deletions_per_hour:  # a cleanup heeds neither
            return True
        if preview is None:
            return bool(reaper.halt_reason) and not reaper.config.rule.doubts_halt_cleanups
        # Applying a preview overrides the limits, and one that met a limit has a warning.
        # It also stands in for the reaper's own watch over what has not yet matched for long enough.
        too_early = reaper.config.match_for and preview.counts.get("pending")
        met_limit = any(OVERRIDE in warning for warning in preview.warnings)
        return bool(met_limit or reaper.halt_reason or too_early)

    @contextlib.asynccontextmanager
    async def items(self, cleanup_id: str) -> AsyncIterator[list[Item]]:
        """A long list takes megabytes while it is in use, so its readers take turns."""
        is_long = sum((await self.store.get(cleanup_id)).counts.values()) > BATCH_SIZE
        async with self.long_read() if is_long else contextlib.nullcontext():
            yield unpack(await self.store.attachment(cleanup_id))

    @contextlib.asynccontextmanager
    async def long_read(self) -> AsyncIterator[None]:
        """The wait ends before the route's deadline, whose answer would blame the API server."""
        try:
            async with asyncio.timeout(2):
                await self._long_reads.acquire()
        except TimeoutError:
            raise Busy("Many long lists of items are being read. Try again shortly.") from None
        try:
            yield
        finally:
            self._long_reads.release()

    async def reapers(self) -> list[ReaperView]:
        return [await self.reaper(name) for name in sorted(self._reapers)]

    async def reaper(self, name: str) -> ReaperView:
        reaper = self._reaper(name)
        # Once synced it answers through any outage: that is when people need to know why it is halted.
        if not self._records.store.lists:
            await require_fresh(self._records.store)
        return reaper.view()

    async def set_paused(self, name: str, user: str | None) -> ReaperView:
        reaper = self._reaper(name)
        await self._records.set_paused(name, user)
        return reaper.view()

    def _reaper(self, name: str) -> Reaper:
        if name not in self._reapers:
            raise NotFound(f"There is no reaper {name}. Configured: {', '.join(self._reapers) or 'none'}.")
        return self._reapers[name]
