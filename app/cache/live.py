"""Live reads into the same records that the cache uses, for when the cache may be behind."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from app.cache.comparison import Comparison
from app.cache.decoding import ODDITIES, decode, decode_record
from app.cache.kinds import Kind
from app.cache.records.base import R, Record, revision_of
from app.cache.store import CATCH_UP, Store
from app.kube.client import JSON, KubeClient
from app.kube.errors import ObjectMissing, TooLarge, Unreachable
from app.kube.resources import is_addressable

W = TypeVar("W")

PAGE_BYTES = 3 << 20  # what a page aims at; one of twice the size is given up, and asked for again in parts
_FIRST_PAGE = 40  # objects, while their size is unknown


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


@contextlib.contextmanager
def _compared_with_cache(client: KubeClient, kind: Kind[Any]) -> Iterator[list[Comparison]]:
    with contextlib.ExitStack() as stack:
        stores = [store for store in client.stores.get(kind.resource, ()) if store.fresh]
        yield [stack.enter_context(Comparison(store, same_selection=False).during_read()) for store in stores]


async def read_one(client: KubeClient, kind: Kind[R], namespace: str, name: str) -> R | None:
    """Return None only when the API server says that this very object does not exist, or it cannot."""
    if name and not is_addressable(name):  # an owner reference may name anything
        return None
    with _compared_with_cache(client, kind) as comparisons:
        try:
            body = await client.get(kind.resource.path(namespace, name), accept=accept(kind))
        except ObjectMissing:
            for comparison in comparisons:
                comparison.missing(namespace, name)
            return None
        record = record_from(kind, body)
        for comparison in comparisons:
            comparison.found(record)
        return record


async def read_all(
    client: KubeClient, kind: Kind[R], namespace: str | None = None, query: Mapping[str, str] | None = None
) -> tuple[list[R], int]:
    """Return every match, and the revision at which that was true."""
    matches: list[R] = []
    version = "0"
    with _compared_with_cache(client, kind) as comparisons:
        async for records, version in read_pages(client, kind, namespace, query):
            matches += records
            for comparison in comparisons:
                comparison.went_backwards(version)
                for record in records:
                    comparison.found(record)
    return matches, revision_of(version)


async def list_one(client: KubeClient, kind: Kind[R], namespace: str, name: str) -> R | None:
    """Like `read_one`, for a person in local mode, who needs only the right to list."""
    if not is_addressable(name):
        return None
    escaped = re.sub(r"[\\,=]", r"\\\g<0>", name)  # a reference may name anything
    found, _ = await read_all(client, kind, namespace, {"fieldSelector": f"metadata.name={escaped}"})
    return next(iter(found), None)


async def has_caught_up(client: KubeClient, store: Store[Any], namespace: str | None) -> bool:
    """Whether the store shows every object that was made or changed before this call, if need be after a moment."""
    reached = revision_of(store.version)
    listed, revision = await read_all(client, store.kind.as_metadata(), namespace)
    if revision < reached:  # etcd was restored, and the store is about to be listed again
        return False

    def is_shown(record: Record) -> bool:
        cached = store.get(record.namespace, record.name)
        return cached is not None and cached.resource_version == record.resource_version

    # A watch tells of changes in order, so the last one stands for all.
    last = max((record.revision for record in listed if not is_shown(record)), default=0)
    return await store.until(lambda: revision_of(store.version) >= last, CATCH_UP)


async def read_pages(
    client: KubeClient, kind: Kind[R], namespace: str | None = None, query: Mapping[str, str] | None = None
) -> AsyncGenerator[tuple[list[R], str], None]:
    """Yield each page of a consistent list, with the list's resource version."""
    async with contextlib.aclosing(read_items(client, kind, kind.wire, namespace, query)) as pages:
        async for items, body, version in pages:
            yield _records(kind, items, body), version


async def read_items(
    client: KubeClient,
    kind: Kind[Any],
    shape: Any,
    namespace: str | None = None,
    query: Mapping[str, str] | None = None,
) -> AsyncGenerator[tuple[list[Any], bytes, str], None]:
    """Yield each page's objects as `shape`, its body and its version. If one is odd, all are `msgspec.Raw`."""
    path = kind.resource.collection(namespace or kind.namespace)
    # A narrow list, such as a node's pods, should take one request.
    limit = kind.page_size if query else min(kind.page_size, _FIRST_PAGE)
    query = {**base_query(kind), **(query or {})}

    async def fetch(limit: int) -> tuple[bytes, int]:
        """The API server limits a page only by count, so its size is unknown until it arrives."""
        while True:
            try:
                most_bytes = 2 * PAGE_BYTES if limit > 1 else None
                page_query = {**query, "limit": str(limit)}
                return await client.get(path, page_query, accept(kind, "List"), most_bytes=most_bytes), limit
            except TooLarge:
                limit = max(1, limit // 8)

    body, limit = await fetch(limit)
    while True:
        items, metadata = _decode_page(shape, body)
        if not metadata.resource_version:
            raise Unreachable(f"the list of {kind.resource.name} has no resource version")
        if not metadata.continue_token:
            yield items, body, metadata.resource_version
            return
        # The server prepares the next page while this one is worked through.
        query["continue"] = metadata.continue_token
        fitting = PAGE_BYTES * (len(items) or limit) // len(body)
        following = asyncio.create_task(fetch(max(1, min(fitting, limit * 4, kind.page_size))))
        try:
            await asyncio.sleep(0)
            yield items, body, metadata.resource_version
            body, limit = await following
        finally:
            following.cancel()


def _decode_page(shape: Any, body: bytes) -> tuple[list[Any], _ListMetadata]:
    try:
        page = msgspec.json.decode(body, type=_Page[shape])
    except ODDITIES:
        page = decode(body, _Page[msgspec.Raw])
    return page.items or [], page.metadata


def _records(kind: Kind[R], items: list[Any], body: bytes) -> list[R]:
    """If any object is odd, those of its page are decoded one by one."""
    if items and not isinstance(items[0], msgspec.Raw):
        try:
            return [item.compact() for item in items]
        except ODDITIES:
            items = decode(body, _Page[msgspec.Raw]).items or []
    return [record_from(kind, bytes(item)) for item in items]
