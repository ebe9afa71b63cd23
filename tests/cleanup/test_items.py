import random
import uuid
from datetime import UTC, datetime

import msgspec

from app.cleanup import items as stored
from app.cleanup.items import MAX_PACKED_BYTES, Item, in_order, pack, that_fit, unpack
from app.sandbox import manifests
from tests.support.cleanups import apply, names, preview

ETCD_LIMIT = 1_500_000


def many(count, name_length, outcome="wouldDelete", **fields):
    rng = random.Random(f"{count}{outcome}")
    return [
        Item(
            "Pod",
            "ci",
            rng.randbytes(127).hex()[:name_length],
            str(uuid.UUID(int=rng.getrandbits(128))),
            "Finished",
            outcome,
            **fields,
        )
        for _ in range(count)
    ]


def test_cap_is_ten_thousand_and_cuts_what_would_not_be_deleted():
    waiting = many(500, 30, "pending", matched_since=datetime(2030, 1, 1, tzinfo=UTC))
    doomed = many(9_400, 30)

    held = that_fit(in_order(many(700, 30, "kept") + waiting + doomed))

    assert len(held) == 10_000
    assert {item.uid for item in held[:9_900]} == {item.uid for item in doomed + waiting}
    assert unpack(pack(msgspec.json.encode(held))) == held


def test_long_names_are_cut_to_what_etcd_takes_even_once_every_item_has_failed():
    found = many(10_000, 253)

    held = that_fit(found)

    assert 1_000 < len(held) < 10_000 and held == found[: len(held)]
    assert len(pack(msgspec.json.encode(held))) <= MAX_PACKED_BYTES
    for item in held:
        item.outcome, item.message = "failed", f'Could not delete it: pods "{item.name}" is forbidden'
    assert len(pack(msgspec.json.encode(held))) < ETCD_LIMIT


async def test_cleanup_counts_what_is_beyond_the_cap_and_the_next_one_finds_it(cluster, api, monkeypatch):
    monkeypatch.setattr(stored, "MAX_ITEMS", 3)
    for name in "abcde":
        await cluster.create(manifests.config_map(name, annotations={"caretaker.internal/ttl": "0s"}))
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"]}

    first = await preview(api, rule)
    assert (first["counts"], first["remaining"]) == ({"wouldDelete": 3}, 2)
    await apply(api, first)

    assert await names(cluster, "ConfigMap") & set("abcde") == set("de")
    second = await preview(api, rule)
    assert (second["counts"], second["remaining"]) == ({"wouldDelete": 2}, 0)
