"""What callers can ask about cleanups and reapers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from app.cache.cache import require_fresh
from app.cleanup.items import BATCH_SIZE, Item, unpack
from app.cleanup.limits import OVERRIDE
from app.cleanup.models import (
    Cleanup,
    CleanupRequest,
    NotAPreview,
    PreviewOutdated,
    ReaperConfig,
    ReaperView,
    namespace_of_reaper,
)
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.reapers.records import ReaperRecord, ReaperRecords
from app.cleanup.scope import scoped_rights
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
        records.store.follow(self._on_record_change)
        metrics.computed(
            "reaper_halted",
            "Whether a limit or unknown evidence keeps a reaper from deleting.",
            ["reaper"],
            lambda: [
                ([name], reaper.why_halted is not None)
                for name, reaper in reapers.items()
                if not namespace_of_reaper(name)  # teams must not choose labels
            ],
        )

    def _on_record_change(self, old: ReaperRecord | None, new: ReaperRecord | None) -> None:
        if (record := new or old) and (reaper := self._reapers.get(record.name)):
            reaper.on_record_change(old, new)

    async def start(
        self,
        request: CleanupRequest,
        user: str,
        key: str | None,
        authorize: Authorize,
        team: str | None = None,
    ) -> Cleanup:
        async def build(cleanup_id: str) -> Cleanup:
            return await self._authorized(cleanup_id, request, None, user, authorize, team)

        return await self.store.accept(user, key, lambda c: (c.request, c.preview) == (request, None), build)

    async def apply(self, preview_id: str, user: str, key: str | None, authorize: Authorize) -> Cleanup:
        async def build(cleanup_id: str) -> Cleanup:
            preview = await self._applicable(preview_id)
            request = preview.request.model_copy(update={"dry_run": False})
            return await self._authorized(cleanup_id, request, preview, user, authorize, preview.namespace)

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
        team: str | None,
    ) -> Cleanup:
        """The cleanup to store, if the caller's own rights cover it."""
        rule = request.rule or self._reaper(request.reaper or "").config.rule
        if self._dependencies.read_only and not request.dry_run:
            raise ReadOnly
        # A policy's account lends its rights to nobody, so naming a policy is like sending its rule.
        if request.reaper is None or self._reapers[request.reaper].policy:
            discovery = self._dependencies.discovery
            try:
                rights = await rule.rights(discovery)
                await authorize(await scoped_rights(rule, rights, team, discovery) if team else rights)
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
            namespace=team,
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

    def reaper_configs(self) -> list[ReaperConfig]:
        return [reaper.config for reaper in self._reapers.values()]

    async def reapers(self, namespace: str | None = None) -> list[Reaper]:
        if self._reapers:
            await self._until_records_are_known()
        return [
            each for name, each in self._reapers.items() if namespace in (None, namespace_of_reaper(name))
        ]

    async def reaper(self, name: str) -> ReaperView:
        reaper = self._reaper(name)
        await self._until_records_are_known()
        return reaper.view()

    async def _until_records_are_known(self) -> None:
        # Once synced it answers through any outage: that is when people need to know why it is halted.
        if not self._records.store.lists:
            await require_fresh(self._records.store)

    async def set_paused(self, name: str, user: str | None) -> ReaperView:
        reaper = self._reaper(name)
        await self._records.set_paused(name, user)
        return reaper.view()

    def _reaper(self, name: str) -> Reaper:
        if name in self._reapers:
            return self._reapers[name]
        if namespace := namespace_of_reaper(name):
            advice = (
                f"If the policy exists, `kubectl get reaperpolicies -n {namespace}` says why it is not run."
            )
            raise NotFound(f"There is no reaper {name}. {advice}")
        configured = [each for each in self._reapers if not namespace_of_reaper(each)]
        raise NotFound(f"There is no reaper {name}. Configured: {', '.join(configured) or 'none'}.")
