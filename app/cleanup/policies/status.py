"""A policy's status. It is written only when it would differ, and less often the more often that is."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import structlog

from app.cleanup.models import ReaperTotals
from app.cleanup.policies.account import Account
from app.cleanup.policies.models import Policy, PolicyStatus, Refusal
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.reapers.records import ReaperRecords
from app.common.clock import Clock
from app.common.tasks import Signal, for_each
from app.common.times import format_time
from app.kube.client import JSON_PATCH, KubeClient
from app.kube.errors import KubeError, Rejected
from app.operations.models import MAX_WARNING_TEXT
from app.records.documents import fields_of

log = structlog.get_logger()

_CANDIDATES, _WARNINGS, _TEXT = 10, 5, 500
_SHORTEST_GAP, _LONGEST_GAP = 1.0, 60.0
_LONGEST_GAP_FOR_CONDITIONS = 5.0
_IN_ONE_ROUND = 20  # of one namespace, so that its flood of policies delays no other's status


@dataclass(eq=False)
class Applied:
    """One generation of a policy, and what has become of it."""

    policy: Policy  # its latest version
    refusal: Refusal | None = None  # why it has no reaper
    reaper: Reaper | None = None
    account: Account | None = None
    has_result: bool = False  # until then its status stays as it is, so that a restart writes nothing
    written_at: float = -math.inf
    gap: float = _SHORTEST_GAP

    @property
    def why_not_ready(self) -> Refusal | None:
        return self.account.refusal if self.account else self.refusal


def status_of(applied: Applied, totals: ReaperTotals, installation: str, now: datetime) -> dict[str, Any]:
    policy, refusal = applied.policy, applied.why_not_ready
    view = applied.reaper.view() if applied.reaper and not refusal else None
    conditions = {}
    if refusal:
        conditions = {"Ready": ("False", *refusal), "Halted": ("True", "NotReady", refusal.message)}
    elif view:
        if view.paused:
            conditions["Ready"] = "True", "Paused", f"{view.paused_by} paused it, so it only reports."
        else:
            conditions["Ready"] = (
                ("True", "Armed", "") if view.armed else ("True", "NotArmed", "It only reports.")
            )
        conditions["Halted"] = (
            ("True", "Halted", view.halt_reason) if view.halt_reason else ("False", "Running", "")
        )
    since = {
        (each.get("type"), each.get("status")): each.get("lastTransitionTime") for each in _conditions(policy)
    }
    status = PolicyStatus(
        installation=installation, observed_generation=policy.generation, conditions=[], totals=totals
    )
    if view:
        status.counts = view.counts
        status.candidates = [
            each.model_copy(update={"message": each.message[:_TEXT]})
            for each in view.candidates[:_CANDIDATES]
        ]
        status.warnings = [each[:MAX_WARNING_TEXT] for each in view.warnings[:_WARNINGS]]
    return status.model_dump(mode="json", exclude_none=True) | {
        "conditions": [
            {
                "type": name,
                "status": holds,
                "reason": reason,
                "message": message[: 2 * _TEXT],
                "observedGeneration": policy.generation,
                "lastTransitionTime": since.get((name, holds)) or format_time(now),
            }
            for name, (holds, reason, message) in conditions.items()
        ]
    }


def _conditions(policy: Policy) -> list[dict[str, Any]]:
    stored = (fields_of(policy.status) or {}).get("conditions")
    return [each for each in stored if isinstance(each, dict)] if isinstance(stored, list) else []


class StatusWriter:
    """It touches nothing but the status, so a GitOps tool sees no drift."""

    def __init__(self, client: KubeClient, records: ReaperRecords, installation: str, clock: Clock) -> None:
        self._client = client
        self._records = records
        self._installation = installation
        self._clock = clock
        self._due: dict[Applied, float] = {}  # when to look at each
        self._changed = Signal()

    def look_at(self, applied: Applied) -> None:
        if applied.has_result:
            self._due[applied] = applied.written_at + _SHORTEST_GAP
            self._changed()

    def forget(self, applied: Applied) -> None:
        applied.has_result = False
        self._due.pop(applied, None)

    async def run(self) -> None:
        while True:
            await self._records.store.until(lambda: self._records.store.fresh)  # the totals are there
            now, due = self._clock.monotonic(), defaultdict(list)
            for applied, at in self._due.items():
                if at <= now:
                    due[applied.policy.namespace].append(applied)
            await for_each(
                [each for own in due.values() for each in own[:_IN_ONE_ROUND]], self._update, at_once=4
            )
            await self._clock.sleep(0.1)
            soonest = min(self._due.values(), default=None)
            await self._clock.wait(
                self._changed, None if soonest is None else soonest - self._clock.monotonic()
            )

    async def _update(self, applied: Applied) -> None:
        if self._due.pop(applied, None) is None:
            return
        policy, now = applied.policy, self._clock.monotonic()
        status = status_of(
            applied, self._records.totals(policy.reaper), self._installation, self._clock.now()
        )
        if status == fields_of(policy.status):
            return
        is_news = [each["reason"] for each in status["conditions"]] != [
            each.get("reason") for each in _conditions(policy)
        ]
        due = applied.written_at + (min(applied.gap, _LONGEST_GAP_FOR_CONDITIONS) if is_news else applied.gap)
        if now < due:
            self._due[applied] = due
            return
        is_busy = now - applied.written_at < 2 * applied.gap
        applied.written_at, applied.gap = (
            now,
            min(2 * applied.gap, _LONGEST_GAP) if is_busy else _SHORTEST_GAP,
        )
        patch = [
            # Of two installations only one can take it, and an old leader's late write is refused.
            {"op": "test", "path": "/metadata/resourceVersion", "value": policy.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            await self._client.patch(
                f"{policy.resource.path(policy.namespace, policy.name)}/status", patch, JSON_PATCH
            )
        except KubeError as error:
            if not (isinstance(error, Rejected) and error.status in (404, 409, 422)):
                log.warning("could not write a policy's status", policy=policy.reaper, why=str(error))
            self.look_at(applied)
