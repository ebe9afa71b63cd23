"""Maintenance windows. One is open exactly while the clocks of its zone show a time within it."""

import functools
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from importlib import resources
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from app.common.models import Input, matching, suggest

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
DAYS: tuple[Day, ...] = get_args(Day)

_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_END = rf"(?:{_TIME}|24:00)"
_DAYS_AHEAD = 16  # a clock change can skip one week's window


@functools.cache
def _zone_names() -> frozenset[str]:
    """From the tzdata package, so that every replica accepts the same names whatever its image has."""
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split())


def _check_zone(name: str) -> str:
    if name not in _zone_names():
        raise ValueError(f"{name!a} is not a time zone such as Europe/Berlin; {suggest(name, _zone_names())}")
    return name


class Window(Input):
    """A time of the week in which drains and actions may start."""

    days: list[Day] = Field(list(DAYS), min_length=1, max_length=7)
    """The days on which it opens. Every day by default."""
    opens: Annotated[str, matching(_TIME, 5, "a time from 00:00 to 23:59")] = Field(alias="from")
    """When it opens, such as "23:00"."""
    closes: Annotated[str, matching(_END, 5, "a time from 00:00 to 24:00")] = Field(alias="to")
    """When it closes. A time before `from` is on the next day."""
    time_zone: Annotated[str, Field(max_length=64), AfterValidator(_check_zone)] = "UTC"
    """An IANA name, such as Europe/Berlin."""

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.opens == self.closes:
            raise ValueError('from and to are the same; for a whole day, write from: "00:00" and to: "24:00"')
        return self

    def is_open(self, moment: datetime) -> bool:
        shown = moment.astimezone(ZoneInfo(self.time_zone)).replace(tzinfo=None)
        return any(start <= shown < end for start, end in self._spans(shown.date(), days=1))

    def edges(self, moment: datetime) -> Iterator[datetime]:
        """Every instant around and after `moment` at which it might open or close."""
        zone = ZoneInfo(self.time_zone)
        for span in self._spans(moment.astimezone(zone).date(), _DAYS_AHEAD):
            for shown in span:
                # A time that a clock change skips or repeats has two readings, with the change between them.
                early, late = sorted(shown.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
                yield from {early, late, _clock_change(zone, early, late)}

    def _spans(self, today: date, days: int) -> Iterator[tuple[datetime, datetime]]:
        """As the zone's clocks show them, beginning with the one that opened yesterday."""
        start, end = _since_midnight(self.opens), _since_midnight(self.closes)
        if end < start:
            end += timedelta(days=1)
        for offset in range(-1, days):
            midnight = datetime.combine(today + timedelta(days=offset), time())
            if DAYS[midnight.weekday()] in self.days:
                yield midnight + start, midnight + end


def is_open(windows: Sequence[Window], moment: datetime) -> bool:
    """With no windows, any time will do."""
    return not windows or any(window.is_open(moment) for window in windows)


def next_change(windows: Sequence[Window], moment: datetime) -> datetime | None:
    """When `is_open` next gives the other answer. None if the windows leave no gap in the next two weeks."""
    open_now, horizon = is_open(windows, moment), moment + timedelta(days=_DAYS_AHEAD - 1)
    edges = sorted({edge for window in windows for edge in window.edges(moment) if moment < edge <= horizon})
    return next((edge for edge in edges if is_open(windows, edge) != open_now), None)


def _since_midnight(text: str) -> timedelta:
    return timedelta(hours=int(text[:2]), minutes=int(text[3:]))


def _clock_change(zone: ZoneInfo, before: datetime, after: datetime) -> datetime:
    offset = after.astimezone(zone).utcoffset()
    while (seconds := (after - before).total_seconds()) > 1:
        middle = before + timedelta(seconds=seconds // 2)
        before, after = (before, middle) if middle.astimezone(zone).utcoffset() == offset else (middle, after)
    return after
