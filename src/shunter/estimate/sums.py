"""Running sums whose parts can be replaced, with the same result in any order."""

from collections.abc import Hashable, Mapping

Part = tuple[float, int]
"""An amount, and how many things it counts."""

_NOTHING = 0.0, 0
_GRAIN = 2.0**-24
"""Multiples of this add up without rounding, so that a restart changes no sum."""


class Sums:
    """Totals by subject, of what each source has put in."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, dict[Hashable, Part]] = {}
        self._totals: dict[Hashable, Part] = {}

    def total(self, subject: Hashable) -> Part:
        return self._totals.get(subject, _NOTHING)

    def part(self, source: Hashable, subject: Hashable) -> Part:
        return self._parts.get(source, {}).get(subject, _NOTHING)

    def put(self, source: Hashable, parts: Mapping[Hashable, Part]) -> None:
        new = {key: (round(it / _GRAIN) * _GRAIN, n) for key, (it, n) in parts.items() if n}
        for sign, own in ((-1, self._parts.pop(source, {})), (1, new)):
            for subject, (amount, count) in own.items():
                total, counted = self.total(subject)
                self._totals[subject] = total + sign * amount, counted + sign * count
        if new:
            self._parts[source] = new
