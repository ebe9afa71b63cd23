"""Removing a batch of items, in stages, with each deletion audited and counted once."""

import asyncio
import functools
import itertools
from collections.abc import Callable

from app.cleanup.items import Item
from app.cleanup.source import Result, Rule, Source
from app.common.metrics import Metrics
from app.common.tasks import Backoff, for_each
from app.events.event import Actor
from app.kube.errors import KubeError, WriteRefused

_ATTEMPTS = 5


class Engine:
    def __init__(self, metrics: Metrics, width: int) -> None:
        self._deleted = metrics.deleted
        self._free = width  # of the request slots that all cleanups and reapers share

    def start_series(self, rule: Rule, items: list[Item]) -> None:
        """A counter that first appears at one hides that deletion from `rate()`."""
        for kind, reason in {(item.kind, item.reason) for item in items if item.outcome != "kept"}:
            self._deleted.labels(kind, rule.type, reason)

    async def remove(
        self,
        source: Source,
        rule: Rule,
        items: list[Item],
        actor: Actor,
        done: Callable[[Item, Result], None],
    ) -> None:
        """Update each item with its outcome. Raises `NoEvidence` as soon as the evidence is lost."""

        async def remove_one(item: Item) -> None:
            result = await self._remove(source, item, actor)
            item.outcome, item.message = result.outcome, result.message
            item.reason, item.due_at = result.reason or item.reason, result.retry_at
            if result.sent and result.gone:
                result.gone.add_done_callback(functools.partial(_report_vanished, actor, item))
            done(item, result)

        for _, group in itertools.groupby(
            sorted(items, key=lambda item: item.stage), lambda item: item.stage
        ):
            stage = list(group)
            # Only part of what is free, so that a batch whose deletes hang leaves room for the others.
            share = min(max(self._free * 3 // 4, 1), len(stage))
            share = 0 if source.own_width else share
            self._free -= share
            try:
                await for_each(stage, remove_one, at_once=share or source.own_width)
            finally:
                self._free += share

    async def _remove(self, source: Source, item: Item, actor: Actor) -> Result:
        backoff = Backoff(0.2, 2)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                result = await source.remove(item, actor)
            except WriteRefused:
                raise
            except KubeError as error:
                result = Result("failed", f"Could not delete it: {error}"[:300], retry=error.passing)
            except asyncio.CancelledError:
                _audit(actor, item, Result("failed", "A delete may have been on its way."), "interrupted")
                raise
            if result.sent:
                _audit(actor, item, result, "accepted" if result.gone else result.outcome)
            if not (result.retry and attempts_left):
                break
            await backoff.wait()
        return result


def _report_vanished(actor: Actor, item: Item, gone: asyncio.Future[None]) -> None:
    if not gone.cancelled():
        _audit(actor, item, Result("deleted", action="vanish"), "deleted")


def _audit(actor: Actor, item: Item, result: Result, outcome: str) -> None:
    actor.report(
        result.action,
        kind=item.kind,
        namespace=item.namespace,
        name=item.name,
        uid=item.uid,
        reason=result.reason or item.reason,
        outcome=outcome,
        message=item.message if outcome == "accepted" else result.message,
        **result.details,
    )
