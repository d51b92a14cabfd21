"""How a gang of pods becomes a job, and a placement becomes a node for each pod."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from shunter.formats.jobs.description import JobDescription
from shunter.formats.kubernetes.layouts import GangLayout, closures_of, devices_of, lay_out
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.occupancy import REPELLED, Occupancy
from shunter.formats.kubernetes.pods import Demand, PodInfo
from shunter.model.cluster import Placement
from shunter.model.job import NO_DEVICE, Config
from shunter.model.masks import Closure, narrow
from shunter.state.bits import members


class GangShape(NamedTuple):
    demands: tuple[Demand, ...]
    layouts: tuple[GangLayout, ...]
    """At most one for each kind. None if the gang could not run even on an idle cluster."""
    cause: str = ""
    """Why there is none."""

    @property
    def configs(self) -> tuple[Config, ...]:
        return tuple(layout.config for layout in self.layouts)

    def layout(self, kind: str) -> GangLayout:
        return next(layout for layout in self.layouts if layout.config.kind == kind)

    def seat(
        self, kind: str, placement: Placement, fleet: NodeIndex, books: Occupancy, shut: int = 0
    ) -> list[str]:
        """A node's name for each member. Raises ValueError with the cause if one does not fit.

        `shut` is a mask of the nodes that are cordoned or not ready.
        """
        layout, guests = self.layout(kind), dict[int, list[int]]()
        waiting = list(layout.parts)
        for node, devices in placement:
            part = next(each for each in waiting if devices_of(self.demands, each) == len(devices))
            waiting.remove(part)
            guests[node] = list(part)
            demands = [self.demands[each] for each in part]
            is_repelled = books.repelled(fleet, demands) >> node & 1
            if lack := REPELLED if is_repelled else books.lack(fleet.nodes[node], demands):
                raise ValueError(f"{fleet.nodes[node].name} is a node {lack}")
        for member in layout.apart:
            demands = [self.demands[member]]
            allowed = narrow(fleet.everywhere & ~shut, closures_of(fleet, demands))[0]
            allowed &= ~books.repelled(fleet, demands)
            # The core may have promised any node's CPUs in this pass, so spare those with devices.
            for node in sorted(members(allowed), key=lambda each: bool(fleet.nodes[each].pools)):
                together = [*guests.get(node, ()), member]
                if not books.lack(fleet.nodes[node], (self.demands[each] for each in together)):
                    guests[node] = together
                    break
            else:
                raise ValueError("no node has room for the gang's member that needs no device")
        names = {each: fleet.nodes[node].name for node, part in guests.items() for each in part}
        return [names[member] for member in range(len(self.demands))]


_REMEMBERED = 1024
_SHAPES: WeakKeyDictionary[NodeIndex, dict[object, GangShape]] = WeakKeyDictionary()


def shape_of(
    pods: Sequence[PodInfo], fleet: NodeIndex, closed: tuple[Closure, ...] = ()
) -> GangShape:
    """For pods in rank order, past `with_volumes`. `closed` is from `Occupancy.closures`."""
    demands = tuple(pod.demand for pod in pods)
    for pod in pods:
        unread = [f"the volume claim {claim} has not been read" for claim in pod.claims]
        gates = [f"it has the scheduling gate {gate}" for gate in pod.gates]
        if causes := "; ".join([*pod.faults, *unread, *gates]):
            return GangShape(demands, (), f"pod {pod.name}: {causes}" if pods[1:] else causes)
    named = [pod.declared.kinds for pod in pods if pod.declared.kinds]
    kinds = frozenset.intersection(*named) if named else None
    most = min(pod.declared.pods_per_node or len(pods) for pod in pods)
    known, key = _SHAPES.setdefault(fleet, {}), (demands, kinds, most, closed)
    if (shape := known.get(key)) is None:
        if len(known) >= _REMEMBERED:
            known.clear()
        shape = known[key] = _shape(fleet, *key)
    return shape._replace(demands=demands)


def describe_pods(name: str, pods: Sequence[PodInfo], shape: GangShape) -> JobDescription:
    """The first member that declares a thing speaks for all, but any one can forbid preemption."""
    declared = [pod.declared for pod in pods]
    return JobDescription.of_external(
        name,
        devices_of(shape.demands, range(len(pods))),
        priority=min(pod.priority for pod in pods),
        time_limit_s=next((each.time_limit for each in declared if each.time_limit), None),
        preemptible=all(each.preemptible for each in declared),
        model=next((each.model for each in declared if each.model), None),
        batch_size=next((each.batch_size for each in declared if each.batch_size), None),
        steps=next((each.steps for each in declared if each.steps), None),
    )


def _shape(
    fleet: NodeIndex,
    demands: tuple[Demand, ...],
    kinds: frozenset[str] | None,
    most_a_node: int,
    closed: tuple[Closure, ...],
) -> GangShape:
    resources = sorted({name for demand in demands for name in demand.devices})
    if resources[1:]:
        cause = f"Shunter does not support {' and '.join(resources)} in one pod or gang"
        return GangShape(demands, (), cause)
    workers = [at for at, demand in enumerate(demands) if demand.devices or not resources]
    others = [at for at, demand in enumerate(demands) if resources and not demand.devices]
    for demand in {demands[at] for at in others}:
        nodes, cause = narrow(fleet.everywhere, closures_of(fleet, [demand]))
        if not nodes:
            return GangShape(demands, (), f"no node will take the member without devices: {cause}")
    closures = list(closures_of(fleet, (demands[at] for at in workers)))
    offers, slices = {NO_DEVICE: fleet.everywhere}, set()
    if resources:
        pools = fleet.kinds.get(resources[0], {})
        offers = {kind: fleet.offering[resources[0], kind] for kind in pools}
        slices = {kind for kind, pool in pools.items() if not pool.is_whole}
        if any(devices_of(demands, [at]) > 1 for at in workers):
            why = "with time-sliced GPUs, of which two shares may be one GPU"
            closures += [(offers[kind], why) for kind, pool in pools.items() if pool.replicas > 1]
        if kinds is not None:
            why = "of a kind that shunter/kinds does not name"
            closures.append((sum(offers[kind] for kind in offers.keys() - kinds), why))
        elif narrow(sum(offers[kind] for kind in offers.keys() - slices), closures)[0]:
            # A slice is no stand-in for a whole GPU, unless the pod's own rules leave nothing else.
            offers = {kind: nodes for kind, nodes in offers.items() if kind not in slices}
    closures += closed
    layouts = tuple(
        layout
        for kind, nodes in offers.items()
        if (layout := lay_out(fleet, demands, workers, others, kind, nodes, closures, most_a_node))
    )
    if layouts:
        return GangShape(demands, layouts)
    if not offers:
        return GangShape(demands, (), f"no node has {resources[0]}")
    nodes, cause = narrow(sum(offers.values()), closures)
    if nodes:
        few = f"{nodes.bit_count():,} open to it cannot hold its {len(demands):,} pods on one kind"
        cause = f"{cause}; the {few}" if cause else f"the nodes are too few or small: the {few}"
    return GangShape(demands, (), f"no node will take it: {cause or 'the cluster has no nodes'}")
