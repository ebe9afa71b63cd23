import base64
import gzip
import json
import random
import uuid
from datetime import UTC, datetime

from app.cleanup.items import (
    MAX_FINGERPRINTS,
    MAX_PACKED_BYTES,
    Item,
    ItemList,
    fingerprint,
    in_order,
    unpack,
    unpack_unlisted,
)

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


async def test_cap_is_ten_thousand_and_cuts_what_would_not_be_deleted():
    waiting = many(500, 30, "pending", matched_since=datetime(2030, 1, 1, tzinfo=UTC))
    doomed = many(9_400, 30)

    found = in_order(many(700, 30, "kept") + waiting + doomed)

    packed = (await ItemList.of(found, 10_000)).pack()

    held = json.loads(
        gzip.decompress(base64.b64decode(packed, validate=True))
    )  # as the first release reads it

    assert len(held) == 10_000
    assert {item["uid"] for item in held[:9_900]} == {item.uid for item in doomed + waiting}
    assert unpack(packed) == found[:10_000]


async def test_long_names_are_cut_to_what_etcd_takes_even_once_every_item_has_failed():
    found = many(4_000, 253, "pending", chosen=True) + many(MAX_FINGERPRINTS + 1, 5, "pending", chosen=True)

    items = await ItemList.of(found, 10_000)

    held = unpack(items.pack())
    assert 1_000 < len(held) < 4_000 and held == found[: len(held)]
    assert len(items.pack().partition(".")[0]) <= MAX_PACKED_BYTES + 1000
    beyond = [fingerprint(item.uid) for item in found[len(held) :]]
    assert unpack_unlisted(items.pack()) == (len(beyond), set(beyond[:MAX_FINGERPRINTS]))
    for batch in items.listed:
        with batch.opened() as some:
            for item in some:
                item.outcome, item.message = "failed", f'Could not delete it: pods "{item.name}" is forbidden'
    assert items.counts() == {"failed": len(held), "pending": len(beyond)}
    assert len(items.pack()) < ETCD_LIMIT
