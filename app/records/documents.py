"""The record of one of the service's own custom resources."""

import msgspec

from app.cache.kinds import Kind
from app.cache.records.base import Record, WireObject
from app.kube.resources import Resource


class Document(Record, frozen=True):
    """`spec` and `status` stay JSON, which is smaller than any model and is parsed by its owner."""

    spec: bytes
    status: bytes


class WireDocument(WireObject[Document], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def compact(self) -> Document:
        return Document(*self.common(), spec=bytes(self.spec), status=bytes(self.status))


def documents(resource: Resource, namespace: str) -> Kind[Document]:
    return Kind(resource, WireDocument, namespace=namespace, page_size=100)
