"""What recent jobs have asked of one node, and so where a job leaves least that nobody can use."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from shunter.model.cluster import Placement, Slot
from shunter.model.job import NO_DEVICE, WHOLE, Config
from shunter.model.masks import members
from shunter.policy.base import Options
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState

_HALVED_AT = 4096
"""Old jobs fade, which also bounds the memory that the counts take."""
_COMMONEST = 16
_STALE_AFTER = 1.25
"""The growth in jobs seen after which the typical requests are worked out again."""
_REMEMBERED = 20_000
_STRANDED_WEIGHT = 2.0

Usual = tuple[tuple[tuple[Config, ...], int], ...]

_PARTLY_USED_TRIED = 4
_BUILDS_TRIED = 8
"""For each count of free devices, two nodes are tried of each of so many builds."""


class NodeRequest(NamedTuple):
    """What a job asks of one node."""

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


class LeastWaste:
    """Of a few places for a job on one node, picks the one that adds least to the waste."""

    def __init__(self, capacity: Capacity, usual: Callable[[], Usual]) -> None:
        self._capacity = capacity
        self._nodes = capacity.cluster.nodes
        self._alike = [capacity.cluster.builds[node.build] for node in self._nodes]
        self._usual = usual
        self._typical: dict[str, tuple[Usual, Typical]] = {}

    def least_first(self, draft: Draft, state: JobState, options: Options) -> Options:
        """Orders kinds that are as good as each other to the job."""
        if len(options) < 2 or not _can_strand(options[0]):
            return options

        def waste(config: Config) -> float:
            placement = draft.find(state, config)
            return self._added_waste(config, placement[0]) if placement else inf

        return tuple(sorted(options, key=waste))

    def improve(self, config: Config, allowed: NodeFilter | None, fit: Placement) -> Placement:
        """The proposal wins ties."""
        if not _can_strand(config):
            return fit
        if config.kind != NO_DEVICE:
            others = self._with_devices(config, allowed)
        elif self._nodes[fit[0].node].devices:
            # Of equals, the node with the fewest devices: its CPUs can strand the least.
            slots = self._without_devices(config, allowed)
            others = iter(sorted(slots, key=lambda slot: len(self._nodes[slot.node].devices)))
        else:
            return fit
        return (min(chain(fit, others), key=lambda slot: self._added_waste(config, slot)),)

    def _with_devices(self, config: Config, allowed: NodeFilter | None) -> Iterator[Slot]:
        capacity = self._capacity
        if config.share < WHOLE:
            yield from islice(capacity.partly_used(config, allowed), _PARTLY_USED_TRIED)
        likely = capacity.likely_hosts(config)
        for count, nodes in capacity.nodes_by_free(config.kind):
            if count >= config.parts[0]:
                for node in self._some_of(nodes & likely, config, allowed):
                    yield from capacity.slots(config, [node])

    def _without_devices(self, config: Config, allowed: NodeFilter | None) -> Iterator[Slot]:
        capacity = self._capacity
        rest = capacity.likely_hosts(config) & (1 << len(self._nodes)) - 1
        groups = []
        for kind in capacity.cluster.devices:
            for _, nodes in capacity.nodes_by_free(kind):
                groups.append(nodes & rest)
                rest &= ~nodes
        for nodes in (rest, *groups):
            yield from (Slot(node, ()) for node in self._some_of(nodes, config, allowed))

    def _some_of(self, nodes: int, config: Config, allowed: NodeFilter | None) -> Iterator[int]:
        admits, count = self._capacity.admits, config.parts[0]
        for _ in range(_BUILDS_TRIED):
            if not nodes:
                return
            alike = nodes & self._alike[next(members(nodes))]
            nodes ^= alike
            # Nodes fill in order, so the first that fits tends to be the fullest.
            for among in (alike, self._capacity.with_most_cpus(alike)):
                fitting = (node for node in members(among) if admits(node, count, config, allowed))
                yield from islice(fitting, 1)

    def _typical_of(self, kind: str) -> Typical:
        usual = self._usual()
        if kind not in self._typical or self._typical[kind][0] is not usual:
            self._typical[kind] = usual, Typical(usual, kind)
        return self._typical[kind][1]

    def _added_waste(self, config: Config, slot: Slot) -> float:
        capacity, node = self._capacity, slot.node
        kinds, before = self._nodes[node].devices, capacity.load[node]
        host = capacity.cpu_milli[node], capacity.memory_mib[node]
        host_after = host[0] - config.cpu_milli, host[1] - config.memory_mib
        after = before.copy()
        for device in slot.devices:
            after[device] += config.share
        added = 0.0
        for kind in dict.fromkeys(kinds):
            waste = self._typical_of(kind).waste
            added += waste(Space(_left(kind, kinds, after), *host_after))
            added -= waste(Space(_left(kind, kinds, before), *host))
        # Rounded, so that a tie is not broken by the error of a sum.
        return round(added, 6)


def _can_strand(config: Config) -> bool:
    asks_part = config.share < WHOLE or config.cpu_milli or config.memory_mib
    return bool(asks_part) and len(config.parts) == 1


def _left(kind: str, kinds: tuple[str, ...], loads: list[int]) -> tuple[int, ...]:
    pairs = zip(kinds, loads, strict=True)
    return tuple(sorted([WHOLE - load for each, load in pairs if each == kind and load < WHOLE]))
