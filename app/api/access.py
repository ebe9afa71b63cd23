"""Each route names the right that it needs, and that is checked before its input is even read."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from msgspec.structs import replace
from starlette.background import BackgroundTask

from app.api.capacity import NO_ANSWER, read_deadline
from app.api.inputs import check_input
from app.api.internals import query_parameters, takes_body
from app.api.problems import documented, respond
from app.api.reviewer import Caller
from app.api.services import services
from app.common.problems import Forbidden, ProblemError, ReadOnly, Unavailable
from app.kube.errors import KubeError
from app.kube.reviews import API_GROUP, Authorize, PathRight, Right

F = TypeVar("F")
Locate = Callable[[Request], Awaitable[str | None]]
_UNHURRIED: set[object] = set()
# By resource and verb, every right that a route needs, and whether having it in one namespace can be enough.
ROUTE_RIGHTS: dict[tuple[str, str], bool] = {}
_FOR_TEAMS: dict[object, Locate | None] = {}


def needs(verb: str, resource: str, *, errors: tuple[int, ...] = ()) -> dict[str, Any]:
    """Options for a route: its right, which the OpenAPI document shows too, and its error answers."""
    return {
        "openapi_extra": {"security": [{"bearer": []}], "x-right": {"verb": verb, "resource": resource}},
        "responses": documented(*{400, 401, 403, 413, 422, 429, 503, *errors}),
    }


def needs_only_a_token() -> dict[str, Any]:
    options = needs("get", "")
    options["openapi_extra"]["x-right"] = None
    return options


def sets_own_deadlines(endpoint: F) -> F:
    """For a read that may rightly take long, or that asks only the cache and so cannot hang with the API server."""
    _UNHURRIED.add(endpoint)
    return endpoint


def open_to_teams(locate: Locate | None = None) -> Callable[[F], F]:
    """The route's right is also enough in one namespace: that of `?namespace=`, or the one that `locate` finds.

    The route must then keep to that namespace, which `team_of` gives it.
    """

    def note(endpoint: F) -> F:
        _FOR_TEAMS[endpoint] = locate
        return endpoint

    return note


def team_of(request: Request) -> str | None:
    return request.scope.get("team")


async def _require_of_team(
    request: Request, right: Right, namespace: str | None, locate: Locate | None
) -> None:
    if namespace:
        await require(request, replace(right, namespace=namespace[:64]))
        request.scope["team"] = namespace
        return None
    try:
        await require(request, right)
    except Forbidden as refusal:
        with contextlib.suppress(Forbidden):
            if locate and (found := await locate(request)):
                return await _require_of_team(request, right, found, None)
        # The same whatever was found, or it would show what exists in other namespaces.
        hint = "for what is confined to that namespace" if locate else "with ?namespace="
        raise Forbidden(f"{refusal} The right in one namespace is enough only {hint}.") from None


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared = (self.openapi_extra or {})["x-right"]  # a route that names none cannot be added
        verb, resource = (declared["verb"], declared["resource"]) if declared else ("get", "")
        parameters, has_body = query_parameters(self), takes_body(self)
        unhurried = "wait" in parameters or self.endpoint in _UNHURRIED
        if declared:
            namespaced = self.endpoint in _FOR_TEAMS or "tenant" in parameters or "{tenant}" in self.path
            ROUTE_RIGHTS[resource, verb] = namespaced or ROUTE_RIGHTS.get((resource, verb), False)

        async def guarded(request: Request) -> Response:
            service = services(request)
            tenant = request.path_params.get("tenant") or (
                request.query_params.get("tenant", "") if "tenant" in parameters else ""
            )
            # It has not been validated yet, and no namespace has a name this long.
            right = Right(verb, API_GROUP, resource, namespace=tenant[:64])
            if self.endpoint in _FOR_TEAMS:
                namespace = request.query_params.get("namespace") if "namespace" in parameters else None
                await _require_of_team(request, right, namespace, _FOR_TEAMS[self.endpoint])
            else:
                await require(request, right if declared else None)
            body = b"" if request.method == "GET" else await request.body()
            await service.capacity.turn()
            check_input(request, parameters, body, takes_body=has_body)
            if verb not in ("get", "list"):
                return await _answer_write(request, asyncio.create_task(handle(request), name="write"))
            if unhurried:
                return await handle(request)
            async with read_deadline():
                return await handle(request)

        return guarded


async def _answer_write(request: Request, write: asyncio.Task[Response]) -> Response:
    """If the API server freezes, the caller is told at once. The write goes on, so it is never left half done."""
    try:
        if not await services(request).freezes.freezes_during(write):
            return write.result()
    except asyncio.CancelledError:
        write.cancel()
        await asyncio.gather(write, return_exceptions=True)
        raise

    async def finish() -> None:
        with contextlib.suppress(ProblemError, KubeError):
            await write

    problem = Unavailable(f"{NO_ANSWER} The request may still take effect.").problem
    response = respond(problem, {"Connection": "close"})
    response.background = BackgroundTask(finish)  # the request keeps its share of the capacity until then
    return response


async def require(request: Request, right: Right | PathRight | None) -> None:
    """Find out who is calling, and raise unless they have the right."""
    reviewer = services(request).reviewer
    found = await reviewer.identify(request.headers.get("authorization"), request.scope.get("client"))
    request.scope["caller"] = found
    if right:
        await reviewer.require(found, right)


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
