"""The routes that drains and cleanups share."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.sse import ServerSentEvent

from app.api import streams
from app.api.access import Locate, caller, needs, open_to_teams, team_of
from app.api.capacity import read_deadline
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import Services, services
from app.cache.cache import require_fresh
from app.common.durations import Duration
from app.common.models import Name, ShortName, matching
from app.operations.models import Operation, State
from app.operations.store import OperationStore

LONGEST_WAIT = 3600
_KEY = "[!-~](?:[ -~]*[!-~])?"

IdempotencyKey = Annotated[
    Annotated[str, matching(_KEY, 255, "printable ASCII text")] | None,
    Header(alias="Idempotency-Key", description="A repeat by the same caller gets the same operation."),
]
Team = Annotated[
    ShortName | None,
    Query(description="Only those that are confined to this namespace. The right is then needed only there."),
]
Unfinished = Annotated[bool, Query(description="Only those that are queued or running.")]
Wait = Annotated[
    Duration, Query(description="Hold the answer until it ends or this time is up, such as `30s`.")
]


def accepted(plural: str, *errors: int) -> dict[str, Any]:
    options = needs("create", plural, errors=(404, 409, 429, *errors))
    location = {"description": "Where to follow the operation.", "schema": {"type": "string"}}
    options["responses"][202] = {"description": "Stored, and will be run", "headers": {"Location": location}}
    return {"status_code": 202, **options}


def team_of_operation(store_of: Callable[[Services], OperationStore[Any]]) -> Locate:
    async def locate(request: Request) -> str | None:
        async with read_deadline():
            return await store_of(services(request)).team_of(request.path_params["id"])

    return locate


def add_life_cycle(
    router: APIRouter,
    noun: str,
    model: type[Operation],
    store_of: Callable[[Services], OperationStore[Any]],
    *,
    for_teams: bool = False,
) -> None:
    plural = f"{noun}s"
    reading = needs("get", plural, errors=(404, 409))
    by_id: Callable[[Any], Any] = (
        open_to_teams(team_of_operation(store_of)) if for_teams else lambda each: each
    )

    @open_to_teams()
    async def list_by_team(
        request: Request,
        namespace: Team = None,
        state: State | None = None,
        unfinished: Unfinished = False,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """Newest first."""
        return await list_operations(request, state, unfinished, limit, cursor)

    async def list_operations(
        request: Request,
        state: State | None = None,
        unfinished: Unfinished = False,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """Newest first."""
        store = store_of(services(request))
        await require_fresh(store.documents)
        team = team_of(request)
        visible = (s for s in store.summaries.values() if s.listed and team in (None, s.team))
        wanted = (s for s in visible if s.state in ("queued", "running") or not unfinished)
        summaries = (s for s in wanted if state in (None, s.state))
        page, after = cut(
            summaries,
            lambda s: f"{s.created_at:%Y%m%d%H%M%S%f} {s.id}",
            limit,
            cursor,
            descending=True,
            size=lambda s: s.size - s.attachment_size,
        )
        return {"items": [await store.show(summary.id) for summary in page], "next": after}

    router.get(f"/{plural}", name=f"list_{plural}", response_model=Page[model], **needs("list", plural))(  # type: ignore[valid-type]
        list_by_team if for_teams else list_operations
    )

    @router.get(f"/{plural}/{{id}}", name=f"get_{noun}", response_model=model, **reading)
    @by_id
    async def get_operation(request: Request, id: Name, wait: Wait = 0) -> Any:
        """Answers 200 for one that failed, too."""
        service = services(request)
        store = store_of(service)
        async with read_deadline():
            operation = await store.show(id)
        if operation.finished or not wait:
            return operation
        with service.capacity.waits.taken():
            async with service.streams.until_shutdown(min(wait, LONGEST_WAIT)):
                await store.wait(id, LONGEST_WAIT)
        await service.capacity.turn()  # its end wakes every waiter
        async with read_deadline():
            return await store.show(id)

    # A stream's handler runs after its 200 has been sent, so what may fail is done in a dependency.
    async def open_changes(request: Request, id: Name) -> AsyncIterator[AsyncIterator[Operation]]:
        store = store_of(services(request))
        async with services(request).streams.open(store.changes(id, await store.show(id))) as changes:
            yield changes

    @router.get(f"/{plural}/{{id}}/events", name=f"follow_{noun}", **streams.documented(reading, model))
    @by_id
    async def follow_operation(
        changes: Annotated[AsyncIterator[Operation], Depends(open_changes)],
    ) -> AsyncIterator[ServerSentEvent]:
        """Each event is the whole operation: as it is now, and then after each change, until it ends."""
        async for operation in changes:
            yield ServerSentEvent(data=operation)

    @router.post(
        f"/{plural}/{{id}}/cancel",
        name=f"cancel_{noun}",
        response_model=model,
        **needs("update", plural, errors=(404, 409)),
    )
    @by_id
    async def cancel_operation(request: Request, id: Name) -> Any:
        """Waits a few seconds for it to stop. One that has ended is returned as it is."""
        return await store_of(services(request)).cancel(id, caller(request).name)
