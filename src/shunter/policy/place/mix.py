"""What recent jobs have asked of one node, and so how much of a node's room would go unused."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shunter.model.job import Config

_HALVED_AT = 4096
"""Old jobs fade, which also bounds the memory that the counts take."""
_COMMONEST = 16
_STALE_AFTER = 1.25
"""The growth in jobs seen after which the typical requests are worked out again."""
_REMEMBERED = 20_000
_STRANDED_WEIGHT = 2.0

Usual = tuple[tuple[tuple[Config, ...], int], ...]


class NodeRequest(NamedTuple):
    devices: int
    share: int
    cpu_milli: int
    memory_mib: int


class Space(NamedTuple):
    """What a node has left."""

    devices: tuple[int, ...]
    """Thousandths on each device of one kind, rising, without the full ones."""
    cpu_milli: float
    memory_mib: float


class Typical:
    """The requests that one kind can expect, with the share of jobs that makes each."""

    def __init__(self, usual: Usual, kind: str) -> None:
        counts: Counter[NodeRequest] = Counter()
        for configs, count in usual:
            for c in configs:
                if c.kind == kind:
                    counts[NodeRequest(c.parts[0], c.share, c.cpu_milli, c.memory_mib)] += count
        total = sum(counts.values())
        self._requests = [(*each, count / total) for each, count in counts.most_common(_COMMONEST)]
        asked = sum(each.devices * each.share * count for each, count in counts.items()) or 1
        self._cpu_milli = sum(each.cpu_milli * count for each, count in counts.items()) / asked
        self._memory_mib = sum(each.memory_mib * count for each, count in counts.items()) / asked
        self._waste: dict[Space, float] = {}

    def waste(self, space: Space) -> float:
        """Thousandths of devices that are likely to stay unallocated."""
        if space not in self._waste:
            if len(self._waste) >= _REMEMBERED:
                self._waste.clear()
            self._waste[space] = self._fragments(space) + _STRANDED_WEIGHT * self._stranded(space)
        return self._waste[space]

    def _fragments(self, space: Space) -> float:
        """What the next job could not use (Weng et al., USENIX ATC 2023)."""
        devices, cpu_left, memory_left = space
        free, waste = sum(devices), 0.0
        for count, share, cpu_milli, memory_mib, weight in self._requests:
            too_small = bisect_left(devices, share)
            if len(devices) - too_small < count or cpu_milli > cpu_left or memory_mib > memory_left:
                waste += weight * free
            else:
                waste += weight * sum(devices[:too_small])
        return waste

    def _stranded(self, space: Space) -> float:
        """What would be left when average jobs had used up the CPUs or the memory."""
        free = fed = float(sum(space.devices))
        if self._cpu_milli:
            fed = min(fed, space.cpu_milli / self._cpu_milli)
        if self._memory_mib:
            fed = min(fed, space.memory_mib / self._memory_mib)
        return free - fed


@dataclass(slots=True)
class Mix:
    """Counts of what jobs have asked for."""

    counts: Counter[tuple[Config, ...]] = field(default_factory=Counter)
    jobs: int = 0
    usual: Usual = ()
    """The counts as placement sees them, renewed only as they grow."""
    renewed_at: float = 0.0

    def __copy__(self) -> "Mix":
        return replace(self, counts=self.counts.copy())

    def count(self, configs: tuple[Config, ...]) -> None:
        self.counts[configs] += 1
        self.jobs += 1
        if self.jobs >= _HALVED_AT:
            self.counts = +Counter({each: count // 2 for each, count in self.counts.items()})
            self.jobs, self.renewed_at = self.counts.total(), 0.0
        if self.jobs >= self.renewed_at * _STALE_AFTER:
            self.usual, self.renewed_at = tuple(self.counts.items()), self.jobs
