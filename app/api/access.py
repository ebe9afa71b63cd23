"""Each route names the right that it needs, and that is checked before its input is even read."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from app.api.problems import documented
from app.api.reviewer import Caller
from app.api.services import services
from app.common.models import suggest
from app.common.problems import Invalid, ReadOnly
from app.kube.reviews import Authorize, Right

API_GROUP = "api.caretaker.internal"
_NO_BODY = (b"", b"{}", b"null")


def needs(verb: str, resource: str, *, errors: tuple[int, ...] = ()) -> dict[str, Any]:
    """Options for a route: its right, which the OpenAPI document shows too, and its error answers."""
    return {
        "openapi_extra": {"security": [{"bearer": []}], "x-right": {"verb": verb, "resource": resource}},
        "responses": documented(400, 401, 403, 413, 422, 503, *errors),
    }


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared = (self.openapi_extra or {})["x-right"]  # a route that names none cannot be added
        verb, resource = declared["verb"], declared["resource"]
        dependants = [self.dependant, *self.dependant.dependencies]
        parameters = [parameter.alias for each in dependants for parameter in each.query_params]
        by_query = "tenant" in parameters
        takes_body = self.body_field is not None

        async def guarded(request: Request) -> Response:
            reviewer = services(request).reviewer
            identified = request.scope["caller"] = await reviewer.identify(
                request.headers.get("authorization")
            )
            tenant = request.path_params.get("tenant") or (
                request.query_params.get("tenant", "") if by_query else ""
            )
            await reviewer.require(identified, Right(verb, API_GROUP, resource, namespace=tenant))
            await _refuse_stray_input(request, parameters, takes_body)
            return await handle(request)

        return guarded


async def _refuse_stray_input(request: Request, parameters: list[str], takes_body: bool) -> None:
    """The framework would ignore these, and `?dryRun=true` must not start a real drain."""
    for name in request.query_params if request.scope["query_string"] else ():
        if name not in parameters:
            raise _invalid(ascii(name[:100])[1:-1], f"unknown query parameter; {suggest(name, parameters)}")
    if not takes_body and request.method != "GET" and (await request.body()).strip() not in _NO_BODY:
        raise _invalid("body", "this route takes no body")


def _invalid(field: str, message: str) -> Invalid:
    return Invalid(f"{field}: {message}", errors=[{"field": field, "message": message}])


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
