"""Operations in memory. They take the engine's usual requests, so the engine cannot tell them from stored ones."""

import itertools
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from app.cache import live
from app.common.clock import Clock
from app.kube.client import JSON, KubeClient
from app.kube.errors import Conflict, ObjectMissing, Rejected, WriteRefused
from app.kube.resources import GROUP
from app.local.cache import Union
from app.records.documents import Document

Object = dict[str, Any]
BeforeStoring = Callable[[Document], Awaitable[None]]

_OWN_PATH = re.compile(rf"/apis/{re.escape(GROUP)}/v1/(?:namespaces/[^/]+/)?([^/?]+)(?:/([^/?]+))?")


class MemoryRecords:
    """The records of one kind."""

    def __init__(self, cached: Union[Document], clock: Clock, before_storing: BeforeStoring) -> None:
        cached.is_complete, cached.lists = True, 1
        self._cached = cached
        self._clock = clock
        self._before_storing = before_storing
        self._objects: dict[str, Object] = {}
        self._versions = itertools.count(1)

    async def answer(self, method: str, name: str | None, body: Any) -> bytes:
        if method == "POST":
            return await self._store(lambda: self._created(body))
        if name and method == "PATCH":
            return await self._store(lambda: _patched(self._get(name), body))
        if name and method == "GET":
            return msgspec.json.encode(self._get(name))
        if name and method == "DELETE":
            deleted = self._objects.pop(self._get(name)["metadata"]["name"])
            self._cached.remove(self._cached.kind.namespace or "", name)
            return msgspec.json.encode(deleted)
        raise Rejected(405, f"records in memory take no {method}")

    async def _store(self, change: Callable[[], Object]) -> bytes:
        """A write that comes between makes a conditional one fail, as it would at the API server."""
        wanted = change()
        if wanted.get("status") != self._objects.get(wanted["metadata"]["name"], {}).get("status"):
            await self._before_storing(live.record_from(self._cached.kind, msgspec.json.encode(wanted)))
        stored = change()
        stored["metadata"] = stored["metadata"] | {"resourceVersion": str(next(self._versions))}
        self._objects[stored["metadata"]["name"]], body = stored, msgspec.json.encode(stored)
        self._cached.put(live.record_from(self._cached.kind, body))
        return body

    def _get(self, name: str) -> Object:
        if name not in self._objects:
            raise ObjectMissing(404, f"{name} is not among the operations of this command")
        return self._objects[name]

    def _created(self, body: Object) -> Object:
        if body["metadata"]["name"] in self._objects:
            raise Conflict(409, f"{body['metadata']['name']} exists already")
        generated = {
            "namespace": self._cached.kind.namespace or "",
            "uid": str(uuid.uuid4()),
            "resourceVersion": "0",
            "generation": 1,
            "creationTimestamp": self._clock.now(),
        }
        return body | {"metadata": body["metadata"] | generated}


def _patched(record: Object, patch: Any) -> Object:
    if isinstance(patch, dict):
        return _merged(record, patch)
    record = record | {"metadata": dict(record["metadata"])}
    for step in patch:
        parent, _, key = step["path"][1:].rpartition("/")
        place = record[parent] if parent else record
        if step["op"] != "test":
            place[key] = step["value"]
        elif place.get(key) != step["value"]:
            raise Rejected(422, f"{step['path']} has changed")
    return record


def _merged(target: Object, patch: Object) -> Object:
    merged = dict(target)
    for key, value in patch.items():
        merged[key] = _merged(merged.get(key) or {}, value) if isinstance(value, dict) else value
    return {key: value for key, value in merged.items() if value is not None}


@dataclass
class Memory:
    records: dict[str, MemoryRecords] = field(default_factory=dict)  # by plural
    on_write: Callable[[str], None] = lambda _: None  # hears the path of each write to the cluster


class LocalClient(KubeClient):
    """Every write passes here, so none can leave a record of Caretaker's in the cluster."""

    def __init__(self, *client: Any) -> None:
        super().__init__(*client)
        self.memory = Memory()  # shared with every view

    async def _read(self, target: str, accept: str, most_bytes: int | None) -> bytes:
        if (own := _OWN_PATH.match(target)) and (records := self.memory.records.get(own[1])):
            return await records.answer("GET", own[2], None)
        return await super()._read(target, accept, most_bytes)

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        if own := _OWN_PATH.match(path):
            if records := self.memory.records.get(own[1]):
                return await records.answer(method, own[2], msgspec.json.decode(msgspec.json.encode(body)))
            raise WriteRefused(f"only the service keeps {own[1]}")
        answer = await super()._write(method, path, body, content_type)
        self.memory.on_write(path)
        return answer
