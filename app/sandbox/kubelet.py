"""A process that plays the kubelet of every Ready node: starts bound pods and removes terminating ones."""

import asyncio
import logging
import math
import os
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import msgspec
import uvloop

from app.sandbox import pod_status
from app.sandbox.client import STRATEGIC_PATCH, open_session
from app.sandbox.manifests import MANUAL, START_SECONDS, STOP_SECONDS, Object
from app.sandbox.mirror import RETRY_SECONDS, Mirror, Record

CONCURRENT_WRITES = 32
DELETE_AGAIN_AFTER = 5.0


@dataclass
class Transition:
    stopping: bool
    since: float
    task: asyncio.Task[None] | None = None
    due: float = math.inf


def _manual(pod: Record) -> bool:
    return pod.metadata.annotations.get(MANUAL) == "true"


class Kubelets:
    def __init__(self, session: aiohttp.ClientSession, start_seconds: float, stop_seconds: float) -> None:
        self.nodes = Mirror(session, "/api/v1/nodes", "", self._node_changed)
        self.pods = Mirror(session, "/api/v1/pods", "spec.nodeName!=", self._pod_changed)
        self._session = session
        self._defaults = {START_SECONDS: start_seconds, STOP_SECONDS: stop_seconds}
        self._ready_nodes: set[str] = set()
        self._pods_on: dict[str, set[str]] = {}
        self._transitions: dict[str, Transition] = {}
        self._writes = asyncio.Semaphore(CONCURRENT_WRITES)

    def _node_changed(self, node: Record, present: bool) -> None:
        name = node.metadata.name
        if present and any(c.type == "Ready" and c.status == "True" for c in node.status.conditions):
            self._ready_nodes.add(name)
        else:
            self._ready_nodes.discard(name)
        for uid in self._pods_on.get(name, ()):
            self._plan(self.pods.records[uid])

    def _pod_changed(self, pod: Record, present: bool) -> None:
        neighbours = self._pods_on.setdefault(pod.spec.node_name, set())
        if present:
            neighbours.add(pod.metadata.uid)
            self._plan(pod)
        else:
            neighbours.discard(pod.metadata.uid)
            self._forget(pod.metadata.uid)

    def _plan(self, pod: Record) -> None:
        uid = pod.metadata.uid
        delay = self._delay(pod)
        if delay is None:
            self._forget(uid)
            return
        stopping = pod.metadata.deletion_grace_period_seconds is not None
        transition = self._transitions.get(uid)
        if transition is None or transition.stopping != stopping:
            self._forget(uid)
            transition = self._transitions[uid] = Transition(stopping, time.monotonic())
        if transition.due != transition.since + delay:
            if transition.task:
                transition.task.cancel()
            transition.due = transition.since + delay
            transition.task = asyncio.create_task(self._carry_out(uid, transition))

    def _forget(self, uid: str) -> None:
        if (transition := self._transitions.pop(uid, None)) and transition.task:
            transition.task.cancel()

    def _delay(self, pod: Record) -> float | None:
        """How long the pod's next step takes, or None if there is none to take."""
        if pod.spec.node_name not in self._ready_nodes:
            return None
        grace = pod.metadata.deletion_grace_period_seconds
        if grace is not None:
            if grace == 0:  # only a finalizer holds it, unless the last delete was cut off halfway
                return None if pod.metadata.finalizers or _manual(pod) else DELETE_AGAIN_AFTER
            seconds = self._seconds(pod, STOP_SECONDS)
            # A real kubelet kills at the end of the grace period.
            return None if seconds is None else min(seconds, grace)
        if pod.status.phase == "Pending" and not _manual(pod):
            return self._seconds(pod, START_SECONDS)
        return None

    def _seconds(self, pod: Record, annotation: str) -> float | None:
        value = pod.metadata.annotations.get(annotation, self._defaults[annotation])
        if value == "never":
            return None
        try:
            if math.isfinite(seconds := float(value)):
                return seconds
        except ValueError:
            pass
        logging.warning("Ignoring %s=%r on %s: not seconds or never", annotation, value, pod.metadata.name)
        return self._defaults[annotation]

    async def _carry_out(self, uid: str, transition: Transition) -> None:
        await asyncio.sleep(transition.due - time.monotonic())
        # Shielded: the watch may report the write first, and a cancelled request costs its connection.
        while self._transitions.get(uid) is transition:
            if await asyncio.shield(self._write(uid, transition)):
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _write(self, uid: str, transition: Transition) -> bool:
        async with self._writes:
            if self._transitions.get(uid) is not transition:
                return True
            pod = self.pods.records[uid]
            path = f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"
            images = {each.name: each.image for each in pod.spec.containers}
            if not transition.stopping:
                return await self._report(pod, path, pod_status.running(images))
            # A real kubelet reports the end of every pod. Only on one that stays is that worth a write.
            has_ended = pod.status.phase in ("Succeeded", "Failed")
            if pod.metadata.finalizers and not has_ended and not _manual(pod):
                ended = pod_status.finished(images, "Failed", datetime.now(UTC))
                if not await self._report(pod, path, ended):
                    return False
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            return await self._send("DELETE", path, options, "application/json")

    async def _report(self, pod: Record, path: str, status: Object) -> bool:
        # The version keeps this from overwriting a status that someone else has just set.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        return await self._send("PATCH", f"{path}/status", patch, STRATEGIC_PATCH)

    async def _send(self, method: str, path: str, body: object, content_type: str) -> bool:
        data, headers = msgspec.json.encode(body), {"Content-Type": content_type}
        try:
            async with self._session.request(method, path, data=data, headers=headers) as response:
                answer = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            logging.warning("%s %s: %s", method, path, error)
            return False
        if not response.ok and response.status not in (404, 409):
            logging.warning("%s %s: %s", method, path, answer)
        return response.ok


async def main(server: str, ca_file: str, start_seconds: str, stop_seconds: str, ready_file: str) -> None:
    async with (
        open_session(server, Path(ca_file), os.environ["SANDBOX_TOKEN"]) as session,
        asyncio.TaskGroup() as tasks,
    ):
        kubelets = Kubelets(session, float(start_seconds), float(stop_seconds))
        for mirror in (kubelets.nodes, kubelets.pods):
            tasks.create_task(mirror.run())
            await mirror.synced.wait()
        await asyncio.to_thread(Path(ready_file).touch)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
