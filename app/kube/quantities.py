"""Kubernetes quantities, read exactly: no floating point."""

import functools
import math
import re
from decimal import Decimal
from fractions import Fraction

LARGEST = 2**63 - 1  # the most that a quantity means to Kubernetes, though it stores text such as 1e1002

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([-+]?[0-9]+)|([A-Za-z]{0,2}))")


def parse_quantity(text: str) -> Fraction:
    """Saturates: nothing is further from zero than `LARGEST`, and the work is small for any exponent."""
    match = _QUANTITY.fullmatch(text)
    if not match or (match[2] is None and match[3] not in _SUFFIXES):
        raise ValueError(f"{text!r:.60} is not a Kubernetes quantity")
    number = Decimal(match[1])
    magnitude = int(max(-60, min(number.adjusted() + float(match[2] or 0), 60)))
    sign, digits, _ = number.as_tuple()
    digits = digits[:60]
    scaled = Fraction(Decimal((sign, digits, magnitude - len(digits) + 1))) * _SUFFIXES[match[3] or ""]
    return max(Fraction(-LARGEST), min(scaled, Fraction(LARGEST)))


@functools.lru_cache(maxsize=4096)
def millis(text: str) -> int:
    """Thousandths, rounded up as Kubernetes does."""
    return math.ceil(parse_quantity(text) * 1000)


@functools.lru_cache(maxsize=4096)
def units(text: str) -> int:
    """Whole units, such as bytes, rounded up as Kubernetes does."""
    return math.ceil(parse_quantity(text))
