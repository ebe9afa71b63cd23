"""What the cluster gets back when objects go."""

from collections.abc import Iterable
from dataclasses import dataclass

from app.cache.records.base import Record
from app.cache.records.pods import Pod
from app.cache.records.storage import Claim
from app.kube.quantities import LARGEST


@dataclass(frozen=True, slots=True)
class Freed:
    """Requested CPU in cores, requested memory in bytes, and the size of volume claims in bytes."""

    cpu: float
    memory: int
    storage: int

    def __add__(self, other: "Freed") -> "Freed":
        return Freed(
            round(self.cpu + other.cpu, 3),
            min(self.memory + other.memory, LARGEST),
            min(self.storage + other.storage, LARGEST),
        )


NOTHING = Freed(0.0, 0, 0)


def freed_by(records: Iterable[Record]) -> Freed:
    """A pod that has finished, or has no node, holds nothing."""
    total = NOTHING
    for record in {each.uid: each for each in records}.values():
        if isinstance(record, Pod) and record.node and not record.finished:
            demand = dict(record.demand)
            total += Freed(demand.get("cpu", 0) / 1000, demand.get("memory", 0) // 1000, 0)
        elif isinstance(record, Claim):
            total += Freed(0.0, 0, record.capacity or 0)
    return total
