"""What a restore is asked, and what it reports."""

import base64
import gzip
from typing import Annotated, ClassVar, Literal, Self

import msgspec
from pydantic import AwareDatetime, BeforeValidator, Field, StrictBool, model_validator
from pydantic.json_schema import SkipJsonSchema

from app.common.models import Input, Name, Output, matching
from app.common.problems import ProblemError
from app.operations.models import Operation

Outcome = Literal["wouldRestore", "pending", "restored", "exists", "skipped", "failed"]
EntryId = Annotated[str, matching("[0-9a-f]{16}", 16, "the id of an entry of the history")]
_LONGEST_TIME = 64


def _short(value: object) -> object:
    if isinstance(value, str) and len(value) > _LONGEST_TIME:
        raise ValueError(f"a time has at most {_LONGEST_TIME} characters")
    return value


Time = Annotated[
    AwareDatetime, BeforeValidator(_short), Field(json_schema_extra={"maxLength": _LONGEST_TIME})
]

MOST_LISTED = 10_000
_MOST_PACKED_BYTES = 700_000  # half of etcd's limit


class RestoreRequest(Input):
    entries: Annotated[list[EntryId], Field(min_length=1, max_length=1000)] | None = None
    """Ids from the history."""
    operation: Name | None = None
    """Everything that this cleanup deleted."""
    reaper: Name | None = None
    """Everything that this reaper deleted from `since` on."""
    since: Time | None = None
    until: Time | None = None
    """Not included. For a reaper, the default is the moment at which the restore is accepted."""
    dry_run: StrictBool = True
    """Nothing is created unless this is set to false."""

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if sum(choice is not None for choice in (self.entries, self.operation, self.reaper)) != 1:
            raise ValueError("give exactly one of entries, operation and reaper")
        if self.reaper and not self.since:
            raise ValueError("reaper needs since, the time of the first deletion to take back")
        if self.entries and (self.since or self.until):
            raise ValueError("since and until do not go with entries")
        if self.since and self.until and self.until < self.since:
            raise ValueError("until is before since")
        return self


class Identity(Output):
    """Who the API server said that the caller is. It holds no token."""

    username: Annotated[str, Field(min_length=1)]
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class Restore(Operation):
    INTENT: ClassVar[frozenset[str]] = Operation.INTENT | {"dry_run", "namespace"}

    request: RestoreRequest
    namespace: str | None = None
    """The one namespace that it is confined to."""
    dry_run: bool
    counts: dict[Outcome, int] = {}
    unlisted: int = 0
    """Objects that it acts on and counts, but that do not fit in its list of items."""
    waiting_for: str | None = None
    """Why it is not creating anything right now."""
    # Stored, and never served. None if the service checks no tokens.
    caller: SkipJsonSchema[Identity | None] = Field(default=None, exclude=True)

    @property
    def may_need_rollback(self) -> bool:
        return False

    @property
    def team(self) -> str | None:
        return self.namespace


class Item(msgspec.Struct, rename="camel", omit_defaults=True):
    entry: str
    kind: str
    namespace: str
    name: str
    uid: str
    outcome: Outcome = "pending"
    message: str = ""
    answer: str = ""  # the API server's words, which may quote the object
    restored_uid: str = ""
    settled: bool = False  # nothing is left to do for it
    # By an owner's old UID, the Unix time since which this item waits for the garbage collector.
    owners_gone_at: dict[str, float] = {}

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name or '(hidden)'}"

    def note(self, sentence: str) -> None:
        if sentence not in self.message:
            self.message = f"{self.message} {sentence}".strip()

    def end(self, outcome: Outcome, message: str) -> None:
        self.outcome, self.message, self.settled = outcome, message, True


class RestoreItem(Output):
    entry: str
    """The deletion in the history that it belongs to."""
    kind: str
    namespace: str | None
    name: str | None
    """Null if it went with another object, and the caller may not have it back."""
    uid: str | None
    """The UID that it had."""
    restored_uid: str | None
    outcome: Outcome
    message: str

    @classmethod
    def of(cls, item: Item, *, for_requester: bool) -> Self:
        return cls(
            entry=item.entry,
            kind=item.kind,
            namespace=item.namespace or None,
            name=item.name or None,
            uid=item.uid or None,
            restored_uid=item.restored_uid or None,
            outcome=item.outcome,
            message=f"{item.message} {item.answer}".strip() if for_requester else item.message,
        )


def pack(items: list[Item]) -> tuple[str, int]:
    """Gzipped JSON in base64, and how many it holds. If not all fit, the failures are listed first."""
    room = MOST_LISTED
    while True:
        listed = items if len(items) <= room else sorted(items, key=lambda i: i.outcome != "failed")[:room]
        packed = base64.b64encode(gzip.compress(msgspec.json.encode(listed), compresslevel=4, mtime=0))
        if len(packed) <= _MOST_PACKED_BYTES:
            return packed.decode(), len(listed)
        room = len(listed) * _MOST_PACKED_BYTES // len(packed) * 9 // 10


def unpack(packed: str) -> list[Item]:
    return msgspec.json.decode(gzip.decompress(base64.b64decode(packed)), type=list[Item]) if packed else []


class RestoresOff(ProblemError):
    status, code, title = 409, "restores-off", "Restores are off"


class TooMuchToRestore(ProblemError):
    status, code, title = 422, "restore-too-large", "That is too much for one restore"


class ItemsNotRestored(ProblemError):
    status, code, title = 502, "items-not-restored", "Some objects could not be restored"
