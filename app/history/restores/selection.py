"""Which entries of the history a restore is about."""

from collections.abc import AsyncGenerator

from app.common.problems import NotFound
from app.common.times import format_time
from app.history.journal import Unread
from app.history.models import Entry, Filter
from app.history.restores.models import Restore
from app.history.service import History, warnings_of


async def select(history: History, restore: Restore, unread: Unread) -> AsyncGenerator[Entry, None]:
    """What a reaper deletes after the restore was accepted is left out, so that every leader finds the same."""
    request, namespace = restore.request, restore.namespace
    where = f" in the namespace {namespace}" if namespace else ""
    if request.entries:
        found = await history.get(request.entries, unread)
        # One of another namespace gets the same answer as one that does not exist.
        entries = {id: entry for id, entry in found.items() if namespace in (None, entry.place)}
        if missing := [id for id in request.entries if id not in entries]:
            why = " ".join(warnings_of(unread)) or "It may have expired."
            raise NotFound(f"entries: the history has no entry {missing[0]}{where}. {why}")
        for entry in entries.values():
            yield entry
        return
    until = request.until or (restore.created_at if request.reaper else None)
    wanted = Filter(
        namespace=namespace,
        reaper=request.reaper,
        operation=request.operation,
        since=request.since,
        until=until,
    )
    is_empty = True
    async for entry in history.find(wanted, unread=unread):
        is_empty = False
        yield entry
    if is_empty:
        since = f" since {format_time(request.since)}" if request.since else ""
        nothing = f"The history has nothing that {request.operation or request.reaper} deleted{where}{since}."
        raise NotFound(" ".join([nothing, *warnings_of(unread)]))
