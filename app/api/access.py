"""Each route names the right that it needs, and that is checked before its input is even read."""

import contextlib
import functools
from collections.abc import Callable, Coroutine
from typing import Any, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from app.api.capacity import read_deadline
from app.api.inputs import check_input
from app.api.internals import query_parameters, takes_body
from app.api.problems import documented
from app.api.reviewer import Caller
from app.api.services import services
from app.common.problems import ReadOnly
from app.kube.reviews import Authorize, PathRight, Right

API_GROUP = "api.caretaker.internal"


def needs(verb: str, resource: str, *, errors: tuple[int, ...] = ()) -> dict[str, Any]:
    """Options for a route: its right, which the OpenAPI document shows too, and its error answers."""
    return {
        "openapi_extra": {"security": [{"bearer": []}], "x-right": {"verb": verb, "resource": resource}},
        "responses": documented(*{400, 401, 403, 413, 422, 429, 503, *errors}),
    }


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared = (self.openapi_extra or {})["x-right"]  # a route that names none cannot be added
        verb, resource = declared["verb"], declared["resource"]
        parameters, has_body = query_parameters(self), takes_body(self)
        is_read = (
            verb in ("get", "list") and "wait" not in parameters
        )  # one that waits sets its own deadlines

        async def guarded(request: Request) -> Response:
            service = services(request)
            tenant = request.path_params.get("tenant") or (
                request.query_params.get("tenant", "") if "tenant" in parameters else ""
            )
            # It has not been validated yet, and no namespace has a name this long.
            await require(request, Right(verb, API_GROUP, resource, namespace=tenant[:64]))
            body = b"" if request.method == "GET" else await request.body()
            await service.capacity.turn()
            check_input(request, parameters, body, takes_body=has_body)
            async with read_deadline() if is_read else contextlib.nullcontext():
                return await handle(request)

        return guarded


async def require(request: Request, right: Right | PathRight) -> None:
    """Find out who is calling, and raise unless they have the right."""
    reviewer = services(request).reviewer
    request.scope["caller"] = await reviewer.identify(request.headers.get("authorization"), request.client)
    await reviewer.require(caller(request), right)


def guarded_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], route_class=_GuardedRoute)


def caller(request: Request) -> Caller:
    return cast(Caller, request.scope["caller"])


def authorizer(request: Request) -> Authorize:
    """For features that check the caller's own rights, so that nobody borrows the service's."""
    return functools.partial(services(request).reviewer.require_all, caller(request))


def refuse_if_read_only(request: Request) -> None:
    if services(request).settings.read_only:
        raise ReadOnly
