import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.common.durations import LONGEST, format_duration, parse_duration
from app.common.times import format_time, parse_time


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (0, 0),
        (1.5, 1.5),
        ("90", 90),
        (" 90s ", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("7d", 604800),
        ("2w", 1209600),
        ("250ms", 0.25),
        (1e-237, 1e-9),
    ],
)
def test_durations_are_read_as_people_write_them(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written",
    [
        "",
        "h",
        "6M",
        "1y",
        "-1s",
        "1h30",
        "1e3",
        "9999w",
        -1,
        True,
        None,
        [1],
        float("nan"),
        float("inf"),
        10**30,
    ],
)
def test_doubtful_durations_are_refused(written):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(written)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, LONGEST))
def test_a_formatted_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_times_become_utc_and_need_a_zone():
    assert format_time(parse_time("2027-01-31T18:00:00+02:00")) == "2027-01-31T16:00:00Z"
    assert format_time(parse_time("2027-01-31")) == "2027-01-31T00:00:00Z"
    for text in ("2027-01-31T18:00:00", "2027-02-30", "tomorrow", "0001-01-01T00:00:00+10:00"):
        with pytest.raises(ValueError, match="neither a time"):
            parse_time(text)
