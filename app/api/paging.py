"""Lists are cut by key rather than by position, so that a change between pages skips nothing."""

import base64
import bisect
import heapq
import itertools
from collections.abc import Callable, Iterable
from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import ConfigDict

from app.common.models import Output
from app.common.problems import Invalid

T = TypeVar("T")

DEFAULT_LIMIT = 500
PAGE_BYTES = 1 << 20
Limit = Annotated[int, Query(ge=1, le=10_000, description="The most items on one page.")]
Cursor = Annotated[str | None, Query(max_length=1024, description="`next` from the page before.")]

_MARK = "after:"


class Page(Output, Generic[T]):
    # pydantic would search the whole stack for the source of each Page[...], which slows the start.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[T]
    next: str | None


def cut(
    items: Iterable[T],
    key: Callable[[T], str],
    limit: int,
    cursor: str | None,
    *,
    descending: bool = False,
    size: Callable[[T], int] | None = None,
) -> tuple[list[T], str | None]:
    """With `size`, the page also ends at the item that takes it past `PAGE_BYTES`."""
    if cursor:
        last = _decode(cursor)
        items = (item for item in items if (key(item) < last if descending else key(item) > last))
    page = (heapq.nlargest if descending else heapq.nsmallest)(limit + 1, items, key=key)
    if size:
        limit = min(limit, 1 + bisect.bisect(list(itertools.accumulate(map(size, page))), PAGE_BYTES))
    if len(page) <= limit:
        return page, None
    after = (_MARK + key(page[limit - 1])).encode()
    return page[:limit], base64.urlsafe_b64encode(after).decode().rstrip("=")


def _decode(cursor: str) -> str:
    try:
        text = base64.urlsafe_b64decode(cursor + "==").decode()
    except ValueError:
        text = ""
    if not text.startswith(_MARK):
        raise Invalid("cursor: this is not a value of `next` from an earlier page")
    return text.removeprefix(_MARK)
