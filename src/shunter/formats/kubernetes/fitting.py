"""Finds nodes for a gang's members one by one, with every rule of theirs kept.

The core takes a gang's nodes to be interchangeable. Where they are not, as when members have their
own selectors or must share an NVLink domain, it is offered only the nodes that are found here.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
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

    def place_the_rest(self, but: Container[int] = (), preferred: Sequence[int] = ()) -> str:
        """The core may have promised any node's CPUs in this pass, so spare those with devices."""
        fleet = self._fleet
        for member in (
            at for at in range(len(self._demands)) if at not in self.nodes and at not in but
        ):
            open_to = fleet.everywhere & ~self._occupancy.closed_mask(fleet)
            allowed = narrow(open_to, closures_of(fleet, [self._demands[member]]))[0]
            others = sorted(members(allowed), key=lambda it: bool(fleet.nodes[it].pools))
            if self.place(member, (it for it in (*preferred, *others) if allowed >> it & 1)):
                return "no node has room for the gang's member that needs no device"
        return ""


def assign(
    layout: GangLayout, placement: Placement, fleet: NodeIndex, occupancy: Occupancy
) -> dict[int, str]:
    """A node's name for each member, in the order in which they fit. Raises ValueError."""
    demands, waiting, homes = layout.demands, list(layout.parts), dict(layout.homes)
    for node, devices in () if homes else placement:
        part = next(each for each in waiting if devices_of(demands, each) == len(devices))
        waiting.remove(part)
        homes |= dict.fromkeys(part, node)
    with Trial(fleet, occupancy, demands) as trial:
        for member, node in homes.items():
            if cause := trial.place(member, iter([node])):
                raise ValueError(cause)
        if cause := trial.place_the_rest():
            raise ValueError(cause)
        return {member: fleet.nodes[node].name for member, node in trial.nodes.items()}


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
    free = {
        index: fleet.nodes[index].allocatable.get(resource, 0)
        - occupancy.used[fleet.nodes[index].name][resource]
        for index in members(union(allowed.values()))
    }
    needed = sum(demands[at].amount(resource) for at in workers)
    judge, in_turn = (
        occupancy.as_if_idle() if if_idle else occupancy,
        _in_turn(demands, fleet, workers),
    )
    for order in _orders(_domains(demands, fleet), free, needed):
        if not if_idle and sum(max(free[each], 0) for each in order) < needed:
            continue
        # Workers may have to be near a member without devices, which must then be there first.
        for leads in (False, True) if len(workers) < len(demands) else (False,):
            with Trial(fleet, judge, demands) as trial:
                if leads and trial.place_the_rest(but=workers, preferred=order):
                    continue
                crowd: Counter[int] = Counter()
                for member in in_turn:
                    mask = allowed[demands[member]]
                    nodes = (
                        it for it in (*crowd, *order) if mask >> it & 1 and crowd[it] < most_a_node
                    )
                    if trial.place(member, nodes):
                        break
                    crowd[trial.nodes[member]] += 1
                else:
                    if not trial.place_the_rest():
                        return _pinned(offer, fleet, trial.nodes)
    return None


def _orders(domains: list[int], free: dict[int, int], needed: int) -> Iterator[list[int]]:
    """The nodes to try: each domain alone, the tightest first, and then all, the roomiest first."""

    def by_room(room: int) -> tuple[bool, int]:
        return room < needed, room if room >= needed else -room

    own = ([each for each in members(domain) if each in free] for domain in domains)
    orders = [sorted(each, key=lambda index: by_room(free[index])) for each in own if each]
    rooms = [(sum(free[index] for index in each), each) for each in orders]
    yield from (each for _, each in sorted(rooms, key=lambda each: by_room(each[0])))
    if rooms[1:]:
        yield [index for _, each in sorted(rooms, reverse=True) for index in each]


def _in_turn(demands: Sequence[Demand], fleet: NodeIndex, some: Iterable[int]) -> list[int]:
    """Those with the least choice go first, and among them the largest."""
    choice = {each: each.usable_nodes(fleet).bit_count() for each in set(demands)}
    return sorted(some, key=lambda at: (choice[demands[at]], -demands[at].device_count, at))


def _domains(demands: Sequence[Demand], fleet: NodeIndex) -> list[int]:
    """The first member's node settles where the others may go, so each domain is tried in turn."""
    keys = {term.topology_key for it in demands if it.rules for term in it.rules.affinities}
    finest = max((fleet.domains(key) for key in sorted(keys)), key=len, default={})
    return list(finest.values()) or [fleet.everywhere]


def _pinned(offer: Offer, fleet: NodeIndex, homes: dict[int, int]) -> GangLayout:
    """The core books the least that any of the nodes needs, and the rest is held outside."""
    demands, on_node = offer.demands, defaultdict[int, list[int]](list)
    for member in workers_of(demands):
        on_node[homes[member]].append(member)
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
    return GangLayout(config, demands, parts, tuple(homes.items()))
