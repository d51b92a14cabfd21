"""Which jobs are routed over each leaf's uplinks."""

from collections import Counter
from dataclasses import dataclass, field

from shunter.model.fabric import Fabric
from shunter.service.queries.overview import Crossing


@dataclass
class Uplink:
    jobs: list[str] = field(default_factory=list)
    is_reserved: bool = False

    @property
    def state(self) -> str:
        return "reserved" if self.is_reserved else "shared" if self.jobs[1:] else "routed"


@dataclass
class Leaf:
    name: str
    nodes: int
    links: dict[int, Uplink] = field(default_factory=dict)
    """By uplink, and only those on some route."""
    jobs: list[str] = field(default_factory=list)
    """Those that also have ranks under another leaf, with a route or without."""


def leaves_of(fabric: Fabric, crossings: list[Crossing]) -> list[Leaf]:
    nodes = Counter(fabric.leaf_of)
    leaves = [Leaf(name, nodes[index]) for index, name in enumerate(fabric.leaf_names)]
    for job, spanned, route in crossings:
        for index in spanned:
            leaves[index].jobs.append(job)
        if route:
            for index, uplink in dict.fromkeys(route.links):
                link = leaves[index].links.setdefault(uplink, Uplink())
                link.jobs.append(job)
                link.is_reserved = route.exclusive
    return leaves
