"""Everything that the command prints. Strings are always literal: never markup, never escape codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from app.common.text import escaped

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def literal(text: object, style: str = "") -> Text:
    # Messages quote webhooks and annotations, whose authors must not get to drive the terminal.
    return Text(escaped(_CONTROL_CHARACTERS.sub(" ", str(text))), style=style)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


class Output:
    """Text for people goes to stdout, unless JSON was asked for: then it moves to stderr."""

    def __init__(self, format: Format = Format.TEXT) -> None:
        self.is_json = format is Format.JSON
        # Taken now, since the demo later points sys.stdout at the service's log.
        self._stdout = sys.stdout
        self._errors = Console(stderr=True)
        self.console = self._errors if self.is_json else Console(file=self._stdout)

    @property
    def can_ask(self) -> bool:
        return not self.is_json and sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()

    def say(self, text: str = "", style: str = "") -> None:
        self.console.print(literal(text, style), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}", "yellow")

    def error(self, text: str) -> None:
        self._errors.print(literal("error: ", "bold red") + literal(text), soft_wrap=True)

    def document(self, value: object) -> None:
        """The command's one result, for programs."""
        if self.is_json:
            print(json.dumps(value, indent=2), file=self._stdout, flush=True)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Aligned columns as kubectl prints them: one line a row and nothing cut, so that grep works."""
        cells = [[literal(cell).plain.replace("\n", " ") for cell in row] for row in (headings, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        heading, *lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)
        self.say(heading, "bold")
        if lines:
            self.say("\n".join(lines))
