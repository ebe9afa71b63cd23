"""A shorter way to a handler whose only inputs are in its path.

FastAPI's general solver of parameters takes longer than a whole cached read. Bad input still goes the usual
way, so that errors are the same.
"""

import typing
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def direct_if_possible(route: APIRoute, usual: Handler) -> Handler:
    hints, fields = typing.get_type_hints(route.endpoint), route.dependant.path_params
    if hints.get("return") is not Response or set(hints) != {
        "return",
        "request",
        *(each.name for each in fields),
    }:
        return usual

    async def direct(request: Request) -> Response:
        arguments = {}
        for field in fields:
            arguments[field.name], errors = field.validate(request.path_params[field.name])
            if errors:
                return await usual(request)
        return typing.cast(Response, await route.endpoint(request, **arguments))

    return direct
