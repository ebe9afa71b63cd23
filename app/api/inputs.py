"""Refuses input that FastAPI would silently pass over, pick one half of, or spend too long on."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, get_origin

from fastapi import Request

from app.common.models import suggest
from app.common.problems import Invalid
from app.common.text import REORDERING

MAX_VALUES = 50_000  # the largest valid body, a touch, has 20,000
_NO_BODY = (b"", b"{}", b"null")


def check_input(request: Request, parameters: Mapping[str, Any], body: bytes, *, takes_body: bool) -> None:
    """`?dryRun=true` must not start a real drain, and neither must `dryRun` twice in a body."""
    seen = set()
    for name, _ in request.query_params.multi_items() if request.scope["query_string"] else ():
        if name not in parameters:
            raise _invalid(name, f"unknown query parameter; {suggest(name, parameters)}")
        if name in seen and get_origin(parameters[name]) is not list:
            raise _invalid(name, "this query parameter is given twice")
        seen.add(name)
    headers = [name for name, _ in request.scope["headers"]]
    for header, as_sent in (("Authorization", b"authorization"), ("Idempotency-Key", b"idempotency-key")):
        if headers.count(as_sent) > 1:
            raise _invalid(header, "this header is given twice")
    if body.strip() in _NO_BODY:
        return
    if not takes_body:
        raise _invalid("body", "this route takes no body")
    # Counted without parsing, since 1 MiB of empty lists would become 25 MiB of objects.
    if sum(map(body.count, b",[{")) > MAX_VALUES:
        raise _invalid("body", f"a body may have at most {MAX_VALUES:,} values")
    with contextlib.suppress(ValueError, RecursionError):  # FastAPI explains what is not JSON
        json.loads(body, object_pairs_hook=_check_object)


def _check_object(members: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, value in members:
        if key in seen:
            raise _invalid(key, "this key is given twice in one object")
        seen.add(key)
        # Here and not in the models, which must still open a stored record that has such text.
        if isinstance(value, str) and (found := REORDERING.search(value)):
            raise _invalid(key, f"U+{ord(found[0]):04X} would reorder the text around it when it is shown")


def _invalid(name: str, message: str) -> Invalid:
    field = ascii(name[:100])[1:-1]
    return Invalid(f"{field}: {message}", errors=[{"field": field, "message": message}])
