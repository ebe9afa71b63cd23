"""What one receiver is owed, and what it has been told. Nothing here does I/O."""

import secrets
import zlib
from datetime import datetime

import msgspec

from app.common.times import after
from app.events.notify.facts import BY_THE_THOUSAND, Fact, Subject

MOST_LISTED = 50  # in one message; the rest are counted
MOST_MESSAGES = 200
MOST_BYTES = 256_000  # of the messages, and as much again of what lasts
MOST_LASTING = 250
MOST_REMEMBERED = 1000
MOST_DELETED = 3000
LONGEST_WAIT = 86400.0
# A message gathers more of its kind until none has come for the first time, or for the second time at most.
_GATHERING, _BULK_GATHERING = (1.0, 5.0), (5.0, 120.0)


class Message(msgspec.Struct, rename="camel", omit_defaults=True):
    id: str
    first: Fact
    time: datetime
    last_added: datetime
    others: list[Subject] = []
    count: int = 1
    cleared: bool = False
    sealed: bool = False  # it may have been sent, so it never changes again

    @classmethod
    def of(cls, fact: Fact, now: datetime, *, cleared: bool = False) -> "Message":
        return cls(f"msg_{secrets.token_hex(12)}", fact, now, now, cleared=cleared)

    @property
    def subjects(self) -> list[Subject]:
        return [self.first.subject, *self.others]

    @property
    def ready_at(self) -> datetime:
        quiet, longest = _BULK_GATHERING if self.first.topic in BY_THE_THOUSAND else _GATHERING
        return self.time if self.sealed else min(after(self.last_added, quiet), after(self.time, longest))


class Lasting(msgspec.Struct, rename="camel", omit_defaults=True):
    fact: Fact
    since: datetime
    told: bool = False


class Outbox(msgspec.Struct, rename="camel", omit_defaults=True):
    topics: list[str]
    # Endings and triggers up to this time have been dealt with, and later ones if they are in `heard`.
    heard_until: datetime
    heard: dict[str, datetime] = {}
    lasting: dict[str, Lasting] = {}
    messages: list[Message] = []
    deleted: list[int] = []  # checksums of the latest deletions' UIDs

    def note(self, fact: Fact, at: datetime) -> bool:
        """Return whether it is news."""
        if fact.topic == "deleted":
            checksum = zlib.crc32(fact.subject.uid.encode())
            if fact.found_later and checksum in self.deleted:
                return False
            self.deleted.append(checksum)
        elif fact.topic not in BY_THE_THOUSAND:
            if fact.key in self.heard:
                return False
            self.heard[fact.key] = at
        return True

    def add(self, fact: Fact, now: datetime, *, cleared: bool = False) -> None:
        """Only the latest message of its kind takes it, so that news never overtakes older news."""
        same = (each for each in reversed(self.messages) if _origin(each.first) == _origin(fact))
        latest = next(same, None)
        if latest is None or latest.sealed or latest.cleared != cleared:
            self.messages.append(Message.of(fact, now, cleared=cleared))
            return
        latest.count, latest.last_added = latest.count + 1, now
        if latest.count <= MOST_LISTED:
            latest.others.append(fact.subject)

    def next_message(self, now: datetime) -> Message | None:
        return next((each for each in self.messages if each.ready_at <= now), None)

    def seal(self, message: Message, most: int, now: datetime) -> None:
        """Seal it together with the next ones that are ready, so that a backlog needs few writes."""
        others = [each for each in self.messages if each is not message and each.ready_at <= now]
        for each in (message, *others[: most - 1]):
            each.sealed = True

    def sealed_ids(self) -> set[str]:
        return {each.id for each in self.messages if each.sealed}

    def begin(self, fact: Fact, now: datetime) -> Lasting | None:
        """None while there is no room. It is offered again for as long as it lasts."""
        slim = msgspec.structs.replace(fact, subject=msgspec.structs.replace(fact.subject, message=""))
        if len(self.lasting) >= MOST_LASTING or len(msgspec.json.encode((self.lasting, slim))) > MOST_BYTES:
            return None
        self.lasting[fact.key] = Lasting(slim, now)
        return self.lasting[fact.key]

    def forget_until(self, moment: datetime) -> bool:
        """Return whether anything was forgotten."""
        self.heard_until, before = max(self.heard_until, moment), len(self.heard)
        self.heard = {key: at for key, at in self.heard.items() if at > self.heard_until}
        return len(self.heard) < before

    def trim(self, now: datetime) -> int:
        """Drop the oldest messages until the rest fit, and return how many went."""
        del self.deleted[:-MOST_DELETED]
        if len(self.heard) > MOST_REMEMBERED:
            self.forget_until(sorted(self.heard.values())[-MOST_REMEMBERED - 1])
        kept, size, before = list[Message](), 0, len(self.messages)
        for message in reversed(self.messages[-MOST_MESSAGES:]):
            size += len(msgspec.json.encode(message))
            if size > MOST_BYTES or message.time < after(now, -LONGEST_WAIT):
                break
            kept.append(message)
        self.messages = kept[::-1]
        return before - len(kept)


def _origin(fact: Fact) -> tuple[str, str, str]:
    return fact.topic, fact.operation, fact.reaper
