"""Shows an operation as it changes: redrawn in place on a terminal, as plain lines anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from app.cli.errors import Json, describe_blocker
from app.cli.output import Output, plain
from app.cli.reports import describe_node_progress, describe_progress, tally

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
    """Prints only what the previous state did not say."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._previous: set[str] = set()
        self._has_named_it = False

    def show(self, operation: Json) -> None:
        lines = []
        if operation["progress"]["total"]:
            lines.append(describe_progress(operation))
        elif not operation.get("finishedAt") and not self._has_named_it:
            lines.append(f"{operation['id']} accepted")
        self._has_named_it = True
        lines += [
            f"  {describe_node_progress(node)}" for node in _nodes(operation) if node["state"] != "queued"
        ]
        if why := operation.get("waitingFor"):
            lines.append(f"  waiting: {why}")
        lines += [f"  blocked: {describe_blocker(blocker)}" for blocker in operation.get("blockers", [])]
        for line in lines:
            if line not in self._previous:
                self._output.say(line)
        self._previous = set(lines)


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


def _line(text: str, style: str = "") -> Text:
    return Text(f"  {plain(text)}", style=style)


def _details(operation: Json) -> Iterator[RenderableType]:
    if operation.get("finishedAt"):
        return
    for node in [node for node in _nodes(operation) if node["state"] not in _AT_REST][:_MOST_LIVE_NODES]:
        yield _line(describe_node_progress(node))
    if why := operation.get("waitingFor"):
        yield _line(why, "yellow")
    blockers = sorted(operation.get("blockers", []), key=lambda blocker: blocker["waitingHelps"])
    for blocker in blockers[:_MOST_LIVE_BLOCKERS]:
        yield _line(describe_blocker(blocker), "yellow" if blocker["waitingHelps"] else "red")
    if len(blockers) > _MOST_LIVE_BLOCKERS:
        yield _line(f"and {len(blockers) - _MOST_LIVE_BLOCKERS} more", "yellow")
