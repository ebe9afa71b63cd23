"""Shows an operation as it changes: redrawn in place on a terminal, as plain lines anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from app.cli.errors import Json, describe_blocker
from app.cli.output import Output, literal

_MOST_LIVE_BLOCKERS = 5
_MOST_LIVE_NODES = 5


def tally(progress: Json) -> str:
    return f"{progress['done']}/{progress['total']}"


def describe_node_progress(node: Json) -> str:
    return f"node/{node['name']} {node['state']} {tally(node['progress'])}"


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

    def show(self, operation: Json) -> None:
        lines = [f"{operation['id']} {operation['state']} {tally(operation['progress'])}"]
        if len(nodes := operation.get("nodes", [])) > 1:
            lines += [f"  {describe_node_progress(node)}" for node in nodes]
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
            description=literal(f"{operation['id']} {operation['state']}").plain,
            total=total,
            completed=progress["done"] if progress["total"] else total,
            tally=tally(progress),
        )
        self._live.update(Group(self._bar, *_details(operation)), refresh=True)


def _details(operation: Json) -> Iterator[RenderableType]:
    if operation.get("finishedAt"):
        return
    if len(nodes := operation.get("nodes", [])) > 1:
        for node in [node for node in nodes if node["state"] == "running"][:_MOST_LIVE_NODES]:
            yield literal(f"  {describe_node_progress(node)}")
    blockers = sorted(operation.get("blockers", []), key=lambda blocker: blocker["waitingHelps"])
    for blocker in blockers[:_MOST_LIVE_BLOCKERS]:
        yield literal(f"  {describe_blocker(blocker)}", "yellow" if blocker["waitingHelps"] else "red")
    if len(blockers) > _MOST_LIVE_BLOCKERS:
        yield literal(f"  and {len(blockers) - _MOST_LIVE_BLOCKERS} more", "yellow")
