"""How a gang's members are dealt to the nodes of one configuration.

A configuration is one part for each of several nodes. Members are dealt to the parts in rank order,
and each part is charged the CPUs and memory of the heaviest. A member without devices, such as a
launcher, rides with the first part if it may go wherever the workers may. Otherwise it is `apart`:
it gets a node of its own when the gang starts, and the core hears of it as held outside.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from shunter.formats.kubernetes.devices import is_device
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.occupancy import core_counts
from shunter.formats.kubernetes.pods import Demand
from shunter.formats.kubernetes.quantities import CPU, MEMORY, MIB
from shunter.model.job import ANY_NODE, NO_DEVICE, Config, Eligibility
from shunter.model.masks import Closure, narrow
from shunter.state.bits import members

_LEFT_BY_DAEMONS = 0.9
"""Of a node's CPUs and memory. A part that needs more might wait for ever for an idle node."""


class GangLayout(NamedTuple):
    """Members are indexes into the gang in rank order."""

    config: Config
    parts: tuple[tuple[int, ...], ...]
    """The members on each node."""
    apart: tuple[int, ...] = ()


def closures_of(fleet: NodeIndex, demands: Iterable[Demand]) -> Iterator[Closure]:
    for demand in dict.fromkeys(demands):
        yield from fleet.closures(demand.constraints)
        for name, amount in demand.amounts:
            yield ~fleet.having(name, amount), f"with too little allocatable {name}"


def lay_out(
    fleet: NodeIndex,
    demands: tuple[Demand, ...],
    workers: list[int],
    others: list[int],
    kind: str,
    offering: int,
    closures: list[Closure],
    most_a_node: int,
) -> GangLayout | None:
    """On as few nodes as will do. A gang without devices would rather take half of each."""
    nodes = narrow(offering, closures)[0]
    if not nodes:
        return None
    counts = sorted({-(-len(workers) // each) for each in range(1, most_a_node + 1)})
    sizes = [fleet.cluster.nodes[node].devices.count(kind) for node in members(nodes)]
    if (needed := devices_of(demands, workers)) > sum(sizes):
        return None
    largest = max(sizes)
    counts = [each for each in counts if each <= len(sizes) and each * largest >= needed]
    may_ride = narrow(nodes, closures_of(fleet, (demands[at] for at in others)))[0] == nodes
    for share in [0.5] * (kind == NO_DEVICE) + [_LEFT_BY_DAEMONS, 1.0]:
        evenly = (_deal(workers, count) for count in counts)
        for first, *rest in chain(evenly, _fill(demands, workers, sizes, most_a_node)):
            for riders in (others, []) if others and may_ride else ([],):
                dealt = [tuple(sorted(part)) for part in (first + riders, *rest)]
                parts = tuple(sorted(dealt, key=lambda part: -devices_of(demands, part)))
                config = _config(fleet, demands, parts, kind, offering, closures)
                if config and fleet.cluster.can_host(_with_margin(config, share)):
                    return GangLayout(config, parts, () if riders else tuple(others))
    return None


def _deal(workers: list[int], count: int) -> list[list[int]]:
    """Neighbours in rank stay together."""
    each, extra = divmod(len(workers), count)
    starts = [part * each + min(part, extra) for part in range(count + 1)]
    return [workers[starts[part] : starts[part + 1]] for part in range(count)]


def _fill(
    demands: tuple[Demand, ...], workers: list[int], sizes: list[int], most_a_node: int
) -> Iterator[list[list[int]]]:
    """First fit, largest first, for members or nodes of unequal size. Nothing if that fails."""
    room = sorted(sizes, reverse=True)[: len(workers)]
    parts: list[list[int]] = [[] for _ in room]
    for worker in sorted(workers, key=lambda at: -devices_of(demands, [at])):
        needed = devices_of(demands, [worker])
        for at, part in enumerate(parts):
            if room[at] >= needed and len(part) < most_a_node:
                room[at] -= needed
                part.append(worker)
                break
        else:
            return
    yield list(filter(None, parts))


def _config(
    fleet: NodeIndex,
    demands: tuple[Demand, ...],
    parts: tuple[tuple[int, ...], ...],
    kind: str,
    offering: int,
    closures: list[Closure],
) -> Config | None:
    heaviest: Counter[str] = Counter()
    for part in parts:
        ports = [port for at in part for port in demands[at].ports]
        if part[1:] and any(one.clashes(other) for one, other in combinations(ports, 2)):
            return None
        heaviest |= sum((Counter(dict(demands[at].amounts)) for at in part), Counter())
    small = [
        (~fleet.having(name, amount), f"with too little allocatable {name}")
        for name, amount in heaviest.items()
        if not core_counts(name)
    ]
    nodes, cause = narrow(offering, chain(closures, small))
    # One kind may come under two resources, so the other's nodes are closed too.
    is_everywhere = not cause and (kind == NO_DEVICE or _has_one_resource(fleet, kind))
    return Config(
        kind,
        tuple(devices_of(demands, part) for part in parts),
        cpu_milli=heaviest[CPU],
        memory_mib=-(-heaviest[MEMORY] // MIB),
        eligible=ANY_NODE if is_everywhere else Eligibility(nodes, cause),
    )


def _has_one_resource(fleet: NodeIndex, kind: str) -> bool:
    return sum(kind in kinds for kinds in fleet.kinds.values()) == 1


def _with_margin(config: Config, share: float) -> Config:
    cpu_milli, memory_mib = int(config.cpu_milli / share), int(config.memory_mib / share)
    return config._replace(cpu_milli=cpu_milli, memory_mib=memory_mib)


def devices_of(demands: Sequence[Demand], part: Iterable[int]) -> int:
    return sum(amount for at in part for name, amount in demands[at].amounts if is_device(name))
