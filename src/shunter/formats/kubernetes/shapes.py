"""How a pod or a gang becomes a job, with a configuration for each kind that could run it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from math import ceil
from typing import NamedTuple

from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.recognition import Recognition
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.fitting import pin
from shunter.formats.kubernetes.layouts import GangLayout, closures_of, lay_out, workers_of
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.offers import Offer, OfferBook
from shunter.formats.kubernetes.pods import PodInfo
from shunter.model.job import Config
from shunter.model.masks import members, narrow, union

_REMEMBERED = 1024


class GangShape(NamedTuple):
    """A gang's layout on each kind of device that could run it."""

    layouts: tuple[GangLayout, ...]
    """At most one for each kind."""
    cause: str = ""
    """Why there is none."""
    lacks_node: bool = False
    """Whether a new node might then help."""

    @property
    def configs(self) -> tuple[Config, ...]:
        return tuple(layout.config for layout in self.layouts)


class Shaper:
    """For one list of nodes. Call `expire` when pods have come or gone."""

    def __init__(self, fleet: NodeIndex, occupancy: Occupancy) -> None:
        self._fleet, self._occupancy, self._book = fleet, occupancy, OfferBook(fleet, occupancy)
        self._layouts: dict[tuple[Offer, int], GangLayout | None] = {}
        self._offers: dict[tuple[tuple[Demand, ...], frozenset[str] | None], list[Offer]] = {}
        self._roomy: dict[tuple[tuple[Demand, ...], Config], int] = {}

    def expire(self) -> None:
        self._book.expire()
        self._offers.clear()
        self._roomy.clear()

    def shape(self, pods: Sequence[PodInfo], *, was_refused: bool = False) -> GangShape:
        """For resolved pods in rank order. After a refusal it looks at all that others hold."""
        for pod in pods:
            gates = [f"it has the scheduling gate {gate}" for gate in pod.gates]
            if causes := "; ".join([*pod.faults, *gates]):
                return GangShape((), f"pod {pod.name}: {causes}" if pods[1:] else causes)
        demands = tuple(pod.demand for pod in pods)
        is_particular = was_refused or any(each.is_particular for each in demands)
        if is_particular and not pods[1:]:
            demands = (self._book.with_closures(demands[0]),)
        kinds, most = _declared(pods)
        try:
            offers = self._offers_for(demands, kinds)
        except ValueError as error:
            return GangShape((), str(error))
        if pods[1:] and (is_particular or any(map(_are_unlike, offers))):
            layouts = self._pinned(offers, most)
        else:
            layouts = self._laid_out(offers, most)
            layouts = self._spread(offers, layouts, most) if pods[1:] else layouts
        if layouts:
            return GangShape(layouts)
        # An autoscaler knows nothing of that annotation.
        return GangShape((), self._why_none(demands, offers), lacks_node=kinds is None)

    def shape_of_running(self, pods: Sequence[PodInfo]) -> GangShape:
        """Where else it could be moved. Nowhere, if that depends on what other pods hold."""
        kinds, most = _declared(pods)
        if not any(pod.faults or pod.demand.is_particular for pod in pods):
            with suppress(ValueError):
                offers = self._offers_for(tuple(pod.demand for pod in pods), kinds)
                return GangShape(self._laid_out(offers, most))
        return GangShape(())

    def _offers_for(self, demands: tuple[Demand, ...], kinds: frozenset[str] | None) -> list[Offer]:
        """Equal demands share them, but each has its own labels and claims."""
        if demands[1:] and any(each.claims for each in demands):
            return self._book.offers(demands, kinds)
        if (offers := self._offers.get((demands, kinds))) is None:
            offers = self._offers[demands, kinds] = self._book.offers(demands, kinds)
        return [
            each._replace(demands=tuple(map(Demand.like, demands, each.demands))) for each in offers
        ]

    def _laid_out(self, offers: list[Offer], most_a_node: int) -> tuple[GangLayout, ...]:
        if len(self._layouts) >= _REMEMBERED:
            self._layouts.clear()
        layouts = []
        for offer in offers:
            try:
                layout = self._layouts[offer, most_a_node]
            except KeyError:
                layout = self._layouts[offer, most_a_node] = lay_out(
                    self._fleet, offer, most_a_node
                )
            layouts += [layout._replace(demands=offer.demands)] if layout else []
        return tuple(layouts)

    def _spread(
        self, offers: list[Offer], tight: tuple[GangLayout, ...], most: int
    ) -> tuple[GangLayout, ...]:
        """On the fewest nodes that have room now, or else on the fewest that ever could."""
        layouts = tight
        while not any(map(self._has_room, layouts)):
            if not layouts or most == 1:
                return tight
            most = ceil(min(most, max(len(each.parts[-1]) for each in layouts)) / 2)
            layouts = self._laid_out(offers, most)
        return layouts

    def _has_room(self, layout: GangLayout) -> bool:
        fleet, occupancy, config = self._fleet, self._occupancy, layout.config
        demands = tuple(layout.demands[each] for each in layout.parts[0])
        if (demands, config) not in self._roomy:
            hosts = members(fleet.cluster.hosts(config, config.parts[0]))
            self._roomy[demands, config] = sum(
                not (node.name in occupancy.closed or occupancy.lack(node, demands))
                for node in map(fleet.nodes.__getitem__, hosts)
            )
        return self._roomy[demands, config] >= len(layout.parts)

    def _pinned(self, offers: list[Offer], most: int) -> tuple[GangLayout, ...]:
        """Members whose own rules put them on unlike GPUs get them, if no one kind will do."""
        fleet, occupancy = self._fleet, self._occupancy
        nodes = union(narrow(each.nodes, each.closures)[0] for each in offers)
        mixed = [each._replace(nodes=nodes) for each in offers if _are_unlike(each)]
        for choice in (offers, mixed):
            found = (
                pin(each, fleet, occupancy, most, if_idle=False)
                or pin(each, fleet, occupancy, most, if_idle=True)
                for each in choice
            )
            if layouts := tuple(each for each in found if each and each.config.parts):
                return layouts[: 1 if choice is mixed else None]
        return ()

    def _why_none(self, demands: tuple[Demand, ...], offers: list[Offer]) -> str:
        fleet = self._fleet
        if not offers:
            resource = next(name for each in demands for name in each.devices)
            return f"no node has {resource}"
        demands, workers = offers[0].demands, workers_of(offers[0].demands)
        for demand in {each for at, each in enumerate(demands) if at not in workers}:
            nodes, cause = narrow(fleet.everywhere, closures_of(fleet, [demand]))
            if not nodes:
                return f"no node will take the member without devices: {cause}"
        closed: dict[str, int] = {}
        for offer in offers:
            alike = dict.fromkeys(offer.demands[at] for at in workers_of(offer.demands))
            own = [[*closures_of(fleet, [each]), *offer.closures] for each in alike]
            # A node that one member may use is open to the gang, unless another has none at all.
            choices = [narrow(offer.nodes, each)[0] for each in own]
            among = offer.nodes & ~(union(choices) if all(choices) else 0)
            for nodes, cause in chain.from_iterable(own):
                closed[cause] = closed.get(cause, 0) | (nodes & among)
        nodes, cause = narrow(union(it.nodes for it in offers), ((v, k) for k, v in closed.items()))
        if nodes:
            few = f"{nodes.bit_count():,} open to it cannot hold its {len(demands):,} pods"
            few += " on one kind"
            few += ", within their rules" * any(each.is_particular for each in demands)
            cause = f"{cause}; the {few}" if cause else f"the nodes are too few or small: the {few}"
        return f"no node will take it: {cause or 'the cluster has no nodes'}"


