"""What the pipeline tells: a verdict as an item of a survey, and a removal as an event."""

import asyncio
from datetime import datetime

from app.cleanup.items import Item
from app.cleanup.rule import Rule
from app.cleanup.targets.base import Candidate, ObjectCandidate, Result
from app.cleanup.targets.deletion import going_since, why_still_there
from app.cleanup.verdicts import Keep, LookAgain, Remove, Unknown, Verdict
from app.common.times import after
from app.events.event import Actor

_STUCK_AFTER = 3.0


def describe(rule: Rule, candidate: Candidate, verdict: Unknown | LookAgain | Remove, now: datetime) -> Item:
    item = candidate.item()
    item.reason, item.stage = verdict.reason, rule.stage(item.resource)
    if isinstance(verdict, Unknown):
        item.message, item.due_at = verdict.why, verdict.until
    elif isinstance(candidate, ObjectCandidate) and (since := going_since(candidate, now, _STUCK_AFTER)):
        item.reason = verdict.reason or "Terminating"
        item.outcome = "stuck" if since <= after(now, -_STUCK_AFTER) else "pending"
        item.message = why_still_there(candidate.subject, candidate.store.kind.resource)
    elif isinstance(verdict, LookAgain):
        item.outcome, item.message, item.due_at = "pending", verdict.why, verdict.at
    else:
        item.outcome, item.message, item.due_at = "wouldDelete", verdict.message, verdict.not_before
        item.matched_since, item.match_for = now, verdict.match_for
    return item


def next_change(candidate: Candidate, verdict: Verdict, now: datetime) -> datetime | None:
    """When time alone changes what a survey says of it."""
    if isinstance(verdict, Keep | Unknown):
        return verdict.until if isinstance(verdict, Unknown) else None
    if since := going_since(candidate, now, _STUCK_AFTER):
        return after(since, _STUCK_AFTER) if since > after(now, -_STUCK_AFTER) else None
    return verdict.at if isinstance(verdict, LookAgain) else None


def report_vanished(actor: Actor, item: Item, gone: asyncio.Future[None]) -> None:
    if not gone.cancelled():
        report(actor, item, Result("deleted", action="vanish"), "deleted")


def report(actor: Actor, item: Item, result: Result, outcome: str) -> None:
    actor.report(
        result.action,
        result.node,
        result.freed,
        kind=item.kind,
        namespace=item.namespace,
        name=item.name,
        uid=item.uid,
        reason=result.reason or item.reason,
        outcome=outcome,
        message=item.message if outcome == "accepted" else result.message,
        **result.details,
    )
