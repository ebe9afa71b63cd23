"""Live reads into the same records that the cache holds, for when the cache's word is not enough."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from app.cache.kinds import Kind
from app.cache.records.base import R, WireObject
from app.kube.client import JSON, KubeClient, decode
from app.kube.errors import ObjectMissing, Unreachable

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
    return decode(body, kind.wire).compact()


async def read_one(client: KubeClient, kind: Kind[R], namespace: str, name: str) -> R | None:
    """Return None only when the API server says that this very object does not exist."""
    try:
        return record_from(kind, await client.get(kind.resource.path(namespace, name), accept=accept(kind)))
    except ObjectMissing:
        return None


async def read_pages(
    client: KubeClient, kind: Kind[R], namespace: str | None = None, query: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[list[WireObject[R]], str]]:
    """Yield each page of a consistent list, with the list's resource version."""
    path = kind.resource.collection(namespace or kind.namespace)
    query = {**base_query(kind), "limit": str(kind.page_size), **(query or {})}
    shape = _Page[kind.wire]  # type: ignore[name-defined]
    body = await client.get(path, query, accept(kind, "List"))
    while True:
        page = decode(body, shape)
        if not page.metadata.resource_version:
            raise Unreachable(f"the list of {kind.resource.name} has no resource version")
        if not page.metadata.continue_token:
            yield page.items or [], page.metadata.resource_version
            return
        # The server prepares the next page while the caller works through this one.
        query["continue"] = page.metadata.continue_token
        following = asyncio.create_task(client.get(path, query, accept(kind, "List")))
        try:
            await asyncio.sleep(0)
            yield page.items or [], page.metadata.resource_version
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
        records += [item.compact() for item in items]
    return records, int(version)
