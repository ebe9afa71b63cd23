"""Wall-clock time, always in UTC."""

from datetime import UTC, date, datetime, time, timedelta

import msgspec


def utcnow() -> datetime:
    return datetime.now(UTC)


def after(moment: datetime, seconds: float) -> datetime:
    return moment + timedelta(seconds=seconds)


def seconds_until(moment: datetime) -> float:
    return (moment - utcnow()).total_seconds()


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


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
