"""Every error leaves as RFC 9457 problem details."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from app.cleanup.rules import RULES
from app.common.models import explain
from app.common.problems import TYPE_PREFIX, Invalid, Problem, ProblemError, Unavailable
from app.kube.errors import KubeError

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}
# Python's own phrases differ between its versions, and the stored document must not.
_MEANINGS = {
    400: "The body cannot be decoded",
    401: "No token, or one that the cluster refuses",
    403: "A right is missing, or the service is read-only",
    404: "Something that the request names does not exist",
    409: "The present state does not allow it",
    410: "The list of items was removed to save space",
    413: "The body is over 1 MiB",
    422: "The request is not valid",
    429: "A cap on stored work, or on what is served at once, is reached",
    503: "The cluster did not give the needed answer",
}


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: _answer(status) for status in sorted(statuses)}


def _answer(status: int) -> dict[str, Any]:
    answer: dict[str, Any] = {
        "description": _MEANINGS[status],
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    if status in _HEADERS:
        answer["headers"] = {name: {"schema": {"type": "string"}} for name in _HEADERS[status]}
    return answer


def respond(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    # The standard encoder escapes lone surrogates, which a caller's input can bring into `detail`.
    body = json.dumps(problem.model_dump())
    return Response(body, problem.status, {**_HEADERS.get(problem.status, {}), **(headers or {})}, MEDIA_TYPE)


def install_handlers(app: FastAPI) -> None:
    @app.exception_handler(ProblemError)
    async def own_error(request: Request, error: ProblemError) -> Response:
        return respond(error.problem)

    @app.exception_handler(KubeError)
    async def cluster_error(request: Request, error: KubeError) -> Response:
        return respond(Unavailable(f"The request could not be completed: {error}").problem)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        errors = [_field_error(detail) for detail in error.errors()[:20]]
        detail = "; ".join(f"{entry['field']}: {entry['message']}" for entry in errors)
        return respond(Invalid(detail, errors=errors).problem)

    @app.exception_handler(HTTPException)
    async def routing_error(request: Request, error: HTTPException) -> Response:
        code = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code, "bad-request")
        detail = f"{request.method} {request.url.path!a:.200}: {error.detail}"
        title = HTTPStatus(error.status_code).phrase
        return respond(
            Problem(type=TYPE_PREFIX + code, title=title, status=error.status_code, detail=detail),
            error.headers,
        )


def _field_error(detail: Any) -> dict[str, str]:
    where, *place = detail["loc"]
    if detail["type"] == "json_invalid":
        message = f"not valid JSON at character {place[0]}: {detail['ctx']['error']}"
        return {"field": "body", "message": message}
    if not place and isinstance(detail.get("input"), bytes):
        return {"field": "body", "message": "send JSON, with the header Content-Type: application/json"}
    field, message = explain({**detail, "loc": place}, RULES)
    return {"field": field if place else where, "message": message[:600]}  # it may quote the input
