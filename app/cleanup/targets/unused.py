"""Objects with live lists of their referrers, for the rule `unused`."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime

from app.cache.kinds import PODS
from app.cache.records.base import Record
from app.cache.records.pods import Pod
from app.cleanup.items import Item
from app.cleanup.limits import Survey
from app.cleanup.references.conventions import SYSTEM_NAMESPACES
from app.cleanup.references.index import CLAIMS, SECRETS, References
from app.cleanup.rules.unused import Unused, ViewWithReferences
from app.cleanup.targets.base import ObjectCandidate
from app.cleanup.targets.objects import ObjectTarget
from app.cleanup.targets.referrers import Search
from app.common.tasks import in_slices
from app.common.times import EARLIEST, after
from app.kube.client import KubeClient
from app.kube.errors import Conflict

_SHARED_FOR = 1.0  # or as long as the lists took, so that a large cluster is not listed without end
_TIME_TO_SEND = 1.0


class UnusedTarget(ObjectTarget):
    rule: Unused
    view: ViewWithReferences

    async def open(self) -> None:
        await super().open()
        stores = {name: self.view[name] for name in self.rule.targets()}
        self.view = self.evidence = ViewWithReferences(stores, self.graph, self.dependencies.app_id)
        self._searching = asyncio.Lock()
        self._warnings: list[str] = []
        self._next_search = EARLIEST  # for surveys
        self._confirms_until = float("-inf")  # for deletions
        self.view.mounted_at = {}
        if self.observer.period and CLAIMS in self.removable:
            pods = self.exit_stack.enter_context(self.dependencies.cache.watching(PODS))
            self.exit_stack.enter_context(self.dependencies.confine(pods).subscribed(self._on_pod_change))

    def _on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        """A build's pod can come and go between two lists, and its claim is in use all the same."""
        if (pod := new or old) and pod.claims:
            for name in pod.claims:
                if (claim := self.removable[CLAIMS].get(pod.namespace, name)) and self.selects(claim):
                    self.view.mounted_at[claim.uid] = self.dependencies.clock.now()
                    if not self.view.references.why_kept(claim):
                        self.observer.wake()

    async def candidates(self, survey: Survey) -> AsyncIterator[list[ObjectCandidate]]:
        """A reaper wakes for every change of a candidate, and lists again only if it must."""
        now = self.dependencies.clock.now()
        if now >= self._next_search or await self._has_newcomers(now):
            await self._search(self.dependencies.client, to_confirm=False)
        self._confirms_until = float("-inf")  # only lists that begin after this survey confirm it
        survey.look_again(self._next_search)
        survey.warnings += self._warnings
        for name in SYSTEM_NAMESPACES:
            if name in self.rule.namespaces:
                survey.warnings.append(f"Nothing in {name} is removed: it is used from outside any pod.")
        async for some in super().candidates(survey):
            yield some

    async def read(self, item: Item, *, changed: bool = False) -> ObjectCandidate:
        await self.renew_lists(self.dependencies.client)  # here it holds no request slot
        return await super().read(item, changed=changed)

    def require_recent_lists(self) -> None:
        if self.dependencies.clock.monotonic() > self._confirms_until + _TIME_TO_SEND:
            raise Conflict(409, "the lists of its referrers have grown old")

    async def renew_lists(self, reserved: KubeClient) -> None:
        """Removals that ask together share the result."""
        clock = self.dependencies.clock
        if clock.monotonic() < self._confirms_until:
            return
        async with self._searching:
            if (began := clock.monotonic()) >= self._confirms_until:
                await self._search(reserved, to_confirm=True)
                ended = clock.monotonic()
                self._confirms_until = ended + max(_SHARED_FOR, ended - began)

    async def _search(self, client: KubeClient, *, to_confirm: bool) -> None:
        found, began, now = References(), time.monotonic(), self.dependencies.clock.now()
        self._next_search = EARLIEST  # if this search fails, the last one must not hide that
        async for kind, records in self._selected():
            for record in records:
                found.look_for(kind, record)
        search = Search(self.dependencies, client, found, SECRETS in self.removable)
        try:
            if found.searched:
                await search.run(self.rule.ignore_kinds, pods_last=to_confirm)
        finally:
            self.observer.listing_time.spend(began, time.monotonic())
        self.view.references, self._warnings = found, search.warnings
        self.view.mounted_at = {
            uid: at for uid, at in self.view.mounted_at.items() if now < after(at, self.rule.min_age)
        }
        self._next_search = after(now, self.observer.period or self.rule.default_every)

    async def _has_newcomers(self, now: datetime) -> bool:
        """Whether the last search left out an object that is old enough to go."""
        searched, born_by = self.view.references.searched, after(now, -self.rule.min_age)
        async for _, records in self._selected():
            if any(each.uid not in searched and each.created_at <= born_by for each in records):
                return True
        return False

    async def _selected(self) -> AsyncIterator[tuple[str, list[Record]]]:
        for kind, store in self.removable.items():
            async for records in in_slices(self.in_scope(store)):
                yield kind, [each for each in records if self.selects(each)]
