"""Kubernetes quantities, such as `500m`, `16Gi` and `1e3`, in exact arithmetic."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

CPU, MEMORY, PODS = "cpu", "memory", "pods"
MIB = 2**20

Amounts = dict[str, int]
"""By resource: CPUs in thousandths, all else in whole units."""

_SUFFIXES = {
    **{name: Fraction(1000) ** power for power, name in enumerate(["n", "u", "m", ""], -3)},
    **{name: Fraction(1000) ** power for power, name in enumerate("kMGTPE", 1)},
    **{f"{name}i": Fraction(1024) ** power for power, name in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"\+?([0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> Fraction:
    """Raises ValueError, also for a negative one, which no resource may be."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not a quantity such as 2, 500m or 16Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])


def read_amounts(resources: dict[str, object] | None) -> Amounts:
    """Each is rounded up, as the kubelet does."""
    return {name: _amount(str(text), name == CPU) for name, text in (resources or {}).items()}


@lru_cache(maxsize=4096)
def _amount(text: str, in_thousandths: bool) -> int:
    return ceil(parse_quantity(text) * (1000 if in_thousandths else 1))
