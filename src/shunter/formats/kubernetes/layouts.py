"""How a gang's members are dealt to the parts of a configuration, whose nodes the core chooses.

Members are dealt in rank order, and each part is charged the CPUs and memory of the heaviest.
A member without devices, such as a launcher, rides with the first part if it may go wherever the
workers may. Otherwise it gets a node of its own when the gang starts, and the core hears of it as
held outside.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.occupancy import core_counts
from shunter.formats.kubernetes.offers import Offer
from shunter.formats.kubernetes.resources import CPU, MEMORY, MIB
from shunter.model.job import ANY_NODE, NO_DEVICE, Config, Eligibility
from shunter.model.masks import Closure, members, narrow

_LEFT_BY_DAEMONS = 0.9
"""Of a node's CPUs and memory. A part that needs more might wait for ever for an idle node."""


class GangLayout(NamedTuple):
    """How a gang's members, as indexes in rank order, go to one configuration's nodes."""

    config: Config
    demands: tuple[Demand, ...]
    parts: tuple[tuple[int, ...], ...]
    """The members on each node."""
    homes: tuple[tuple[int, int], ...] = ()
    """Each member with its node, in the order of their placing, unless the core is to choose."""


def workers_of(demands: Sequence[Demand]) -> list[int]:
    """The members with devices, or all if none has any."""
    return [at for at, each in enumerate(demands) if each.devices] or [*range(len(demands))]


def closures_of(fleet: NodeIndex, demands: Iterable[Demand]) -> Iterator[Closure]:
    for demand in dict.fromkeys(demands):
        yield from demand.lasting_closures(fleet)
        yield from demand.closed


def devices_of(demands: Sequence[Demand], part: Iterable[int]) -> int:
    return sum(demands[at].device_count for at in part)


def amounts_of(demands: Sequence[Demand], part: Iterable[int]) -> Counter[str]:
    return sum((Counter(dict(demands[at].amounts)) for at in part), Counter())


def lay_out(fleet: NodeIndex, offer: Offer, most_a_node: int) -> GangLayout | None:
    """On as few nodes as will do. A gang without devices would rather take half of each."""
    kind, demands, workers = offer.kind, offer.demands, workers_of(offer.demands)
    others = sorted({*range(len(demands))} - {*workers})
    closures = [*closures_of(fleet, (demands[at] for at in workers)), *offer.closures]
    nodes = narrow(offer.nodes, closures)[0]
    elsewhere = (closures_of(fleet, [demands[at]]) for at in others)
    if not (nodes and all(narrow(fleet.everywhere, each)[0] for each in elsewhere)):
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
                config = _config(fleet, offer, parts, closures)
                if config and fleet.cluster.can_host(_with_margin(config, share)):
                    return GangLayout(config, demands, parts)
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
    fleet: NodeIndex, offer: Offer, parts: tuple[tuple[int, ...], ...], closures: list[Closure]
) -> Config | None:
    kind, demands = offer.kind, offer.demands
    heaviest: Counter[str] = Counter()
    for part in parts:
        ports = [port for at in part for port in demands[at].ports]
        if part[1:] and any(one.clashes(other) for one, other in combinations(ports, 2)):
            return None
        heaviest |= amounts_of(demands, part)
    small = [fleet.too_small(name, heaviest[name]) for name in heaviest if not core_counts(name)]
    nodes, cause = narrow(offer.nodes, chain(closures, small))
    # One kind may come under two resources, so the other's nodes are closed too.
    resources = sum(kind in kinds for kinds in fleet.kinds.values())
    is_everywhere = not cause and (kind == NO_DEVICE or resources == 1)
    return Config(
        kind,
        tuple(devices_of(demands, part) for part in parts),
        cpu_milli=heaviest[CPU],
        memory_mib=-(-heaviest[MEMORY] // MIB),
        eligible=ANY_NODE if is_everywhere else Eligibility(nodes, cause),
    )


def _with_margin(config: Config, share: float) -> Config:
    cpu_milli, memory_mib = int(config.cpu_milli / share), int(config.memory_mib / share)
    return config._replace(cpu_milli=cpu_milli, memory_mib=memory_mib)
