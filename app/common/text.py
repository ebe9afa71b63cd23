"""Text for people: safe to show in a terminal or a log, with right plurals and near misses."""

import difflib
import json
import re
from collections.abc import Iterable

# These embed, override or isolate a writing direction, which reorders whatever is shown after them.
REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f"  # control codes, but for the line feed
    r"\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f"  # writing directions and other line breaks
    r"\u200b\u2060-\u2064\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"  # invisible
    r"\ud800-\udfff]"  # cannot be encoded
)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def nearest(wrong: str, known: Iterable[str]) -> str | None:
    """What it is likely a slip for, or a part of: `zone` is near `topology.kubernetes.io/zone`."""
    wrong, names = wrong[:63].lower(), {name.lower(): name for name in known}
    parts = {part: name for lower, name in names.items() for part in re.split("[./]", lower)}
    for candidates in (names, parts):
        if close := difflib.get_close_matches(wrong, candidates, n=1, cutoff=0.7):
            return candidates[close[0]]
    return None


def escaped(text: str) -> str:
    """Write unsafe characters as JSON does, so that JSON text keeps its meaning. Line feeds stay."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text)
