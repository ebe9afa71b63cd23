"""Live reads into the same records that the cache holds, for when the cache's word is not enough."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from app.cache.decoding import ODDITIES, decode, decode_record
from app.cache.kinds import Kind
from app.cache.records.base import R, revision_of
from app.kube.client import JSON, KubeClient
from app.kube.errors import ObjectMissing, Unreachable
from app.kube.resources import is_addressable

W = TypeVar("W")


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    continue_token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[W]):
    metadata: _ListMetadata
    items: list[W] | None  # required: an answer without it is not an empty list


def accept(kind: Kind[Any], suffix: str = "") -> str:
    if not kind.metadata_only:
        return JSON
    # Some aggregated servers cannot trim objects, and the decoder skips the rest anyway.
    return f"{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"


def base_query(kind: Kind[Any]) -> dict[str, str]:
    selectors = {"fieldSelector": kind.field_selector, "labelSelector": kind.label_selector}
    return {name: selector for name, selector in selectors.items() if selector}


def record_from(kind: Kind[R], body: bytes) -> R:
    return decode_record(kind.wire, body)


async def read_one(client: KubeClient, kind: Kind[R], namespace: str, name: str) -> R | None:
    """Return None only when the API server says that this very object does not exist, or it cannot."""
    if name and not is_addressable(name):  # an owner reference may name anything
        return None
    try:
        return record_from(kind, await client.get(kind.resource.path(namespace, name), accept=accept(kind)))
    except ObjectMissing:
        return None


def _decode_page(kind: Kind[R], body: bytes) -> tuple[list[R], _ListMetadata]:
    try:
        page = msgspec.json.decode(body, type=_Page[kind.wire])  # type: ignore[name-defined]
        return [item.compact() for item in page.items or ()], page.metadata
    except ODDITIES:
        raw = decode(body, _Page[msgspec.Raw])
        return [record_from(kind, bytes(item)) for item in raw.items or ()], raw.metadata


async def read_pages(
    client: KubeClient, kind: Kind[R], namespace: str | None = None, query: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[list[R], str]]:
    """Yield each page of a consistent list, with the list's resource version."""
    path = kind.resource.collection(namespace or kind.namespace)
    query = {**base_query(kind), "limit": str(kind.page_size), **(query or {})}
    body = await client.get(path, query, accept(kind, "List"))
    while True:
        records, metadata = _decode_page(kind, body)
        if not metadata.resource_version:
            raise Unreachable(f"the list of {kind.resource.name} has no resource version")
        if not metadata.continue_token:
            yield records, metadata.resource_version
            return
        # The server prepares the next page while the caller works through this one.
        query["continue"] = metadata.continue_token
        following = asyncio.create_task(client.get(path, query, accept(kind, "List")))
        try:
            await asyncio.sleep(0)
            yield records, metadata.resource_version
            body = await following
        finally:
            following.cancel()


async def read_all(
    client: KubeClient, kind: Kind[R], namespace: str | None = None, query: Mapping[str, str] | None = None
) -> tuple[list[R], int]:
    """Return every match, and the revision at which that was true."""
    records: list[R] = []
    version = "0"
    async for items, version in read_pages(client, kind, namespace, query):  # noqa: B007
        records += items
    return records, revision_of(version)
