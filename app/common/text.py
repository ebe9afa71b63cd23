"""Makes other people's text safe to show in a terminal or a log."""

import json
import re

# These embed, override or isolate a writing direction, which reorders whatever is shown after them.
REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_UNSAFE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f"  # control codes, but for the line feed
    r"\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f"  # writing directions and other line breaks
    r"\u200b\u2060-\u2064\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"  # invisible
    r"\ud800-\udfff]"  # cannot be encoded
)


def escaped(text: str) -> str:
    """Write unsafe characters as JSON does, so that JSON text keeps its meaning. Line feeds stay."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text)
