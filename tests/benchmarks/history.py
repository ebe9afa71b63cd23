"""What an undo costs a cleanup, and how fast a long history answers."""

import os
import random
import tempfile
import time
import uuid
from unittest import mock

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import probes
from tests.benchmarks.cleanups import EXPIRED
from tests.benchmarks.results import Row
from tests.benchmarks.scene import BRIEF_WORK, caretaker, operate, timed
from tests.support.clock import SkippingClock
from tests.support.cluster import Cluster
from tests.support.history import folder_store, key, replica, report

KEYS = {"HISTORY_KEYS": key(1)}
QUERIES = {
    "the newest": {},
    "a namespace that is in every batch": {"namespace": "team-7"},
    "a namespace, kind and reaper": {"namespace": "team-7", "kind": "Job", "reaper": "r1"},
    "one name": {"name": "object-5"},
    "a name that is absent": {"name": "absent"},
    "a node": {"node": "node-7"},
    "an old day": {"until": "80d"},
}


async def undo(repeats, scale):
    count, row = round(3000 * scale), Row("Delete 3,000 ConfigMaps with undoFor")
    with Sandbox() as sandbox:
        async with caretaker(sandbox) as api:
            for _ in range(repeats * BRIEF_WORK):
                for name, undo_for in {"without": 0, "with": "7d"}.items():
                    async with Cluster(sandbox) as cluster:
                        await cluster.create_all(
                            manifests.config_map(
                                f"old-{n}", {"id": os.urandom(100).hex()}, annotations=EXPIRED
                            )
                            for n in range(count)
                        )
                        rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": [cluster.namespace]}
                        body = {"rule": rule | {"maxDeletions": count, "undoFor": undo_for}, "dryRun": False}
                        mark, cpu = sandbox.audit_mark(), probes.cpu_seconds(api.pid)
                        row.add(f"{name}, seconds", await timed(operate(api, "cleanups", body)))
                        row.add(f"{name}, CPU seconds", probes.cpu_seconds(api.pid) - cpu)
                        row.add(f"{name}, requests", len(sandbox.audit_entries(mark, user="caretaker")))
                        assert not await cluster.list("ConfigMap")
    row.at_most("times as slow", row.ratio("with, seconds", "without, seconds"), 1.3)
    return [row]


async def _fill(folder, count):
    """Over 85 days, with 2,000 namespaces and 500 nodes evenly mixed, so that few blocks can be passed over."""
    chance, clock = random.Random(1), SkippingClock()
    clock.skip(-85 * 86400)
    with mock.patch.dict(os.environ, KEYS):
        history = replica(folder_store(folder), clock, store=f"file://{folder}")
    for number in range(count):
        place, kind = f"team-{chance.randrange(2000)}", chance.choice(["Pod", "Job", "ConfigMap"])
        by, node = f"reaper:r{chance.randrange(4)}", f"node-{chance.randrange(500)}" if kind == "Pod" else ""
        report(history, f"object-{number}", place, kind=kind, by=by, node=node)
        history.recorder.waiting[-1].uid = str(uuid.UUID(int=chance.getrandbits(128)))
        if number % 1000 == 999:
            await history.recorder.flush()
            await history.recorder.space.merge()
            clock.skip(85 * 86400 * 1000 / count)
    await history.recorder.flush()
    return history.recorder.space


async def search(repeats, scale):
    """Each repeat asks a new process, whose first answer comes before it remembers anything."""
    row = Row("A page of a million entries in a folder")
    with tempfile.TemporaryDirectory() as folder, Sandbox() as sandbox:
        space = await _fill(folder, round(1_000_000 * scale))
        row.add("batches", len(space.listing))
        row.add("stored MiB", space.used() / 2**20)
        settings = {"config": {"history": {"store": f"file://{folder}"}}, "env": KEYS, "read_only": True}
        for _ in range(repeats):
            async with caretaker(sandbox, **settings) as api:

                async def ask(name, path, query, api=api):
                    started = time.perf_counter()
                    answer = await api.get(path, params=query)
                    assert answer.status_code == 200, answer.text
                    row.add(f"{name}, seconds", time.perf_counter() - started)

                before, cpu = probes.memory_bytes(api.pid), probes.cpu_seconds(api.pid)
                await ask("first search", "/v1/history", QUERIES["a namespace that is in every batch"])
                for name, query in QUERIES.items():
                    await ask(name, "/v1/history", query)
                row.add("CPU seconds of all pages", probes.cpu_seconds(api.pid) - cpu)
                for name in ("first totals", "totals again"):
                    await ask(name, "/v1/history/totals", {"groupBy": "reaper"})
                row.add(
                    "growth of the peak memory, MiB", (probes.memory_bytes(api.pid, "VmHWM") - before) / 2**20
                )
    slowest = max(row.median(f"{name}, seconds") for name in ("first search", *QUERIES))
    row.at_most("slowest page, seconds", slowest, 1)
    row.at_most("growth of the peak memory, MiB", row.median("growth of the peak memory, MiB"), 100)
    return [row]
