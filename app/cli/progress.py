"""Shows an operation as it changes: redrawn in place on a terminal, as plain lines anywhere else."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from app.cli.errors import Json, describe_blocker
from app.cli.output import Output, plain
from app.cli.reports import describe_node_progress, describe_progress, describe_start, sort_blockers, tally

_MOST_LIVE_BLOCKERS = 5
_MOST_LIVE_NODES = 5
_AT_REST = ("queued", "succeeded", "failed", "cancelled", "skipped")


@contextmanager
def progress_view(output: Output) -> Iterator[Callable[[Json], None]]:
    if not output.console.is_interactive:
        yield _Lines(output).show
        return
    with Live(console=output.console, refresh_per_second=8, redirect_stdout=False) as live:
        yield _Bar(live).show


class _Lines:
    """Prints only what is news."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._previous: set[str] = set()
        self._waits: set[Hashable] = set()  # a budget closes again after each eviction, which is no news
        self._surged: list[str] = []
        self._has_named_it = False

    def show(self, operation: Json) -> None:
        headline, details = list(self._headline(operation)), list(self._details(operation))
        indented = [f"  {line}" for line in details]
        lines = indented + headline if operation.get("finishedAt") else headline + indented
        for line in lines:
            if line not in self._previous:
                self._output.say(line)
        self._previous, self._has_named_it = set(lines), True

    def _headline(self, operation: Json) -> Iterator[str]:
        done, total = operation["progress"]["done"], operation["progress"]["total"]
        is_under_way = operation["state"] in ("queued", "running")
        if is_under_way and not done and not self._has_named_it:
            yield describe_start(operation)
        elif total and (not is_under_way or 0 < done < total or not self._has_named_it):
            yield describe_progress(operation)

    def _details(self, operation: Json) -> Iterator[str]:
        yield from (describe_node_progress(node) for node in _nodes(operation) if node["state"] != "queued")
        before, surges = self._surged, _surges(operation)
        self._surged = list(surges)
        yield from (f"surge over: {name}" for name in before if name not in surges)
        yield from surges.values()
        if why := operation.get("waitingFor"):
            yield f"waiting: {why}"
        if operation.get("finishedAt"):
            return  # the error names what was in the way
        dead_ends, waits = sort_blockers(operation)
        if dead_ends:  # so that it is said when one of these becomes a mere wait again
            self._waits.intersection_update(waits)
        yield from (line for cause, line in waits.items() if cause not in self._waits)
        self._waits.update(waits)
        yield from (f"blocked: {describe_blocker(blocker)}" for blocker in dead_ends)


class _Bar:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[tally]}", markup=False),
            TimeElapsedColumn(),
            console=live.console,
        )
        self._task = self._bar.add_task("", total=None, tally="")

    def show(self, operation: Json) -> None:
        progress = operation["progress"]
        # With nothing to count, the bar keeps pulsing until the operation has succeeded.
        total = progress["total"] or (1 if operation["state"] == "succeeded" else None)
        self._bar.update(
            self._task,
            description=plain(f"{operation['id']} {operation['state']}"),
            total=total,
            completed=progress["done"] if progress["total"] else total,
            tally=tally(progress),
        )
        self._live.update(Group(self._bar, *_details(operation)), refresh=True)


def _nodes(operation: Json) -> list[Json]:
    """A drain's only node would repeat the drain's own line."""
    nodes: list[Json] = operation.get("nodes", [])
    return [] if len(nodes) == 1 and "progress" in nodes[0] else nodes


def _surges(operation: Json) -> dict[str, str]:
    """A line for each, by its Deployment."""
    lines = {}
    for surge in operation.get("surges", []):
        name = f"Deployment {surge['namespace']}/{surge['name']}"
        lines[name] = f"surge: {name} from {surge['replicas']} to {surge['surgedTo']} replicas"
    return lines


def _line(text: str, style: str = "") -> Text:
    return Text(f"  {plain(text)}", style=style)


def _details(operation: Json) -> Iterator[RenderableType]:
    if operation.get("finishedAt"):
        return
    for node in [node for node in _nodes(operation) if node["state"] not in _AT_REST][:_MOST_LIVE_NODES]:
        yield _line(describe_node_progress(node))
    dead_ends, waits = sort_blockers(operation)
    if why := operation.get("waitingFor"):
        yield _line(why, "yellow")
    lines = [_line(f"blocked: {describe_blocker(blocker)}", "red") for blocker in dead_ends]
    lines += [_line(line, "yellow") for line in waits.values()]
    lines += map(_line, _surges(operation).values())
    yield from lines[:_MOST_LIVE_BLOCKERS]
    if len(lines) > _MOST_LIVE_BLOCKERS:
        yield _line(f"and {len(lines) - _MOST_LIVE_BLOCKERS} more", "yellow")
