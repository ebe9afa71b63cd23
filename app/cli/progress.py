"""Shows an operation as it changes: redrawn in place on a terminal, as plain lines anywhere else."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from app.cli.errors import Json, describe_blocker, in_flags
from app.cli.output import Output, plain
from app.cli.reports import describe_node_progress, describe_progress, describe_start, tally

_MOST_LIVE_BLOCKERS = 5
_MOST_LIVE_NODES = 5
_PLAIN_WAIT = re.compile(r"(?:The budget \S+ needs [^.]*\. )?This pod goes when (.*)")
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
        self._waits: set[tuple[str, str]] = set()  # those that have been told
        self._wait: tuple[str, int] | None = None  # the whole operation's last, and how far it was then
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
        # A cleanup has no `waitingFor` during each new try, so a wait is news only after some progress.
        why, done = operation.get("waitingFor"), operation["progress"]["done"]
        if why and (why, done) != self._wait:
            self._wait = why, done
            yield f"waiting: {why}"
        if operation.get("finishedAt"):
            return  # the error names what was in the way
        dead_ends, waits = _sorted_blockers(operation)
        self._waits -= {(_subject(blocker), "") for blocker in dead_ends}
        yield from _wait_lines([blocker for blocker in waits if _news_in(blocker) not in self._waits])
        self._waits.update(map(_news_in, waits))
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


def _sorted_blockers(operation: Json) -> tuple[list[Json], list[Json]]:
    """Those that need a person, and those that clear by themselves."""
    blockers = operation.get("blockers", [])
    return [b for b in blockers if not b["waitingHelps"]], [b for b in blockers if b["waitingHelps"]]


def _subject(blocker: Json) -> str:
    return str(blocker.get("pod") or blocker["node"])


def _condition(wait: Json) -> str | None:
    """When the pod goes, if it merely waits for its turn. Any other wait is told in the service's words."""
    if not (found := _PLAIN_WAIT.fullmatch(wait["message"])):
        return None
    return f"{wait['objects'][0]} allows it." if wait["reason"] == "DisruptionBudget" else found[1]


def _news_in(wait: Json) -> tuple[str, str]:
    """A pod waits for its replacement and then for its budget, whose numbers keep changing. That is one wait."""
    return _subject(wait), "" if _condition(wait) else wait["message"]


def _wait_lines(waits: list[Json]) -> Iterator[str]:
    """One for all the pods that wait for the same thing."""
    alike: dict[tuple[str | None, str], list[str]] = {}
    for wait in waits:
        condition = _condition(wait)
        cause = "" if condition else f"({wait['reason']}) {in_flags(wait['message'])}"
        alike.setdefault((condition, cause), []).append(_subject(wait))
    for (condition, cause), (first, *others) in alike.items():
        subject, verb = (f"{first} and {len(others)} more", "go") if others else (first, "goes")
        yield f"waiting: {subject} {cause or f'{verb} when {condition}'}"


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
    dead_ends, waits = _sorted_blockers(operation)
    if why := operation.get("waitingFor"):
        yield _line(why, "yellow")
    lines = [_line(f"blocked: {describe_blocker(blocker)}", "red") for blocker in dead_ends]
    lines += [_line(line, "yellow") for line in _wait_lines(waits)]
    lines += map(_line, _surges(operation).values())
    yield from lines[:_MOST_LIVE_BLOCKERS]
    if len(lines) > _MOST_LIVE_BLOCKERS:
        yield _line(f"and {len(lines) - _MOST_LIVE_BLOCKERS} more", "yellow")
