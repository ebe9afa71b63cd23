"""What Azure's replies mean: which are usable, and which say that something is gone."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from azure.core.exceptions import HttpResponseError

from app.cloud.interface import CloudError

# A 404 for the subscription, or from some proxy, says nothing about a machine.
_GONE = ("ResourceNotFound", "ResourceGroupNotFound", "ParentResourceNotFound")


async def every_page(operation: Callable[..., AsyncIterator[Any]], *arguments: str) -> list[Any]:
    return [_identified(each) async for each in operation(*arguments, raw_response_hook=_require_value)]


async def found(request: Awaitable[Any], *other_codes: str) -> Any:
    """What a GET names, or None if Azure says that there is no such thing."""
    try:
        return _identified(await request)
    except HttpResponseError as error:
        if says_gone(error, *other_codes):
            return None
        raise


def says_gone(error: HttpResponseError, *other_codes: str) -> bool:
    return error.status_code == 404 and getattr(error.error, "code", None) in (*_GONE, *other_codes)


@contextlib.asynccontextmanager
async def translated() -> AsyncIterator[None]:
    try:
        yield
    except CloudError:
        raise
    except HttpResponseError as error:
        # A long-running operation reports its failure in a 200.
        what = f"answered {error.status_code}" if (error.status_code or 0) >= 300 else "reported a failure"
        cause = f"{error.error.code}: {error.error.message}" if error.error else error.message
        raise CloudError(f"Azure {what}: {_one_line(cause)}") from error
    except Exception as error:  # the SDK's parser, credential chain and transport each have their own
        raise CloudError(
            f"Azure gave no usable answer: {type(error).__name__}: {_one_line(error)}"
        ) from error


def _require_value(reply: Any) -> None:
    """The SDK would take a page without `value` for an empty one."""
    if reply.http_response.status_code == 200:
        page = reply.http_response.json()
        if not (isinstance(page, dict) and isinstance(page.get("value"), list)):
            raise CloudError("Azure gave no usable answer: a page of a list has no value")


def _identified(entry: Any) -> Any:
    if not (getattr(entry, "id", None) and entry.name):
        raise CloudError("Azure gave no usable answer: a resource has no id or name")
    return entry


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[:300]
