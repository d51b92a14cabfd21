"""The flows that a gang is expected to put on its leaves' links."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shunter.estimate.traffic import Pattern
from shunter.model.cluster import Placement, flows_at_once, spanned_leaves
from shunter.model.fabric import Fabric, Route
from shunter.model.nics import GangNics, Sockets
from shunter.model.traffic import Phase


class Flows(NamedTuple):
    """Means over the time in which a gang is Up."""

    use: np.ndarray
    """By leaf, direction, and place among the route's uplinks on that leaf."""
    squeeze: float
    """By how much its own flows stretch that time, where they meet or a link is slow."""


def flows_on(fabric: Fabric, placement: Placement, pattern: Pattern, route: Route) -> Flows:
    links = tuple(map(len, route.uplinks))
    return _mixed(fabric, placement, pattern, links, route.width, route.exclusive)


def narrowest(fabric: Fabric, placement: Placement, pattern: Pattern) -> Flows:
    """On as few virtual spines as keep its own flows apart best, one uplink to each."""
    counts = spanned_leaves(fabric, placement)
    needs = (max(each.values()) for each in (flows_at_once(fabric, placement), counts))
    # Only a power of two keeps halving-doubling apart.
    widths = dict.fromkeys(min(1 << (need - 1).bit_length(), fabric.uplinks) for need in needs)
    options = (_mixed(fabric, placement, pattern, (it,) * len(counts), it, False) for it in widths)
    return min(options, key=lambda flows: flows.squeeze)


def _mixed(
    fabric: Fabric,
    placement: Placement,
    pattern: Pattern,
    links: tuple[int, ...],
    width: int,
    is_padded: bool,
) -> Flows:
    """Leaves are numbered anew, so that gangs which are spread alike share the work."""
    rails, units = fabric.rails, dict[int, int]()
    sockets = tuple(
        (
            units.setdefault(fabric.leaf_of[node], len(units)) * rails,
            devices if rails > 1 else (0,) * len(devices),
        )
        for node, devices in placement
    )
    shape = sockets, rails, links, width, is_padded, fabric.nic_gbps / fabric.link_gbps
    (share, first), *rest = [(share, _of_phase(phase, *shape)) for share, phase in pattern]
    use, squeeze = share * first.use, share * first.squeeze
    for share, flows in rest:
        use, squeeze = use + share * flows.use, squeeze + share * flows.squeeze
    return Flows(use, squeeze)


@lru_cache(maxsize=16384)
def _of_phase(
    phase: Phase,
    sockets: Sockets,
    rails: int,
    links: tuple[int, ...],
    width: int,
    is_padded: bool,
    nic_share: float,
) -> Flows:
    nics, most = GangNics(sockets, rails), max(links)
    steps, longer = nics.steps(phase, width if is_padded else 1)
    if not steps:
        return Flows(np.zeros((len(links), 2, most)), 0.0)
    sources, targets, numbers = nics.crossing(steps)
    places = Route((), tuple(tuple(range(n)) for n in links), False, virtual_spines=width)
    cells = [
        ((numbers * len(links) + nics.rows[ends]) * 2 + way) * most
        + nics.uplinks(places, ends, sources)
        for way, ends in enumerate((sources, targets))
    ]
    counts = np.bincount(np.concatenate(cells), minlength=len(steps) * len(links) * 2 * most)
    loads = counts.reshape(len(steps), -1) * np.array([[step.rate] for step in steps])
    shares = np.array([step.size for step in steps]) / sum(step.size for step in steps)
    stretch = shares @ np.maximum(loads.max(axis=1) * nic_share, 1.0)
    use = (shares @ loads).reshape(len(links), 2, most)
    return Flows(use, round(float(longer * stretch) - 1, 9))
