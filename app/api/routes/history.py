"""What was removed."""

import contextlib
from datetime import datetime
from typing import Annotated

from fastapi import Query, Request, Response

from app.api.access import guarded_router, needs, open_to_teams, sets_own_deadlines
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.common.durations import parse_duration
from app.common.models import Line, Name, ShortName, matching
from app.common.problems import Invalid
from app.common.times import after, parse_time
from app.history.journal import Unread
from app.history.models import Filter, Grouping, HistoryEntry, HistoryTotal
from app.history.service import ENTRY_ID, warnings_of

router = guarded_router("History")

Namespace = Annotated[ShortName | None, Query(description="With this, the right is needed only there.")]
KindText = Annotated[
    Line | None, Query(min_length=1, description="Such as `ConfigMap`, `configmaps` or `cm`.")
]
ObjectName = Annotated[Line | None, Query(min_length=1)]
Moment = Annotated[
    str | None, Query(max_length=100, description="A time, a date, or a duration before now, such as `24h`.")
]
EntryCursor = Annotated[
    Annotated[str, matching(ENTRY_ID, 16, "a value of `next` from an earlier page")] | None,
    Query(description="`next` from the page before."),
]


class HistoryPage(Page[HistoryEntry]):
    warnings: list[str]
    """Why some entries could not be read."""


class HistoryTotals(Page[HistoryTotal]):
    warnings: list[str]
    """Why some entries could not be counted."""


@router.get("/history", response_model=HistoryPage, **needs("list", "history", errors=(409,)))
@open_to_teams()
@sets_own_deadlines
async def list_history(
    request: Request,
    namespace: Namespace = None,
    kind: KindText = None,
    name: ObjectName = None,
    node: Name | None = None,
    reaper: ObjectName = None,
    operation: Name | None = None,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: EntryCursor = None,
) -> Response:
    """Each deletion by a rule and each drained node, newest first."""
    history, unread = services(request).history, Unread()
    wanted = await _filter(request, Filter(namespace, kind, name, node, reaper, operation), since, until)
    items: list[HistoryEntry] = []
    following, now = None, history.clock.now()
    async with contextlib.aclosing(history.find(wanted, before=cursor, unread=unread)) as entries:
        async for entry in entries:
            if len(items) == limit:
                following = items[-1].id
                break
            items.append(HistoryEntry.of(entry, now))
    page = HistoryPage(items=items, next=following, warnings=warnings_of(unread))
    return Response(page.model_dump_json(), media_type="application/json")


@router.get("/history/totals", **needs("list", "history", errors=(409,)))
@open_to_teams()
@sets_own_deadlines
async def list_history_totals(
    request: Request,
    group_by: Annotated[Grouping | None, Query(alias="groupBy", description="Besides the day.")] = None,
    namespace: Namespace = None,
    kind: KindText = None,
    name: ObjectName = None,
    node: Name | None = None,
    reaper: ObjectName = None,
    operation: Name | None = None,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> HistoryTotals:
    """The same entries, summed by day, oldest day first."""
    unread = Unread()
    wanted = await _filter(request, Filter(namespace, kind, name, node, reaper, operation), since, until)
    totals = await services(request).history.totals(wanted, group_by, unread)
    page, following = cut(totals, lambda row: f"{row.day} {row.namespace or row.reaper or ''}", limit, cursor)
    return HistoryTotals(items=page, next=following, warnings=warnings_of(unread))


async def _filter(request: Request, wanted: Filter, since: str | None, until: str | None) -> Filter:
    history = services(request).history
    kind, now = wanted.kind and await history.kind_named(wanted.kind), history.clock.now()
    return wanted._replace(kind=kind, since=_moment("since", since, now), until=_moment("until", until, now))


def _moment(field: str, text: str | None, now: datetime) -> datetime | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if text[-1:].isalpha():  # a bare number could be a year, or Unix seconds
            return after(now, -parse_duration(text))
    try:
        return parse_time(text)
    except ValueError as error:
        message = f"{error}, nor a duration such as 24h"
        raise Invalid(f"{field}: {message}", errors=[{"field": field, "message": message}]) from None
