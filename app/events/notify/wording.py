"""A message as people read it, and as a CloudEvent."""

import re
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from app.cache.records.keep import KEEP
from app.common.text import escaped
from app.common.times import format_time
from app.events.notify.facts import Subject
from app.events.notify.outbox import Message

TEST = "test"
_MOST_LINES = 10
_TITLES = {
    "drainBlocked": ("{operation} is blocked", "{operation} is no longer blocked, or has ended"),
    "nodeReady": ("{operation}: {nodes} drained and ready", "{operation}: {nodes} no longer waiting"),
    "reaperHalted": ("The reaper {reaper} is halted", "The reaper {reaper} is no longer halted"),
    "triggerFired": ("The trigger {trigger} started {operation}",),
    "deletionDue": ("The reaper {reaper} is going to delete {objects}",),
    "deleted": ("{by} deleted {objects}",),
    TEST: ("A test message from Caretaker",),
}
# By these, chat services page someone or hide a link's target. Each gets a character that only looks alike.
# Apprise's Slack plugin can make a mention of "!channel>", without the opening bracket.
_MARKUP = re.compile(r"<(?=\S)|>|@|&(?=#?\w+;)|(?<=\])\(")
_LOOKALIKES = {"<": "\u2039", ">": "\u203a", "@": "\uff20", "&": "\uff06", "(": "\uff08"}


@dataclass(frozen=True)
class Wording:
    namespace: str  # the service's own
    public_url: str | None

    def title(self, message: Message) -> str:
        fact, count = message.first, message.count
        ending = "{operation} failed" if fact.topic.endswith("Failed") else "{operation} succeeded"
        titles = _TITLES.get(fact.topic, (ending,))
        return titles[-1 if message.cleared else 0].format(
            operation=fact.operation,
            reaper=fact.reaper,
            trigger=fact.subject.reason,
            by=fact.operation or f"The reaper {fact.reaper}",
            nodes=f"{fact.subject.name} is" if count == 1 else f"{count} nodes are",
            objects=_named(fact.subject) if count == 1 else f"{count:,} objects",
        )

    def text(self, message: Message) -> str:
        fact, shown = message.first, message.subjects[:_MOST_LINES]
        lines = [_line(subject) for subject in shown]
        if message.count > len(shown):
            lines.append(f"And {message.count - len(shown):,} more.")
        if fact.topic == "deletionDue":
            lines.append(f"To keep an object, set its annotation {KEEP} to true or to a date.")
        if fact.operation:
            lines.append(f"Requested by {fact.requested_by}.")
        return "\n".join(filter(None, [*map(inert, lines), self.link(message)]))

    def link(self, message: Message) -> str | None:
        fact = message.first
        if not self.public_url:
            return None
        if fact.reaper:
            page = f"{'history?reaper=' if fact.topic == 'deleted' else 'reapers/'}{quote(fact.reaper)}"
        elif fact.operation:
            page = f"{_collection(fact.topic)}/{quote(fact.operation)}"
        else:
            page = ""
        return f"{self.public_url.rstrip('/')}/ui/#/{page}"

    def cloud_event(self, message: Message) -> bytes:
        """CloudEvents 1.0, in its structured JSON form."""
        fact = message.first
        data = {
            "event": fact.topic,
            "cleared": message.cleared,
            "title": inert(self.title(message)),
            "text": self.text(message),
            "link": self.link(message),
            "operation": fact.operation or None,
            "reaper": fact.reaper or None,
            "requestedBy": fact.requested_by or None,
            "count": message.count,
            "items": message.subjects,
        }
        return msgspec.json.encode(
            {
                "specversion": "1.0",
                "id": message.id,
                "source": self.public_url or f"/caretaker/{self.namespace}",
                "type": f"internal.caretaker.{fact.topic}{'.cleared' if message.cleared else ''}",
                "subject": fact.operation or fact.reaper or fact.subject.name,
                "time": format_time(message.time),
                "datacontenttype": "application/json",
                "data": data,
            }
        )


def inert(text: str) -> str:
    """Users' text stays text: one line, that pages nobody."""
    return _MARKUP.sub(lambda found: _LOOKALIKES[found[0]], escaped(" ".join(text.split())))


def _named(subject: Subject) -> str:
    return (
        f"{subject.kind} {subject.namespace}/{subject.name}"
        if subject.namespace
        else f"{subject.kind} {subject.name}"
    )


def _line(subject: Subject) -> str:
    where = f" on {subject.node}" if subject.node and subject.kind != "Node" else ""
    notes = ", ".join(filter(None, [subject.reason, subject.due_at and f"due at {subject.due_at}"]))
    head = f"{_named(subject)}{where}{f' ({notes})' if notes else ''}"
    return f"{head}: {subject.message}" if subject.message else head


def _collection(topic: str) -> str:
    others = {"nodeReady": "maintenance", "triggerFired": "maintenance", "deleted": "cleanup"}
    return f"{others.get(topic) or re.sub('[A-Z].*', '', topic)}s"
