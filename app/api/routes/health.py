"""The service's own condition."""

import itertools
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse

from app import __version__
from app.api.access import guarded_router, needs, require
from app.api.problems import documented
from app.api.services import services
from app.cache.cache import staleness
from app.common.models import Output
from app.common.problems import Unavailable
from app.kube.reviews import PathRight

router = guarded_router("Service")
open_router = APIRouter(tags=["Service"])


class Health(Output):
    status: Literal["ok"] = "ok"


class CacheStatus(Output):
    kind: str
    count: int
    fresh: bool
    reason: str | None
    """Why it is not fresh."""


class DisabledFeature(Output):
    name: str
    reason: str


class Status(Output):
    version: str
    cluster: str
    identity: str
    leader: bool
    """True on the replica that executes."""
    standby_reason: str | None
    """Why this replica would not lead even if the Lease were free."""
    read_only: bool
    caches: list[CacheStatus]
    disabled_features: list[DisabledFeature]
    """What is off because the service lacks a right or a CRD."""
    unreadable: list[str]
    """Names up to 100 objects that cannot be read, and says why. They are never deleted or evicted."""


@open_router.get("/healthz")
async def get_health() -> Health:
    """The process is alive. Never depends on the API server."""
    return Health()


@open_router.get("/readyz", responses=documented(503))
async def get_readiness(request: Request) -> Health:
    """The core kinds have been synced, leader or not."""
    if why := services(request).why_not_ready():
        raise Unavailable(f"Not ready, because {why}.")
    return Health()


@open_router.get("/metrics", response_class=PlainTextResponse, responses=documented(401, 403, 429, 503))
async def get_metrics(request: Request) -> Response:
    """Needs a token only with `CARETAKER_METRICS_AUTH=kubernetes`: one that may get the URL `/metrics`."""
    if services(request).settings.metrics_auth == "kubernetes":
        await require(request, PathRight("get", "/metrics"))
    return Response(generate_latest(services(request).metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/status", **needs("get", "status"))
async def get_status(request: Request) -> Status:
    service = services(request)
    unreadable = (
        service.drains.store.why_unreadable(),
        service.maintenances.store.why_unreadable(),
        service.cleanups.store.why_unreadable(),
        service.restores.store.why_unreadable(),
        service.cache.unreadable(),
    )
    return Status(
        version=__version__,
        cluster=service.cluster,
        identity=service.leadership.identity,
        leader=service.leadership.leading,
        standby_reason=service.leadership.standby_reason,
        read_only=service.settings.read_only,
        disabled_features=[
            DisabledFeature(name=name, reason=reason) for name, reason in service.disabled_features().items()
        ],
        caches=[
            CacheStatus(kind=kind, count=sum(map(len, stores)), fresh=why is None, reason=why)
            for kind, stores in service.cache.by_name().items()
            for why in [staleness(*stores)]
        ],
        unreadable=list(itertools.islice(itertools.chain(*unreadable), 100)),
    )
