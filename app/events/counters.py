"""The metrics that count events."""

from typing import cast

from app.common.metrics import Metrics
from app.events.event import Event


def count(metrics: Metrics, event: Event) -> None:
    match event:
        case Event(action="finish"):
            kind = event.kind.lower()
            metrics.operations.labels(kind, event.outcome).inc()
            metrics.operation_seconds.labels(kind).observe(cast(float, event.details["seconds"]))
        case Event(action="act"):
            metrics.actions.labels(event.reason, event.outcome).inc()
        case Event(action="trigger"):
            metrics.trigger_episodes.labels(event.reason, event.outcome).inc()
        case Event(action="evict" | "delete", rule="drain"):
            metrics.evictions.labels(event.outcome).inc()
        case Event(rule="externalApp"):
            pass  # the service's own objects, which no rule chose
        case Event(action="delete" | "vanish", outcome="deleted"):
            metrics.deleted.labels(event.kind, event.rule, event.reason).inc()
