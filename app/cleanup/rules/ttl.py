"""Objects whose own marker says that their time is up."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from app.cache.records.base import Record
from app.cache.records.workloads import Workload
from app.cleanup.rule import KindList, KubeRule
from app.cleanup.rules.count_from import check_count_from, start_of
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.durations import UNIT_SECONDS, PositiveDuration, parse_duration
from app.common.times import LATEST, after, format_time, parse_time
from app.kube.resources import GROUP
from app.kube.selectors import LabelKey

Format = Literal["caretaker", "kubeJanitor", "kyverno"]

NEVER = datetime.max.replace(tzinfo=UTC)
KYVERNO_PROPAGATION = "cleanup.kyverno.io/propagation-policy"
_GO_UNITS = {"ns": 1e-9, "us": 1e-6, **UNIT_SECONDS}
_GO_PART = r"([0-9]+(?:\.[0-9]*)?)(ns|us|ms|[smhdw])"
_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"


def _janitor_ttl(value: str, start: datetime) -> datetime:
    if value.lower() in ("forever", "0"):
        return NEVER
    if not (match := re.fullmatch("([0-9]+)([smhdw])", value)):
        raise ValueError("write one number with s, m, h, d or w, or forever")
    return after(start, int(match[1]) * UNIT_SECONDS[match[2]]) if int(match[1]) else NEVER


def _janitor_expiry(value: str, start: datetime) -> datetime:
    if not re.fullmatch(f"{_DATE}(T[0-9]{{2}}:[0-9]{{2}}(:[0-9]{{2}}Z)?)?", value):
        raise ValueError("write YYYY-MM-DD, YYYY-MM-DDTHH:MM or YYYY-MM-DDTHH:MM:SSZ")
    return datetime.fromisoformat(value).replace(tzinfo=UTC)


def _kyverno(value: str, start: datetime) -> datetime:
    if value == "0" or re.fullmatch(f"(?:{_GO_PART})+", value):
        return after(start, sum(float(n) * _GO_UNITS[unit] for n, unit in re.findall(_GO_PART, value)))
    if not re.fullmatch(f"{_DATE}(T[0-9]{{6}}Z)?", value):
        raise ValueError("write a duration such as 1h30m or 2d, YYYY-MM-DD or YYYY-MM-DDTHHMMSSZ")
    return datetime.fromisoformat(value).replace(tzinfo=UTC)


class _Marker(NamedTuple):
    format: Format
    key: str
    expiry: Callable[[str, datetime], datetime]
    is_label: bool = False


_MARKERS = (
    _Marker("caretaker", f"{GROUP}/ttl", lambda value, start: after(start, parse_duration(value))),
    _Marker("caretaker", f"{GROUP}/expires", lambda value, _: parse_time(value)),
    _Marker("kubeJanitor", "janitor/ttl", _janitor_ttl),
    _Marker("kubeJanitor", "janitor/expires", _janitor_expiry),
    _Marker("kyverno", "cleanup.kyverno.io/ttl", _kyverno, is_label=True),
)


class Ttl(KubeRule):
    rests_on_own_marker: ClassVar[bool] = True

    type: Literal["ttl"]
    kinds: KindList
    formats: list[Format] = Field(["caretaker"], min_length=1, max_length=3)
    default_ttl: PositiveDuration | None = None
    """How long an object lives that has no marker of any format. Without it, such objects stay."""
    count_from: LabelKey | None = None
    """An annotation with a time, such as the last deployment's. Durations count from it, if it is the later."""

    @model_validator(mode="after")
    def _can_read_start(self) -> Self:
        check_count_from(self.count_from, self.kinds)
        return self

    def targets(self) -> list[KindName]:
        return [*self.kinds]

    def concerns(self, record: Record) -> bool:
        return self.asks_to_go(record) or self._takes_default(record)

    def asks_to_go(self, record: Record) -> bool:
        return bool(self._markers(record))

    def judge(self, record: Record, view: View, now: datetime) -> Verdict:
        if isinstance(start := start_of(record, self.count_from), Unknown):
            return start
        expiries = []
        if self.default_ttl and self._takes_default(record):
            expiries.append((after(start, self.default_ttl), "defaultTtl"))
        for marker, value in self._markers(record):
            try:
                expiries.append((marker.expiry(value, start), marker.key))
            except (ValueError, OverflowError) as error:
                return Unknown(f"Its {marker.key} of {value!r:.60} cannot be read: {error}.")
            if expiries[-1][0] == LATEST:
                return Unknown(f"Its {marker.key} of {value!r:.60} gives a time that is out of range.")
        due, key = max(expiries, default=(NEVER, ""))  # where markers disagree, the longest wins
        if due == NEVER:
            return Keep("it never expires")
        # Whoever asked Kyverno to spare the dependents means that for us too.
        orphan = "kyverno" in self.formats and record.annotations.get(KYVERNO_PROPAGATION) == "Orphan"
        return remove_at(
            due, now, Remove("Expired", f"By {key}, it expired at {format_time(due)}.", orphan=orphan)
        )

    def unread_markers(self, record: Record) -> dict[str, Format]:
        """Those that it has, and that `formats` leaves out."""
        return {
            marker.key: marker.format
            for marker in _MARKERS
            if marker.format not in self.formats
            and marker.key in (record.labels if marker.is_label else record.annotations)
        }

    def _takes_default(self, record: Record) -> bool:
        """Even a marker that the rule does not read, or a copied one, says that the default was not meant."""
        return bool(self.default_ttl) and not any(
            marker.key in (record.labels if marker.is_label else record.annotations) for marker in _MARKERS
        )

    def _markers(self, record: Record) -> list[tuple[_Marker, str]]:
        found = []
        for marker in _markers_in(*self.formats):
            value = (record.labels if marker.is_label else record.annotations).get(marker.key)
            if value is not None and not (record.owners and _is_copy(marker, record)):
                found.append((marker, value))
        return found


@functools.cache
def _markers_in(*formats: Format) -> tuple[_Marker, ...]:
    return tuple(marker for marker in _MARKERS if marker.format in formats)


def _is_copy(marker: _Marker, record: Record) -> bool:
    """What a ReplicaSet has from its Deployment is not its own, and may have been removed there since."""
    if not isinstance(record, Workload) or not record.controller or record.controller.kind != "Deployment":
        return False
    copies = record.template_labels if marker.is_label else record.copied
    return copies is None or marker.key in copies
