"""Finds nodes for a gang's members one by one, with every rule of theirs kept.

The core takes a gang's nodes to be interchangeable. Where they are not, as when members have their
own selectors or must share an NVLink domain, it is offered only the nodes that are found here.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.layouts import (
    GangLayout,
    amounts_of,
    closures_of,
    devices_of,
    workers_of,
)
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.offers import Offer
from shunter.formats.kubernetes.resources import CPU, MEMORY, MIB
from shunter.model.cluster import Placement
from shunter.model.job import NO_DEVICE, Config, Eligibility
from shunter.model.masks import members, narrow, union

_PINNED = "its members' own rules leave it only these nodes for now"


class Trial(AbstractContextManager["Trial"]):
    """Members hold room until it ends, so that each meets those before it."""

    def __init__(self, fleet: NodeIndex, occupancy: Occupancy, demands: Sequence[Demand]) -> None:
        self.nodes: dict[int, int] = {}
        """By member."""
        self._fleet, self._occupancy, self._demands = fleet, occupancy, demands

    def __exit__(self, *_: object) -> None:
        for member in self.nodes:
            self._occupancy.release(f"trial-{member}")

    def place(self, member: int, candidates: Iterator[int]) -> str:
        """On the first that takes it. Otherwise it says why the last did not."""
        fleet, occupancy, demand = self._fleet, self._occupancy, self._demands[member]
        closures, cause = [*occupancy.by_neighbours(fleet, demand)], "no node is open to it"
        for index in candidates:
            node, closing = fleet.nodes[index], (why for it, why in closures if it >> index & 1)
            if not (obstacle := next(closing, "") or occupancy.own_obstacle(node, demand)):
                self.nodes[member] = index
                if len(self.nodes) < len(self._demands):
                    occupancy.reserve(f"trial-{member}", node, demand)
                return ""
            cause = f"{node.name} is a node {obstacle}"
        return cause

    def place_the_rest(self) -> str:
        """The core may have promised any node's CPUs in this pass, so spare those with devices."""
        fleet = self._fleet
        for member in (at for at in range(len(self._demands)) if at not in self.nodes):
            open_to = fleet.everywhere & ~self._occupancy.closed_mask(fleet)
            allowed = members(narrow(open_to, closures_of(fleet, [self._demands[member]]))[0])
            if self.place(
                member, iter(sorted(allowed, key=lambda it: bool(fleet.nodes[it].pools)))
            ):
                return "no node has room for the gang's member that needs no device"
        return ""


def assign(
    layout: GangLayout, placement: Placement, fleet: NodeIndex, occupancy: Occupancy
) -> list[str]:
    """A node's name for each member. Raises ValueError with the cause if one does not fit."""
    demands, waiting, nodes = layout.demands, list(layout.parts), list(layout.nodes)
    parts = list(layout.parts) if nodes else []
    for node, devices in () if nodes else placement:
        parts.append(next(each for each in waiting if devices_of(demands, each) == len(devices)))
        waiting.remove(parts[-1])
        nodes.append(node)
    homes = {member: node for node, part in zip(nodes, parts, strict=True) for member in part}
    with Trial(fleet, occupancy, demands) as trial:
        for member in _in_turn(demands, fleet, homes) if layout.nodes else homes:
            if cause := trial.place(member, iter([homes[member]])):
                raise ValueError(cause)
        if cause := trial.place_the_rest():
            raise ValueError(cause)
        return [fleet.nodes[trial.nodes[member]].name for member in range(len(demands))]


def pin(
    offer: Offer, fleet: NodeIndex, occupancy: Occupancy, most_a_node: int, *, if_idle: bool
) -> GangLayout | None:
    """Where it fits now, or where it would if the nodes were idle. The freest come first."""
    demands, workers = offer.demands, workers_of(offer.demands)
    having = narrow(offer.nodes & ~occupancy.closed_mask(fleet), offer.closures)[0]
    allowed = {
        it: narrow(having, closures_of(fleet, [it]))[0] for it in {demands[at] for at in workers}
    }
    resource = next(iter(demands[workers[0]].devices), CPU)
    needed = sum(demands[at].amount(resource) for at in workers)
    free = {
        index: fleet.nodes[index].allocatable.get(resource, 0)
        - occupancy.used[fleet.nodes[index].name][resource]
        for index in members(union(allowed.values()))
    }

    def by_room(room: int) -> tuple[bool, int]:
        """The tightest that holds them all, and then the roomiest."""
        return room < needed, room if room >= needed else -room

    order = sorted(free, key=lambda index: by_room(free[index]))
    room = {it: sum(free.get(index, 0) for index in members(it)) for it in _domains(demands, fleet)}
    judge = occupancy.as_if_idle() if if_idle else occupancy
    for domain in sorted(room, key=lambda each: by_room(room[each])):
        if room[domain] < needed and not if_idle:
            break
        with Trial(fleet, judge, demands) as trial:
            crowd: Counter[int] = Counter()
            for member in _in_turn(demands, fleet, workers):
                mask = allowed[demands[member]] & domain
                candidates = (
                    it for it in (*crowd, *order) if mask >> it & 1 and crowd[it] < most_a_node
                )
                if trial.place(member, candidates):
                    break
                crowd[trial.nodes[member]] += 1
            else:
                if not trial.place_the_rest():
                    return _pinned(offer, fleet, {at: trial.nodes[at] for at in workers})
    return None


def _in_turn(demands: Sequence[Demand], fleet: NodeIndex, some: Iterable[int]) -> list[int]:
    """Those with the least choice go first, and among them the largest."""
    choice = {
        each: narrow(fleet.everywhere, each.lasting_closures(fleet))[0].bit_count()
        for each in set(demands)
    }
    return sorted(some, key=lambda at: (choice[demands[at]], -demands[at].device_count, at))


def _domains(demands: Sequence[Demand], fleet: NodeIndex) -> list[int]:
    """The first member's node settles where the others may go, so each domain is tried in turn."""
    keys = {term.topology_key for it in demands if it.rules for term in it.rules.affinities}
    finest = max((fleet.domains(key) for key in sorted(keys)), key=len, default={})
    return list(finest.values()) or [fleet.everywhere]


def _pinned(offer: Offer, fleet: NodeIndex, homes: dict[int, int]) -> GangLayout:
    """The core books the least that any of the nodes needs, and the rest is held outside."""
    demands, on_node = offer.demands, defaultdict[int, list[int]](list)
    for member, node in homes.items():
        on_node[node].append(member)
    nodes = sorted(on_node, key=lambda each: -devices_of(demands, on_node[each]))
    parts = tuple(tuple(on_node[each]) for each in nodes)
    own = [each for each in nodes if offer.kind in (NO_DEVICE, *fleet.cluster.nodes[each].devices)]
    loads = [amounts_of(demands, on_node[each]) for each in own]
    config = Config(
        offer.kind,
        tuple(devices_of(demands, on_node[each]) for each in own),
        cpu_milli=min((each[CPU] for each in loads), default=0),
        memory_mib=min((each[MEMORY] for each in loads), default=0) // MIB,
        eligible=Eligibility(union(1 << each for each in own), _PINNED),
    )
    return GangLayout(config, demands, parts, tuple(nodes))
