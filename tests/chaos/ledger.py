"""What a run asked for, what it counted, and what went wrong."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Order:
    """An accepted operation, with what its caller may expect of it."""

    endings: set  # the states that it may end in
    pool: str = ""  # of a drain's nodes and workloads
    cordoned_before: frozenset = frozenset()
    garbage: frozenset = frozenset()  # names that are gone once a cleanup has succeeded
    brings_back: frozenset = frozenset()  # names that are back once a restore has succeeded
    deletes_record: bool = False  # its caller cancels it in that way
    reported: str | None = None  # the ending that the caller was told


@dataclass
class Ledger:
    whole: bool = False  # whether the run has an upgrade and every feature
    orders: dict = field(default_factory=dict)  # by operation id
    faults: Counter = field(default_factory=Counter)  # those that hit
    missed: int = 0
    work: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)
    of_first_release: list = field(default_factory=list)  # its replicas' own crashes, which nothing can mend
