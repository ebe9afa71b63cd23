"""Each route names the right that it needs, and that is checked before its input is even read."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.background import BackgroundTask

from app.api.capacity import NO_ANSWER, read_deadline
from app.api.inputs import check_input
from app.api.internals import query_parameters, takes_body
from app.api.problems import documented, respond
from app.api.reviewer import Caller
from app.api.services import services
from app.common.problems import ProblemError, ReadOnly, Unavailable
from app.kube.errors import KubeError
from app.kube.reviews import API_GROUP, Authorize, PathRight, Right

F = TypeVar("F")
_UNHURRIED: set[object] = set()


def needs(verb: str, resource: str, *, errors: tuple[int, ...] = ()) -> dict[str, Any]:
    """Options for a route: its right, which the OpenAPI document shows too, and its error answers."""
    return {
        "openapi_extra": {"security": [{"bearer": []}], "x-right": {"verb": verb, "resource": resource}},
        "responses": documented(*{400, 401, 403, 413, 422, 429, 503, *errors}),
    }


def sets_own_deadlines(endpoint: F) -> F:
    """For a read that may rightly take long, which must not be taken for a hanging API server."""
    _UNHURRIED.add(endpoint)
    return endpoint


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        declared = (self.openapi_extra or {})["x-right"]  # a route that names none cannot be added
        verb, resource = declared["verb"], declared["resource"]
        parameters, has_body = query_parameters(self), takes_body(self)
        unhurried = "wait" in parameters or self.endpoint in _UNHURRIED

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
            if verb not in ("get", "list"):
                return await _answer_write(request, asyncio.create_task(handle(request), name="write"))
            async with contextlib.nullcontext() if unhurried else read_deadline():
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
