"""A record whose owner parses it on demand."""

from typing import Any

import msgspec

from app.cache.kinds import Kind
from app.cache.records.base import Record, WireObject
from app.kube.resources import Resource

# Takes the place of an attachment that retention removed. No release can mistake it for an empty one.
DROPPED = "dropped"


class Document(Record, frozen=True):
    """`spec` and `status` stay JSON, which is smaller than any model. The attachment is not cached."""

    spec: bytes
    status: bytes
    attachment_size: int
    attachment_dropped: bool

    @property
    def size(self) -> int:
        return len(self.spec) + len(self.status) + self.attachment_size


class WireDocument(WireObject[Document], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")
    attachment: msgspec.Raw = msgspec.Raw()

    def compact(self) -> Document:
        dropped = self.attachment == msgspec.Raw(f'"{DROPPED}"')
        size = 0 if dropped else len(self.attachment)
        return Document(*self.common(), bytes(self.spec), bytes(self.status), size, dropped)


def documents(resource: Resource, namespace: str) -> Kind[Document]:
    return Kind(resource, WireDocument, namespace=namespace, page_size=100)


def fields_of(part: bytes) -> dict[str, Any] | None:
    """A spec or status as keys and values, or None if it is something else."""
    try:
        return msgspec.json.decode(part, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None
