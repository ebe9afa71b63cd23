"""Windows across midnight, clock changes and the date line."""

import random
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from app.common.models import explain
from app.maintenance.windows import DAYS, Window, is_open, next_change


def window(text):
    days, opens, closes, zone = text.split()
    return Window.model_validate({"days": days.split(","), "from": opens, "to": closes, "timeZone": zone})


def utc(text):
    return datetime.fromisoformat(f"{text}Z")


@pytest.mark.parametrize(
    ("text", "start", "changes"),
    [
        # Midnight: the day names the opening.
        (
            "Sat 23:00 05:00 Europe/Berlin",
            "2026-01-09T23:30",
            "2026-01-10T22:00 2026-01-11T04:00 2026-01-17T22:00",
        ),
        ("Sun 22:00 00:00 UTC", "2026-01-11T00:00", "2026-01-11T22:00 2026-01-12T00:00"),
        ("Sat,Sun 00:00 24:00 UTC", "2026-01-09T12:00", "2026-01-10T00:00 2026-01-12T00:00"),
        # Berlin skips 02:00 to 03:00 on 29 March.
        ("Sat 23:00 05:00 Europe/Berlin", "2026-03-28T12:00", "2026-03-28T22:00 2026-03-29T03:00"),
        ("Sun 02:30 04:00 Europe/Berlin", "2026-03-28T12:00", "2026-03-29T01:00 2026-03-29T02:00"),
        ("Sun 01:00 02:30 Europe/Berlin", "2026-03-28T12:00", "2026-03-29T00:00 2026-03-29T01:00"),
        ("Sun 02:10 02:50 Europe/Berlin", "2026-03-22T02:00", "2026-04-05T00:10"),
        # It repeats that hour on 25 October.
        ("Sat 23:00 05:00 Europe/Berlin", "2026-10-24T12:00", "2026-10-24T21:00 2026-10-25T04:00"),
        (
            "Sun 01:00 02:30 Europe/Berlin",
            "2026-10-24T12:00",
            "2026-10-24T23:00 2026-10-25T00:30 2026-10-25T01:00 2026-10-25T01:30",
        ),
        # The date line: these two show the same time, a day apart.
        ("Mon 09:00 10:00 Pacific/Kiritimati", "2026-01-10T00:00", "2026-01-11T19:00 2026-01-11T20:00"),
        ("Mon 09:00 10:00 Pacific/Honolulu", "2026-01-10T00:00", "2026-01-12T19:00 2026-01-12T20:00"),
        # Samoa crossed it, and had no Friday 30 December 2011.
        ("Fri 09:00 10:00 Pacific/Apia", "2011-12-24T00:00", "2012-01-05T19:00"),
        ("Thu 23:00 05:00 Pacific/Apia", "2011-12-29T00:00", "2011-12-30T09:00 2011-12-30T10:00"),
    ],
)
def test_window_opens_and_closes_by_the_clocks_of_its_zone(text, start, changes):
    windows, moment = [window(text)], utc(start)
    for count, expected in enumerate(changes.split()):
        assert is_open(windows, moment) == bool(count % 2)
        moment = next_change(windows, moment)
        assert moment == utc(expected)


def test_windows_that_touch_or_overlap_count_as_one():
    joined = [window("Mon 10:00 12:00 UTC"), window("Mon 21:00 23:00 Asia/Tokyo")]
    assert next_change(joined, utc("2026-01-12T11:00")) == utc("2026-01-12T14:00")
    for always in ([], [window(f"{','.join(DAYS)} 00:00 24:00 America/Santiago")]):
        assert (
            is_open(always, utc("2026-09-01T00:00")) and next_change(always, utc("2026-09-01T00:00")) is None
        )


# Each zone with a day on which its clocks jump: by an hour, at midnight, by half an hour, two hours or a day.
JUMPS = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/Santiago", "2025-04-06"),
    ("America/Santiago", "2025-09-07"),
    ("Australia/Lord_Howe", "2026-04-04"),
    ("Antarctica/Troll", "2026-10-25"),
    ("Pacific/Chatham", "2026-09-26"),
    ("Pacific/Apia", "2011-12-30"),
    ("Pacific/Kwajalein", "1969-09-30"),
]
QUARTER = timedelta(minutes=15)


def shown_within(each, moment):
    local = moment.astimezone(ZoneInfo(each.time_zone))
    time, today, yesterday = f"{local:%H:%M}", DAYS[local.weekday()], DAYS[local.weekday() - 1]
    if each.opens < each.closes:
        return today in each.days and each.opens <= time < each.closes
    return (today in each.days and time >= each.opens) or (yesterday in each.days and time < each.closes)


@pytest.mark.parametrize(("zone", "day"), JUMPS)
def test_random_windows_agree_with_watching_the_clock(zone, day):
    chance = random.Random(zone + day)
    near_jumps = [f"{hour:02}:{minute:02}" for hour in (0, 1, 2, 3, 12, 23) for minute in (0, 15, 30, 45)]
    moments = [utc(f"{day}T00:00") + QUARTER * step for step in range(-96, 2 * 96)]
    for _ in range(20):
        windows = [
            window(
                f"{','.join(chance.sample(DAYS, chance.randint(3, 7)))} {' '.join(chance.sample(near_jumps, 2))} {each}"
            )
            for each in [
                zone,
                *chance.sample([zone, "Pacific/Kiritimati", "Etc/GMT+12"], chance.randint(0, 1)),
            ]
        ]
        if day < "1995":  # Kiritimati's offset was no multiple of a quarter of an hour
            windows = windows[:1]
        seen = [any(shown_within(each, moment) for each in windows) for moment in moments]
        assert [is_open(windows, moment) for moment in moments] == seen, windows
        moment = moments[0] + timedelta(seconds=chance.uniform(0, 899))
        for expected in (moments[n] for n in range(1, len(seen)) if seen[n] != seen[n - 1]):
            moment = next_change(windows, moment)
            assert moment == expected, windows


@pytest.mark.parametrize(
    ("change", "place", "says"),
    [
        ({"timeZone": "Europe/Berln"}, "timeZone", "'Europe/Berlin'"),
        *(
            ({"timeZone": zone}, "timeZone", "not a time zone")
            for zone in ("", "Europe", "localtime", "+01:00")
        ),
        ({"days": ["Saturday"]}, "days[0]", "'Sat'"),
        ({"days": []}, "days", "at least 1"),
        ({"from": "24:00"}, "from", "00:00 to 23:59"),
        ({"to": "5pm"}, "to", "00:00 to 24:00"),
        ({"to": "23:00"}, "the top level", "for a whole day"),
        ({"timezone": "UTC"}, "timezone", "'timeZone'"),
    ],
)
def test_mistake_names_its_field(change, place, says):
    with pytest.raises(ValidationError) as raised:
        Window.model_validate({"from": "23:00", "to": "05:00"} | change)
    ((found, message),) = map(explain, raised.value.errors())
    assert found == place and says in message


def test_zones_work_without_the_systems_zone_files():
    code = (
        "import datetime, zoneinfo; zoneinfo.reset_tzpath([]); from app.maintenance.windows import *;"
        "each = Window.model_validate({'from': '23:00', 'to': '05:00', 'timeZone': 'Europe/Berlin'});"
        "print(next_change([each], datetime(2026, 7, 1, 12, tzinfo=UTC)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2026-07-01 21:00:00+00:00\n"
