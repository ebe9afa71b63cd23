"""Searching, summing, room, expiry, keys and the format, over a folder."""

import base64
import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from app.cache.freed import Freed
from app.common.clock import Clock
from app.common.problems import NotFound, StartupError
from app.config.model import Config
from app.history.config import HistoryConfig
from app.history.journal import Unread
from app.history.models import Filter, StoreFailed, StoreFull
from app.history.restores.models import Restore, RestoreRequest
from app.history.restores.selection import select
from app.history.stores.base import Name
from tests.support.history import WEEK, copies, delete, folder_store, found, key, replica, report, save

FIXTURE = Path(__file__).parent / "format-1.json"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTORY_KEYS", key(1))
    return folder_store(tmp_path)


def noise(seed, size):
    return {"noise": random.Random(seed).randbytes(size).hex()}


async def test_every_filter_finds_and_sums_what_a_plain_scan_does_across_leaders_and_merges(store, clock):
    chance, happened = random.Random(1), []
    for term in range(15):
        leader = replica(store, clock)
        for _ in range(chance.choice([1, 3, 300])):
            fields = {
                "name": f"n{chance.randrange(400)}",
                "namespace": chance.choice(["a", "b", "ab"]),
                "kind": chance.choice(["Pod", "Job"]),
                "by": chance.choice(["reaper:x", "reaper:y", "x"]),
                "node": chance.choice(["", "w1"]),
                "operation": chance.choice([None, f"cleanup-{term}"]),
            }
            report(leader, **fields, freed=Freed(0.1, 2, 3))
            happened.append((leader.recorder.waiting[-1].time, fields))
        await leader.recorder.flush()
        await leader.recorder.space.merge()
        clock.skip(7 * 3600)
    reader, middle = replica(store, clock), happened[len(happened) // 2][0]
    assert len(await store.list()) < 5

    for wanted, holds in [
        ({}, lambda time, f: True),
        ({"namespace": "b"}, lambda time, f: f["namespace"] == "b"),
        ({"name": "n7"}, lambda time, f: f["name"] == "n7"),
        ({"name": "absent"}, lambda time, f: False),
        ({"reaper": "x", "node": "w1"}, lambda time, f: (f["by"], f["node"]) == ("reaper:x", "w1")),
        ({"namespace": "a", "kind": "pod"}, lambda time, f: (f["namespace"], f["kind"]) == ("a", "Pod")),
        ({"operation": "cleanup-1"}, lambda time, f: f["operation"] == "cleanup-1"),
        ({"since": middle}, lambda time, f: time >= middle),
        ({"until": middle}, lambda time, f: time < middle),
    ]:
        expected = [(time, fields) for time, fields in reversed(happened) if holds(time, fields)]
        entries = await found(reader, **wanted)
        assert [(e.time, e.name) for e in entries] == [(time, f["name"]) for time, f in expected], wanted
        for _ in ("read", "remembered"):
            totals = await reader.totals(Filter(**wanted), "namespace", Unread())
            counts = Counter((time.date(), f["namespace"]) for time, f in expected)
            assert {(t.day, t.namespace): (t.deleted, t.freed) for t in totals} == {
                group: (count, Freed(count / 10, 2 * count, 3 * count)) for group, count in counts.items()
            }
    entries = await found(reader)
    assert [each async for each in reader.find(Filter(), before=entries[9].id)] == entries[10:]
    assert await reader.get([entries[5].id, "0" * 16, "nonsense"], Unread()) == {entries[5].id: entries[5]}


async def test_asking_again_reads_only_the_batches_that_have_changed(store, clock, monkeypatch):
    leader, reader, read = replica(store, clock), replica(store, clock), []
    await store.write(Name("entries", 1, 1, 0, 0, 0), b"damaged", exists=False)
    monkeypatch.setattr(store, "read", lambda name, real=store.read: read.append(name) or real(name))
    for count, name in enumerate(("first", "second"), 1):
        report(leader, name)
        await leader.recorder.flush()
        assert len(await found(reader)) == count
        read.clear()
        for _ in range(2):
            assert len(await found(reader)) == count
            assert (await reader.totals(Filter(), None, Unread()))[0].deleted == count
        assert read == []


async def test_a_failed_write_that_takes_effect_late_loses_no_entry(store, clock, monkeypatch):
    history, write, late = replica(store, clock), store.write, []

    async def time_out(name, data, *, exists):
        late.append((name, data))
        raise StoreFailed("timed out")

    await delete(history, "first", {})
    with monkeypatch.context() as patch:
        patch.setattr(store, "write", time_out)
        await history.recorder.flush()
    await delete(history, "second", {})
    await history.recorder.flush()
    await write(*late.pop(), exists=True)
    assert [entry.name for entry in await found(replica(store, clock))] == ["second", "first"]


async def test_a_trickle_of_deletions_shares_few_batches_and_expires_on_time(store, clock):
    history = replica(store, clock, keepFor="30d")
    for number in range(150):
        await delete(history, f"n{number}", {"text": "much the same " * 200})
        clock.skip(5)
    await history.recorder.flush()
    listing = await store.list()
    assert len(listing) <= 3
    assert sum(each.size for each in listing.values()) < 150 * 200

    clock.skip(WEEK - 800)
    await history.recorder.space.expire()
    assert (await copies(history))["n0"][0]["metadata"]["name"] == "n0"
    clock.skip(86400)
    await history.recorder.space.expire()
    assert not await store.list("saved")
    assert "time for an undo ended" in (await copies(history))["n149"]
    clock.skip(24 * 86400)
    await history.recorder.space.expire()
    assert await found(history) == []


async def test_a_full_store_drops_the_oldest_entries_that_promise_nothing_and_never_an_undo(store, clock):
    history, chance = replica(store, clock, maxBytes="256Ki"), random.Random(2)
    await delete(history, "promised-0", noise(0, 100))
    for turn in range(20):
        for number in range(300):
            report(history, f"plain-{turn}-{number}-{chance.randbytes(30).hex()}")
        await history.recorder.flush()
        assert sum(each.size for each in (await store.list()).values()) <= 256 << 10
    turns = {int(entry.name.split("-")[1]) for entry in await found(history) if not entry.saved}
    assert turns == set(range(min(turns), 20))
    assert 0 < min(turns) < 15

    with pytest.raises(StoreFull):
        await save(history, "huge", noise(1, 300_000))
    assert {int(entry.name.split("-")[1]) for entry in await found(history) if not entry.saved} == turns
    with pytest.raises(StoreFull, match=r"history\.maxBytes,"):
        for promised in range(1, 100):
            await delete(history, f"promised-{promised}", noise(promised, 10_000))
    await history.recorder.flush()
    kept = {name for name, objects in (await copies(history)).items() if isinstance(objects, list)}
    assert kept == {f"promised-{number}" for number in range(promised)}
    assert promised > 15
    assert sum(each.size for each in (await store.list()).values()) <= 256 << 10

    clock.skip(WEEK + 86400)
    await delete(history, "later", noise(0, 10_000))


async def test_one_namespace_cannot_take_the_room_of_the_others(store, clock):
    history = replica(store, clock, maxBytes="512Ki")
    with pytest.raises(StoreFull, match="namespace greedy has used its 128"):
        for number in range(100):
            await delete(history, f"n{number}", noise(number, 10_000), "greedy", share="greedy")
    await delete(history, "modest", noise(0, 10_000), "other", share="other")
    assert list(await copies(history, namespace="other")) == ["modest"]


async def test_keys_can_be_rotated_and_a_lost_one_loses_only_its_own_batches(
    store, clock, tmp_path, monkeypatch
):
    def with_keys(*numbers):
        monkeypatch.setenv("HISTORY_KEYS", ",".join(map(key, numbers)))
        return replica(folder_store(tmp_path), clock, store=f"file://{tmp_path}")

    for name, history in {"first": with_keys(1), "second": with_keys(2, 1)}.items():
        await delete(history, name, {"password": "hunter2"})
        await history.recorder.flush()
    assert [objects[0]["data"] for objects in (await copies(history)).values()] == [
        {"password": "hunter2"}
    ] * 2
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"caretaker-saved" in file.read_bytes() or b"first" in file.read_bytes() for file in files)

    lost, unread = with_keys(3), Unread()
    await delete(lost, "third", {})
    await lost.recorder.space.expire()
    assert [entry.name async for entry in lost.find(Filter(), unread=unread)] == ["third"]
    assert ["is not in HISTORY_KEYS" in why for why in unread] == [True, True]
    restore = Restore.model_construct(request=RestoreRequest(operation="cleanup-1"))
    with pytest.raises(NotFound, match="is not in HISTORY_KEYS"):
        await anext(select(lost, restore, Unread()))
    assert list(await copies(with_keys(3, 2, 1))) == ["third", "second", "first"]

    oldest = min((tmp_path / "saved").iterdir())
    oldest.write_bytes(oldest.read_bytes()[:-1])
    assert "damaged" in (await copies(with_keys(3, 2, 1)))["first"]


