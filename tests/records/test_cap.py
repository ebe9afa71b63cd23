from typing import NamedTuple

import pytest

from app.common.problems import Busy
from app.records.cap import Cap


class Sized(NamedTuple):
    size: int


class Followed(list):
    """Tells its follower of each record, as the cache does."""

    def follow(self, on_change):
        self.on_change = on_change

    def add(self, record):
        self.append(record)
        self.on_change(None, record)


def test_a_full_kind_refuses_growth_but_not_a_replacement_that_fits():
    cached = Followed()
    cap = Cap(cached, "leases", most_records=2, most_bytes=100)
    cached.add(large := Sized(90))
    cap.check("x" * 8, None)
    with pytest.raises(Busy, match="100 bytes"):
        cap.check("x" * 9, None)
    cached.add(Sized(10))
    with pytest.raises(Busy, match="2 leases"):
        cap.check("", None)
    cap.check("x" * 88, large)
    with pytest.raises(Busy, match="100 bytes"):
        cap.check("x" * 89, large)
    assert not cap.exceeded
    cached.on_change(large, Sized(91))
    assert cap.exceeded
