"""The console's files, and the caller's rights, by which a client knows what to offer."""

import contextlib
import functools
from collections.abc import Iterable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from app import console
from app.api.access import ROUTE_RIGHTS, authorizer, caller, guarded_router, needs_only_a_token
from app.api.services import services
from app.common.models import Output, ShortName
from app.common.problems import Forbidden, NotFound
from app.common.tasks import for_each
from app.kube.reviews import API_GROUP, Right
from app.maintenance.config import BUILT_IN_ACTIONS

router = guarded_router("Service")
open_router = APIRouter(include_in_schema=False)

_files = functools.cache(console.read_files)


class CallerView(Output):
    name: str
    cluster_name: str
    """`CARETAKER_CLUSTER_NAME`. Without it, the host of the public address or of the API server."""
    read_only: bool
    rights: dict[str, list[str]]
    """The verbs that the caller has cluster-wide, by the resource in a route's `x-right`."""
    namespace_rights: dict[str, list[str]]
    """The further ones that the caller has in `namespace`, for routes that can keep to one namespace."""
    actions: list[str]
    """Those that the caller may use in a maintenance."""


@router.get("/caller", **needs_only_a_token())
async def get_caller(
    request: Request,
    namespace: Annotated[ShortName | None, Query(description="Also check the rights there.")] = None,
) -> CallerView:
    """Who you are, and which routes you may call. Any token that the cluster accepts will do."""
    service = services(request)
    everywhere = await _granted(request, (Right(verb, API_GROUP, name) for name, verb in ROUTE_RIGHTS))
    here = (
        Right(verb, API_GROUP, name, namespace=namespace)
        for (name, verb), namespaced in ROUTE_RIGHTS.items()
        if namespace and namespaced and Right(verb, API_GROUP, name) not in everywhere
    )
    actions = []
    if Right("get", API_GROUP, "maintenances") in everywhere:
        configured = (each for each in service.maintenances.actions if each not in BUILT_IN_ACTIONS)
        usable = await _granted(request, (Right("use", API_GROUP, "actions", name=n) for n in configured))
        actions = [*BUILT_IN_ACTIONS, *(each.name for each in usable)]
    settings = service.settings
    return CallerView(
        name=caller(request).name,
        cluster_name=settings.cluster_name or urlsplit(settings.public_url or service.cluster).hostname or "",
        read_only=settings.read_only,
        rights=_by_resource(everywhere),
        namespace_rights=_by_resource(await _granted(request, here)),
        actions=actions,
    )


async def _granted(request: Request, rights: Iterable[Right]) -> list[Right]:
    allowed = dict.fromkeys(rights, False)

    async def check(right: Right) -> None:
        with contextlib.suppress(Forbidden):
            await authorizer(request)([right])
            allowed[right] = True

    await for_each(list(allowed), check, at_once=4)
    return [right for right in allowed if allowed[right]]


def _by_resource(rights: list[Right]) -> dict[str, list[str]]:
    return {each.resource: [r.verb for r in rights if r.resource == each.resource] for each in rights}


@open_router.get("/ui")
async def to_console() -> RedirectResponse:
    return RedirectResponse("ui/")


@open_router.get("/ui/{path:path}")
async def get_console_file(path: str) -> Response:
    if path not in _files():
        raise NotFound("The console has no such file.")
    content, media_type = _files()[path]
    return Response(content, media_type=media_type, headers=console.HEADERS)
