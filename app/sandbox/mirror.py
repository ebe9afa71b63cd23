"""The simulated kubelets' view of nodes and pods: the few fields they read, kept current by a watch."""

import asyncio
import logging
from collections.abc import Callable

import aiohttp
import msgspec

from app.sandbox.client import read_lines

RETRY_SECONDS = 0.2


class Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    deletion_grace_period_seconds: int | None = None
    next_page: str = msgspec.field(default="", name="continue")


class Container(msgspec.Struct, gc=False):
    name: str
    image: str = ""


class Condition(msgspec.Struct, gc=False):
    type: str
    status: str


class Spec(msgspec.Struct, rename="camel", gc=False):
    node_name: str = ""
    containers: list[Container] = []


class Status(msgspec.Struct, gc=False):
    phase: str = ""
    conditions: list[Condition] = []


class Record(msgspec.Struct, gc=False):
    """A pod or a node."""

    metadata: Metadata
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)


class Page(msgspec.Struct):
    metadata: Metadata
    items: list[Record]


class Event(msgspec.Struct):
    type: str
    object: Record


class Mirror:
    """Calls `changed(record, present)` for every change, and for what vanished between two watches."""

    def __init__(
        self, session: aiohttp.ClientSession, path: str, fields: str, changed: Callable[[Record, bool], None]
    ) -> None:
        self.records: dict[str, Record] = {}
        self.synced = asyncio.Event()
        self._session = session
        self._path = path
        self._query = {"fieldSelector": fields}
        self._changed = changed

    async def run(self) -> None:
        while True:
            try:
                await self._watch(await self._list())
            # An ERROR event holds a Status and so fails to decode; listing again is right for that too.
            except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
                logging.warning("Listing %s again after: %s", self._path, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _list(self) -> str:
        listed: dict[str, Record] = {}
        query = self._query | {"limit": "2000"}
        while True:
            async with self._session.get(self._path, params=query, raise_for_status=True) as response:
                page = msgspec.json.decode(await response.read(), type=Page)
            listed |= {record.metadata.uid: record for record in page.items}
            if not page.metadata.next_page:
                break
            query["continue"] = page.metadata.next_page
        for uid in self.records.keys() - listed.keys():
            self._apply(self.records[uid], present=False)
        for record in listed.values():
            self._apply(record, present=True)
        self.synced.set()
        return page.metadata.resource_version

    async def _watch(self, version: str) -> None:
        decoder = msgspec.json.Decoder(Event)
        query = self._query | {"watch": "true", "resourceVersion": version}
        async with self._session.get(self._path, params=query, raise_for_status=True) as response:
            async for line in read_lines(response):
                event = decoder.decode(line)
                self._apply(event.object, present=event.type != "DELETED")

    def _apply(self, record: Record, *, present: bool) -> None:
        if present:
            self.records[record.metadata.uid] = record
        else:
            self.records.pop(record.metadata.uid, None)
        self._changed(record, present)
