"""Everything that routes may call, as the composition root hands it over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

from starlette.requests import Request

from app.api.capacity import Capacity, FreezeDetector
from app.api.reviewer import Reviewer
from app.api.streams import Streams
from app.apps.service import AppService
from app.cache.cache import Cache
from app.cleanup.idle.service import IdleLeases
from app.cleanup.service import CleanupService
from app.common.metrics import Metrics
from app.drain.service import DrainService
from app.events.notify.senders import Send
from app.history.restores.service import RestoreService
from app.history.service import History
from app.maintenance.service import MaintenanceService
from app.maintenance.triggers.trigger import Trigger
from app.operations.leadership import Leadership
from app.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    cluster: str
    metrics: Metrics
    cache: Cache
    leadership: Leadership
    reviewer: Reviewer
    capacity: Capacity
    freezes: FreezeDetector
    streams: Streams
    drains: DrainService
    maintenances: MaintenanceService
    triggers: list[Trigger]
    cleanups: CleanupService
    history: History
    restores: RestoreService
    idle_leases: IdleLeases
    apps: AppService | None
    senders: Mapping[str, Send]  # by the name of the receiver of notifications
    disabled_features: Callable[[], dict[str, str]]  # by name, why each is off
    why_not_ready: Callable[[], str | None]


def services(request: Request) -> Services:
    # A plain call instead of a dependency: resolving one costs as much as a whole cached read.
    return cast(Services, request.scope["app"].state["services"])
