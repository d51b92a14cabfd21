"""What recent jobs have asked of one node, and so how much of a node's room would go unused."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from shunter.model.job import Config
from shunter.state.entries import JobState
from shunter.state.ledger import Listener

_HALVED_AT = 4096
"""Old jobs fade, which also bounds the memory that the counts take."""
_COMMONEST = 16
_STALE_AFTER = 1.25
"""The growth in jobs seen after which the typical requests are worked out again."""
_REMEMBERED = 20_000
_STRANDED_WEIGHT = 2.0


class Request(NamedTuple):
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

    def __init__(self, counts: Counter[Request]) -> None:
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


class Mix(Listener):
    def __init__(self) -> None:
        self._counts: Counter[tuple[Config, ...]] = Counter()
        self._jobs = 0
        self._next_order = 0
        self._typical: dict[str, Typical] = {}
        self._stale_at = 0.0

    def job_queued(self, state: JobState) -> None:
        if state.order < self._next_order:
            return
        self._next_order = state.order + 1
        self._counts[state.configs] += 1
        self._jobs += 1
        if self._jobs >= _HALVED_AT:
            self._counts = +Counter({each: count // 2 for each, count in self._counts.items()})
            self._jobs, self._stale_at = self._counts.total(), 0.0

    def typical(self, kind: str) -> Typical:
        if self._jobs >= self._stale_at:
            self._typical.clear()
            self._stale_at = self._jobs * _STALE_AFTER
        if kind not in self._typical:
            requests: Counter[Request] = Counter()
            for configs, count in self._counts.items():
                for each in configs:
                    if each.kind == kind:
                        request = Request(
                            each.parts[0], each.share, each.cpu_milli, each.memory_mib
                        )
                        requests[request] += count
            self._typical[kind] = Typical(requests)
        return self._typical[kind]
