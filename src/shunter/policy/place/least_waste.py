"""Of a few places for a job on one node, the one that adds least to what nobody can use."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from math import inf

from shunter.model.cluster import Placement, Slot
from shunter.model.job import NO_DEVICE, WHOLE, Config
from shunter.policy.base import Options
from shunter.policy.place.mix import Space, Typical, Usual
from shunter.state.bits import members
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState

_PARTLY_USED_TRIED = 4
_BUILDS_TRIED = 8
"""For each count of free devices, two nodes are tried of each of so many builds."""


class LeastWaste:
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
        kinds, cpu_milli, memory_mib = (
            self._nodes[node].devices,
            capacity.cpu_milli[node],
            capacity.memory_mib[node],
        )
        before = capacity.load[node]
        after = before.copy()
        for device in slot.devices:
            after[device] += config.share
        added = 0.0
        for kind in dict.fromkeys(kinds):
            waste = self._typical_of(kind).waste
            left = _left(kind, kinds, after)
            added += waste(
                Space(left, cpu_milli - config.cpu_milli, memory_mib - config.memory_mib)
            )
            added -= waste(Space(_left(kind, kinds, before), cpu_milli, memory_mib))
        # Rounded, so that a tie is not broken by the error of a sum.
        return round(added, 6)


def _can_strand(config: Config) -> bool:
    asks_part = config.share < WHOLE or config.cpu_milli or config.memory_mib
    return bool(asks_part) and len(config.parts) == 1


def _left(kind: str, kinds: tuple[str, ...], loads: list[int]) -> tuple[int, ...]:
    pairs = zip(kinds, loads, strict=True)
    return tuple(sorted([WHOLE - load for each, load in pairs if each == kind and load < WHOLE]))
