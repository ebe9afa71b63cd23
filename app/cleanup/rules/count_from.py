"""The field `countFrom`: an annotation with a later start than an object's creation."""

import re
from collections.abc import Iterable
from datetime import datetime

from app.cache.records.base import Record, is_cached_for_secrets
from app.cleanup.verdicts import Unknown
from app.common.times import parse_time
from app.kube.resources import GROUP


def check_count_from(annotation: str | None, kinds: Iterable[str]) -> None:
    has_secrets = any(re.fullmatch(r"secrets?(\.(v1\.?)?)?", kind.lower()) for kind in kinds)
    if has_secrets and annotation and not is_cached_for_secrets(annotation):
        raise ValueError(f"on a Secret, countFrom can read only an annotation under {GROUP}/ or janitor/")


def start_of(record: Record, annotation: str | None) -> datetime | Unknown:
    """An empty value is unreadable too: most likely a deployment has just written an unset variable."""
    if annotation is None or annotation not in record.annotations:
        return record.created_at
    try:
        return max(record.created_at, parse_time(record.annotations[annotation]))
    except ValueError as error:
        return Unknown(f"Its {annotation} cannot be read: {error}.")
