"""Records every change straight from the API server, past the proxies and with none of the service's code."""

import asyncio
import re
import time
from typing import NamedTuple

import msgspec

from app.sandbox.client import ALL_NAMESPACES, ApiError, open_session, read_lines
from tests.chaos.scene import COUNT_SET_BY, UNREACHABLE
from tests.support.cluster import RECORDS


class Change(NamedTuple):
    revision: float  # etcd's, which orders changes across kinds
    kind: str
    obj: dict
    gone: bool = False
    seen_at: float = 0  # in Unix time, and never earlier than it happened


class Observer:
    def __init__(self, cluster):
        self.history = []
        self._cluster = cluster
        self._present = {}  # by kind, then by UID
        self._paths = {}
        self._watches = []

    async def watch(self, tasks, built_in, records):
        """Returns once each kind has been listed."""
        for name in (*built_in, *(f"{RECORDS}/{kind}" for kind in records)):
            kind = name.rpartition("/")[2]
            self._paths[kind] = await self._cluster.path(name, namespace=ALL_NAMESPACES)
            self._watches.append(tasks.create_task(self._follow(kind, await self._list(kind))))

    def stop(self):
        for watch in self._watches:
            watch.cancel()

    def find(self, kind, name):
        return next((obj for obj in self._present[kind].values() if obj["metadata"]["name"] == name), None)

    async def until(self, check):
        """Has no timeout, since the run reports whatever is still waiting at its end."""
        while not (result := check()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        return result

    async def note_now(self, kind, obj):
        """Puts something that is not stored in the cluster into the history, at the present revision."""
        listed = await self._cluster.request("GET", self._paths["Node"], query={"limit": "1"})
        self.history.append(Change(int(listed["metadata"]["resourceVersion"]) + 0.5, kind, obj))

    def present(self, kind):
        return list(self._present[kind].values())

    async def read_final_state(self):
        for kind in self._paths:
            await self._list(kind)

    async def _follow(self, kind, revision):
        sandbox = self._cluster.sandbox
        async with open_session(sandbox.server, sandbox.ca_file, sandbox.token("sandbox-probe")) as session:
            while True:
                try:
                    query = {"watch": "true", "resourceVersion": revision}
                    async with session.get(self._paths[kind], params=query) as response:
                        response.raise_for_status()
                        async for line in read_lines(response):
                            revision = await self._on_event(kind, msgspec.json.decode(line)) or revision
                except (*UNREACHABLE, ApiError):
                    pass
                await asyncio.sleep(0.1)

    async def _on_event(self, kind, event):
        obj = event["object"]
        if event["type"] != "ERROR":
            self._note(kind, obj, gone=event["type"] == "DELETED")
            return obj["metadata"]["resourceVersion"]
        if obj["code"] != 410:
            return None
        # A restarted server names the revision that it began at. Going on from there skips nothing it did.
        oldest = re.search(r"\((\d+)\)", obj["message"])
        exact = {"resourceVersion": oldest[1], "resourceVersionMatch": "Exact"} if oldest else None
        return await self._list(kind, exact)

    async def _list(self, kind, query=None):
        listed = await self._cluster.request("GET", self._paths[kind], query=query)
        revision, known = listed["metadata"]["resourceVersion"], self._present.setdefault(kind, {})
        now = {obj["metadata"]["uid"]: obj for obj in listed["items"]}
        for uid in known.keys() - now.keys():
            self._note(kind, known[uid], gone=True, revision=revision)
        for uid, obj in now.items():
            if uid not in known or _version(known[uid]) != _version(obj):
                self._note(kind, obj)
        return revision

    def _note(self, kind, obj, *, gone=False, revision=None):
        metadata = obj["metadata"]
        is_ours = metadata.get("namespace", metadata["name"]).startswith(self._cluster.id)
        if not is_ours and kind != "Maintenance":  # a run that watches those has the sandbox to itself
            return
        managers = metadata.pop("managedFields", [])
        if kind == "Deployment":
            setters = (each for each in managers if "f:replicas" in each["fieldsV1"].get("f:spec", {}))
            metadata[COUNT_SET_BY] = [each["manager"] for each in setters]
        self.history.append(Change(int(revision or _version(obj)), kind, obj, gone, time.time()))
        if gone:
            self._present[kind].pop(metadata["uid"], None)
        else:
            self._present[kind][metadata["uid"]] = obj


def _version(obj):
    return obj["metadata"]["resourceVersion"]
