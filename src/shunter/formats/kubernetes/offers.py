"""The kinds of device on which some pods could run, and what each pod would then take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.dra.claims import ClaimSpec
from shunter.formats.kubernetes.node_index import NodeIndex
from shunter.formats.kubernetes.nodes import CLAIMED, NodeInfo
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.model.gpu_names import closest_name
from shunter.model.job import NO_DEVICE
from shunter.model.masks import Closure, members, narrow, union

_REMEMBERED = 4096
_NO_DEVICES = "with no devices that meet its resource claims"
_NO_FREE_DEVICES = "with no free devices for its resource claims"


class Offer(NamedTuple):
    """One kind."""

    kind: str
    nodes: int
    """A mask of those that have it."""
    closures: tuple[Closure, ...]
    """Those on which the members with devices may not have it."""
    demands: tuple[Demand, ...]


class _Fit(NamedTuple):
    """How a pod's claims can be met with GPUs of one kind."""

    gpus: int
    ever: int
    """A mask, as is the next."""
    for_now: int
    """Less the nodes where they cannot, though the core counts enough free GPUs."""


class OfferBook:
    """It remembers what it has found, so `expire` it when pods have come or gone."""

    def __init__(self, fleet: NodeIndex, occupancy: Occupancy) -> None:
        self.fleet, self.occupancy = fleet, occupancy
        self._if_idle: dict[tuple[tuple[ClaimSpec, ...], str | None, int], dict[int, int]] = {}
        self._fits: dict[tuple[Demand, str | None], _Fit] = {}
        self._uncounted: dict[Demand, tuple[Closure, ...]] = {}

    def expire(self) -> None:
        self._fits.clear()
        self._uncounted.clear()
        if len(self._if_idle) > _REMEMBERED:
            self._if_idle.clear()

    def with_closures(self, demand: Demand) -> Demand:
        """Closed to the nodes on which other pods now leave it no place that the core could see."""
        if demand not in self._uncounted:
            self._uncounted[demand] = self.occupancy.uncounted(self.fleet, demand)
        closed = (*self.occupancy.by_neighbours(self.fleet, demand), *self._uncounted[demand])
        return replace(demand, closed=tuple(each for each in closed if each[0]), is_particular=True)

    def offers(self, demands: tuple[Demand, ...], kinds: frozenset[str] | None) -> list[Offer]:
        """Raises ValueError for a form that is not supported, or a selector that fails."""
        resources = sorted({name for demand in demands for name in demand.devices})
        if resources[1:]:
            raise ValueError(
                f"Shunter does not support {' and '.join(resources)} in one pod or gang"
            )
        if not any(any(each.claims) for each in demands):
            return list(self._counted(demands, resources, kinds))
        keys = [
            key
            for it in demands
            for key, spec in zip(it.claim_keys, it.claims, strict=True)
            if spec
        ]
        if len(set(keys)) < len(keys):
            raise ValueError("Shunter does not support a gang that shares an unallocated claim")
        # This also finds the selectors that fail.
        variants = {each: self._variant(each, None) for each in set(demands)}
        if resources:
            return list(self._counted(_alike(demands, variants), resources, kinds))
        return list(self._claimed(demands, kinds))

    def _counted(
        self, demands: tuple[Demand, ...], resources: list[str], kinds: frozenset[str] | None
    ) -> Iterator[Offer]:
        """For a device plugin's resource."""
        fleet = self.fleet
        if not resources:
            yield Offer(NO_DEVICE, fleet.everywhere, (), demands)
            return
        pools = fleet.kinds.get(resources[0], {})
        workers = {each for each in demands if each.devices}
        whole = union(fleet.offering[resources[0], it] for it in pools if pools[it].is_whole)
        # A slice is no stand-in for a whole GPU, unless the pod's own rules leave nothing else.
        keeps_to_whole = kinds is None and any(not each.is_whole for each in pools.values())
        keeps_to_whole &= keeps_to_whole and all(
            narrow(whole, it.lasting_closures(fleet))[0] for it in workers
        )
        for kind, pool in pools.items():
            nodes, closures = fleet.offering[resources[0], kind], []
            if pool.replicas > 1 and any(each.device_count > 1 for each in workers):
                closures.append(
                    (nodes, "with time-sliced GPUs, of which two shares may be one GPU")
                )
            if pool.is_whole or not keeps_to_whole:
                yield Offer(kind, nodes, (*closures, *_unnamed(kinds, kind)), demands)

    def _claimed(
        self, demands: tuple[Demand, ...], kinds: frozenset[str] | None
    ) -> Iterator[Offer]:
        """Members whose claims are for other devices than GPUs go with any kind."""
        fleet, distinct = self.fleet, set(demands)
        others = {each: self._variant(each, NO_DEVICE) for each in distinct}
        offered = {
            kind: nodes
            for (name, kind), nodes in fleet.offering.items()
            if name.startswith(CLAIMED)
        }
        is_met, met = False, {each for each, it in others.items() if _is_open(fleet, it)}
        for kind, nodes in offered.items():
            variants = {each: self._variant(each, kind) for each in distinct}
            met |= {key for key, it in variants.items() if it.devices}
            are_met = (it.devices or _is_open(fleet, others[key]) for key, it in variants.items())
            if any(each.devices for each in variants.values()) and all(are_met):
                variants = {key: it if it.devices else others[key] for key, it in variants.items()}
                is_met = True
                yield Offer(kind, nodes, _unnamed(kinds, kind), _alike(demands, variants))
        needs_no_gpu = all(_is_open(fleet, each) for each in others.values())
        if not (is_met or needs_no_gpu) and met == distinct and len(distinct) > 1:
            raise ValueError("Shunter does not support claims for unlike GPUs in one gang")
        if needs_no_gpu or not is_met:
            yield Offer(NO_DEVICE, fleet.everywhere, (), _alike(demands, others))

    def _variant(self, demand: Demand, kind: str | None) -> Demand:
        if not any(demand.claims):
            return demand
        fit = self._fits[demand, kind] = self._fits.get((demand, kind)) or self._fit(demand, kind)
        gpus = ((f"{CLAIMED}{kind}", fit.gpus),) if kind and fit.gpus else ()
        closed = (*demand.closed, (~fit.ever, _NO_DEVICES), (~fit.for_now, _NO_FREE_DEVICES))
        return replace(demand, amounts=demand.amounts + gpus, kind=kind, closed=closed)

    def _fit(self, demand: Demand, kind: str | None) -> _Fit:
        """Alternatives, or all of a node's devices, can come to several counts. The most win."""
        fleet, specs = self.fleet, tuple(filter(None, demand.claims))
        nodes = fleet.offering.get((f"{CLAIMED}{kind}", kind or ""), fleet.everywhere)
        nodes = narrow(nodes, demand.lasting_closures(fleet))[0]
        if (key := (specs, kind, nodes)) not in self._if_idle:
            self._if_idle[key] = self._by_count(nodes, specs, kind, if_idle=True)
        if not (idle := self._if_idle[key]):
            return _Fit(0, 0, 0)
        ever = union(idle.values())
        if not (demand.is_particular or len(idle) > 1):
            return _Fit(max(idle), ever, ever)
        now = self._by_count(ever, specs, kind, if_idle=False)
        gpus = max([it for it in now if self._has_room(now[it], demand)] or now or idle)
        full = (at for at in members(idle.get(gpus, 0)) if self._free(fleet.nodes[at], kind) < gpus)
        return _Fit(gpus, ever, now.get(gpus, 0) | union(1 << at for at in full))

    def _has_room(self, nodes: int, demand: Demand) -> bool:
        open_to = narrow(nodes & ~self.occupancy.closed_mask(self.fleet), demand.closed)[0]
        return not all(
            self.occupancy.lack(self.fleet.nodes[at], [demand]) for at in members(open_to)
        )

    def _by_count(
        self, nodes: int, specs: Sequence[ClaimSpec], kind: str | None, *, if_idle: bool
    ) -> dict[int, int]:
        """By the number of GPUs of that kind that the claims would get, a mask."""
        masks: dict[int, int] = defaultdict(int)
        for index in members(nodes):
            node = self.fleet.nodes[index]
            picks = self.occupancy.allocator.find(node, specs, kind, if_idle=if_idle)
            if picks is not None:
                masks[sum(device.kind == kind for _, _, device in picks)] |= 1 << index
        return dict(masks)

    def _free(self, node: NodeInfo, kind: str | None) -> int:
        resource = f"{CLAIMED}{kind}"
        return node.allocatable.get(resource, 0) - self.occupancy.used[node.name][resource]


def _is_open(fleet: NodeIndex, demand: Demand) -> bool:
    return bool(narrow(fleet.everywhere, demand.closed)[0])


def _unnamed(kinds: frozenset[str] | None, kind: str) -> tuple[Closure, ...]:
    is_named = kinds is None or closest_name(kinds, kind)
    return () if is_named else ((-1, "of a kind that shunter/kinds does not name"),)


def _alike(demands: tuple[Demand, ...], variants: dict[Demand, Demand]) -> tuple[Demand, ...]:
    return tuple(each.like(variants[each]) for each in demands)
