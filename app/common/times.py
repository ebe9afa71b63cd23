"""Wall-clock time, always in UTC."""

from datetime import UTC, date, datetime, time, timedelta

import msgspec

# These two stand for any time that is out of range. Their odd fractions keep real times from equalling them.
EARLIEST = datetime(1, 1, 1, 0, 0, 0, 1000, UTC)
LATEST = datetime(9999, 12, 31, 23, 59, 59, 999000, UTC)


def utcnow() -> datetime:
    return datetime.now(UTC)


def after(moment: datetime, seconds: float) -> datetime:
    """Never overflows: a result that is out of range is `EARLIEST` or `LATEST`."""
    try:
        return moment + timedelta(seconds=seconds)
    except OverflowError:
        return LATEST if seconds > 0 else EARLIEST


def is_plausible(moment: datetime) -> bool:
    """Whether something in a cluster can really have happened then. The API server stores any year."""
    return 1970 < moment.year < 3000


def seconds_until(moment: datetime) -> float:
    return (moment - utcnow()).total_seconds()


def format_time(moment: datetime) -> str:
    in_range = min(max(moment, EARLIEST), LATEST)
    return in_range.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_time(text: str) -> datetime:
    """Read an RFC 3339 time, or a date as its first moment in UTC. A time with no zone is ambiguous."""
    text = text.strip()
    try:
        if len(text) == len("2027-01-31"):
            return datetime.combine(msgspec.convert(text, date), time(), UTC)
        moment = msgspec.convert(text, datetime)
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (msgspec.ValidationError, OverflowError):
        pass
    raise ValueError(
        f"{text!r:.60} is neither a time such as 2027-01-31T18:00:00Z nor a date such as 2027-01-31"
    )
