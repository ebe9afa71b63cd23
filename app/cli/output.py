"""Everything that the command prints. Strings are always literal: never markup, never escape codes."""

import asyncio
import contextlib
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from typing import TextIO

from app.common.text import escaped
from app.common.text import plural as plural

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def plain(text: object) -> str:
    # Messages quote webhooks and annotations, whose authors must not get to drive the terminal.
    return escaped(_CONTROL_CHARACTERS.sub(" ", str(text)))


def span(start: datetime, end: datetime) -> str:
    """To the nearest whole unit, such as 45s, 12m, 3h or 5d."""
    seconds = max(0.0, (end - start).total_seconds())
    size, unit = next(
        (each for each in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{round(seconds / size)}{unit}"


class Output:
    """Text for people goes to stdout, unless JSON was asked for: then it moves to stderr."""

    def __init__(self, format: Format = Format.TEXT, stdout: TextIO | None = None) -> None:
        from rich.console import Console  # late, so that --help is quick

        self.is_json = format is Format.JSON
        # Taken now, since the demo later points sys.stdout at the service's log.
        self._stdout = stdout or sys.stdout
        self._errors = Console(stderr=True)
        self.console = self._errors if self.is_json else Console(file=self._stdout)

    @property
    def can_ask(self) -> bool:
        return not self.is_json and sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()

    def say(self, text: str = "", style: str = "") -> None:
        self.console.out(plain(text), style=style or None, highlight=False)

    def say_if_possible(self, text: str, style: str = "") -> None:
        """For work that must go on when the terminal has closed, or the pipe's reader has ended."""
        with contextlib.suppress(OSError, SystemExit):  # rich exits at a broken pipe
            self.say(text, style)

    def note(self, text: str) -> None:
        """What is no part of the result, and so never goes to stdout."""
        self._errors.out(plain(text), highlight=False)

    async def confirm(self, question: str) -> bool:
        """The loop runs on meanwhile, since it carries the port-forward or the local engine's watches."""
        self.console.out(f"{plain(question)} [y/N]: ", end="", highlight=False)
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}", "yellow")

    def error(self, text: str) -> None:
        self._errors.out("error: ", style="bold red", end="", highlight=False)
        self.note(text)

    def document(self, value: object) -> None:
        """The command's one result, for programs."""
        if self.is_json:
            print(json.dumps(value, indent=2), file=self._stdout, flush=True)

    def yaml(self, value: object, *, start: bool = False) -> None:
        import yaml

        print(
            yaml.safe_dump(value, sort_keys=False, explicit_start=start),
            end="",
            file=self._stdout,
            flush=True,
        )

    def table(
        self, headings: Sequence[str], rows: Iterable[Sequence[object]], widths: Sequence[int] = ()
    ) -> list[int]:
        """Aligned columns as kubectl prints them: one line a row and nothing cut, so that grep works.

        Given the widths that it returned, it adds rows to that table.
        """
        from rich.cells import cell_len, set_cell_size

        cells = [[plain(cell).replace("\n", " ") for cell in row] for row in (headings, *rows)]
        needed = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        needed = list(map(max, needed, widths or needed))
        heading, *lines = ("  ".join(map(set_cell_size, row, needed)).rstrip() for row in cells)
        if not widths:
            self.say(heading, "bold")
        if lines:
            self.say("\n".join(lines))
        return needed
