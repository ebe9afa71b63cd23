"""Kubernetes quantities, read exactly: no floating point."""

import functools
import math
import re
from fractions import Fraction

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]{1,3})|([A-Za-z]{0,2}))")


def parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if not match or (match[2] is None and match[3] not in _SUFFIXES):
        raise ValueError(f"{text!r} is not a Kubernetes quantity")
    return Fraction(match[1]) * (Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]])


@functools.lru_cache(maxsize=4096)
def millis(text: str) -> int:
    """Thousandths, rounded up as Kubernetes does."""
    return math.ceil(parse_quantity(text) * 1000)


@functools.lru_cache(maxsize=4096)
def units(text: str) -> int:
    """Whole units, such as bytes, rounded up as Kubernetes does."""
    return math.ceil(parse_quantity(text))