def describe_pods(
    name: str, pods: Sequence[PodInfo], devices: int, recognition: Recognition | None = None
) -> JobDescription:
    """The first member that declares a thing speaks for all, but any one can forbid preemption."""
    declared = [pod.declared for pod in pods]
    return JobDescription.of_external(
        name,
        devices,
        priority=min(pod.priority for pod in pods),
        time_limit_s=next((each.time_limit for each in declared if each.time_limit), None),
        preemptible=all(each.preemptible for each in declared),
        model=next((each.model for each in declared if each.model), None),
        batch_size=next((each.batch_size for each in declared if each.batch_size), None),
        steps=next((each.steps for each in declared if each.steps), None),
        recognition=recognition,
    )


def _declared(pods: Sequence[PodInfo]) -> tuple[frozenset[str] | None, int]:
    """The kinds that they all take, if any names some, and the most of them on a node."""
    named = [pod.declared.kinds for pod in pods if pod.declared.kinds]
    most = min(pod.declared.pods_per_node or len(pods) for pod in pods)
    return frozenset.intersection(*named) if named else None, most


def _are_unlike(offer: Offer) -> bool:
    """Whether the members with devices differ in where they may go."""
    workers = (offer.demands[at] for at in workers_of(offer.demands))
    return len({(each.constraints.selectors, each.near) for each in workers}) > 1
