"""Durations as people write them: a number of seconds, or text such as 90s, 1h30m and 7d."""

import re
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
MAX_LENGTH = 100
LONGEST = 100 * 365 * 86400  # keeps every sum with a date far from overflow
_SHORTEST = 1e-9  # a shorter one may not fit in MAX_LENGTH when it is stored as text

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = rf"({_NUMBER}) ?(ms|[smhdw]) ?"


def parse_duration(value: object) -> float:
    """Return seconds. Units are lower case only, because `6M` could mean minutes or months."""
    if isinstance(value, str) and len(value) > MAX_LENGTH:
        raise ValueError(f"a duration may have at most {MAX_LENGTH} characters, and this has {len(value):,}")
    text = value.strip() if isinstance(value, str) else ""
    seconds: float
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * UNIT_SECONDS[unit] for number, unit in re.findall(_PART, text))
    elif isinstance(value, list | dict):  # not shown: it may be nested too deeply to print
        raise ValueError("expected a duration here, such as 90s, 1h30m or 7d")
    else:
        raise ValueError(
            f"{value!r:.60} is not a duration; write a number of seconds, or text such as 90s, 1h30m or 7d"
        )
    if not 0 <= seconds <= LONGEST:
        raise ValueError(f"the duration {value!r:.60} must be between zero and 100 years")
    return max(float(seconds), _SHORTEST) if seconds else 0.0


def format_duration(seconds: float) -> str:
    """Write a duration for a message, in whole seconds once it is a minute or longer."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    text, rest = "", round(seconds)
    for unit in "dhms":
        count, rest = divmod(rest, int(UNIT_SECONDS[unit]))
        text += f"{count}{unit}" if count else ""
    return text


def _parse_positive(value: object) -> float:
    seconds = parse_duration(value)
    if seconds == 0:
        raise ValueError("the duration must be longer than zero")
    return seconds


_as_seconds = PlainSerializer(lambda seconds: int(seconds) if seconds % 1 == 0 else seconds, when_used="json")
_schema = WithJsonSchema(
    {
        "anyOf": [
            {"type": "number", "minimum": 0},
            {"type": "string", "pattern": rf"^({_NUMBER}|({_PART})+)$", "maxLength": MAX_LENGTH},
        ]
    }
)

Duration = Annotated[float, PlainValidator(parse_duration), _as_seconds, _schema]
PositiveDuration = Annotated[float, PlainValidator(_parse_positive), _as_seconds, _schema]