@pytest.mark.parametrize("value", ["", "not base64!", "c2hvcnQ=", f"{key(1)},c2hvcnQ="])
def test_a_bad_key_stops_the_start_and_is_not_shown(tmp_path, monkeypatch, value):
    monkeypatch.setenv("HISTORY_KEYS", value)
    with pytest.raises(StartupError, match="HISTORY_KEYS") as raised:
        folder_store(tmp_path)
    assert not value or value not in str(raised.value)


class _Stopped(Clock):
    def now(self):
        return datetime(2026, 1, 1, tzinfo=UTC)


async def test_batches_of_the_first_format_open_and_a_later_format_is_named(store, tmp_path):
    """The fixture holds what version 1 wrote with `key(1)`. It must never be made again."""
    for path, data in json.loads(FIXTURE.read_text()).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(base64.b64decode(data))
    history = replica(store, _Stopped())
    await store.write(Name("entries", 9, 9, 0, 0, 0), b"caretaker-entries 2\n", exists=False)

    unread = Unread()
    pod, second, _ = [entry async for entry in history.find(Filter(namespace="shop"), unread=unread)]
    assert (pod.kind, pod.node, pod.freed, pod.reaper) == ("Pod", "w1", Freed(0.5, 64, 0), "old")
    assert second.undo_until == _Stopped().now() + timedelta(days=7)
    assert (await copies(history))["second"][0]["data"] == {"n": "2"}
    assert list(unread) == ["a later release wrote it"]


@pytest.mark.parametrize("written", ["64Mi", "64MiB", "64 MiB", 64 << 20, float(64 << 20), "65536Ki"])
def test_sizes_are_read_as_people_write_them(written):
    assert HistoryConfig.model_validate({"maxBytes": written}).max_bytes == 64 << 20


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ({"maxBytes": "64m"}, "less than 64Ki"),
        ({"maxBytes": "lots"}, "is not a size"),
        ({"store": "s3:/bucket"}, "s3://bucket/prefix"),
        ({"store": "s3://user:password@bucket"}, "s3://bucket/prefix"),
        ({"endpoint": "https://minio.example.com"}, "only to a store that begins with s3://"),
        ({"enabled": False}, "this needs the history"),
        ({"keepFor": "1d"}, "longer than history.keepFor"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(history, cause):
    rule = {"type": "finishedPods", "namespaces": ["a"], "olderThan": "1h", "undoFor": "7d"}
    with pytest.raises(ValidationError, match=cause):
        Config.model_validate({"history": history, "reapers": [{"name": "r", "rule": rule}]})
