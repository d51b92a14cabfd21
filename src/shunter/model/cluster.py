"""Nodes, their devices, and where a gang sits on them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from shunter.model.fabric import Fabric
from shunter.model.job import ANY_NODE, Config
from shunter.model.site_rules import SiteRules


@dataclass(frozen=True, slots=True)
class Node:
    """One machine, with its devices, CPUs and memory."""

    name: str
    devices: tuple[str, ...]
    """The kind of each device, by index."""
    cpu_milli: float = inf
    memory_mib: float = inf

    @property
    def build(self) -> "Node":
        return Node("", self.devices, self.cpu_milli, self.memory_mib)


class Slot(NamedTuple):
    """A gang's devices on one node. Both are indexes."""

    node: int
    devices: tuple[int, ...]


Placement = tuple[Slot, ...]
"""In rank order."""


def spanned_leaves(fabric: Fabric, placement: Placement) -> dict[int, int]:
    """A gang's NICs on each leaf, in rank order. Empty if none of its flows needs an uplink."""
    counts: dict[int, int] = {}
    if fabric.rails > 1:
        slots = [(fabric.leaf_of[node], devices) for node, devices in placement if devices]
        leaves = (first + device % fabric.rails for first, devices in slots for device in devices)
        return dict(Counter(leaves)) if len(set(slots)) > 1 else {}
    for node, devices in placement:
        if devices:
            counts[fabric.leaf_of[node]] = counts.get(fabric.leaf_of[node], 0) + len(devices)
    return counts if len(counts) > 1 else {}


def flows_at_once(fabric: Fabric, placement: Placement) -> dict[int, int]:
    """The most that one step sends out of each spanned leaf, or into it: each has two ends."""
    counts, ranks = spanned_leaves(fabric, placement), sum(len(it) for _, it in placement)
    if fabric.rails > 1:
        if len({devices for _, devices in placement}) > 1:
            return counts
        ranks = len(placement)
    return {leaf: min(count, ranks - count) for leaf, count in counts.items()}


@dataclass(frozen=True)
class Cluster:
    """The nodes that jobs run on, and the network between them."""

    nodes: tuple[Node, ...]
    device_memory_mib: Mapping[str, int] = field(default_factory=dict)
    """By kind, where it is known."""
    fabric: Fabric | None = None
    prices: Mapping[str, float] = field(default_factory=dict)
    """Of one device for an hour, by kind, where it is known."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What its reader guessed or left out."""
    device_files: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """By node, where they are known. Only Slurm's configuration needs them."""
    rules: SiteRules = field(default_factory=SiteRules)

    @cached_property
    def devices(self) -> dict[str, int]:
        """How many devices of each kind, in the order in which the kinds are first listed."""
        return dict(Counter(kind for node in self.nodes for kind in node.devices))

    def spread(
        self, kind: str, devices: int, nodes: int | None = None, among: int = -1
    ) -> tuple[int, ...]:
        """Split a gang evenly over `nodes`, or else over as few of `among` as could hold it."""
        if nodes:
            each, extra = divmod(devices, nodes)
            return (each + 1,) * extra + (each,) * (nodes - extra)
        parts: list[int] = []
        hosts = (node for index, node in enumerate(self.nodes) if among >> index & 1)
        for size in sorted((node.devices.count(kind) for node in hosts), reverse=True):
            if size >= devices or not size:
                break
            parts.append(size)
            devices -= size
        return (*parts, devices)

    @cached_property
    def builds(self) -> dict[Node, int]:
        """Each build of node, nameless, with a bit mask of the nodes that are built so."""
        builds: dict[Node, int] = {}
        for index, node in enumerate(self.nodes):
            builds[node.build] = builds.get(node.build, 0) | 1 << index
        return builds

    @cached_property
    def every_node(self) -> int:
        """A mask."""
        return (1 << len(self.nodes)) - 1

    @cached_property
    def nodes_with(self) -> dict[str, int]:
        """A mask for each kind."""
        builds = self.builds.items()
        return {
            kind: sum(mask for it, mask in builds if kind in it.devices) for kind in self.devices
        }

    def hosts(self, config: Config, devices: int) -> int:
        """A mask of the eligible nodes that could hold so many of its devices, were they idle."""
        return config.eligible.nodes & sum(
            nodes
            for build, nodes in self.builds.items()
            if build.cpu_milli >= config.cpu_milli
            and build.memory_mib >= config.memory_mib
            and build.devices.count(config.kind) >= devices
        )

    def is_large_enough(self, config: Config) -> bool:
        """Whether it could host the configuration if every node were eligible."""
        return self.can_host(config._replace(eligible=ANY_NODE))

    def can_host(self, config: Config) -> bool:
        """Whether the configuration would fit if nothing else ran."""
        needed = {part: nodes for nodes, part in enumerate(config.parts, 1)}
        return all(self.hosts(config, part).bit_count() >= nodes for part, nodes in needed.items())


def wired_as(cluster: Cluster, wiring: Cluster | None) -> Cluster:
    """With the other's fabric, by the nodes' names. A node that it lacks gets a leaf of its own."""
    if not (wiring and (fabric := wiring.fabric)):
        return cluster
    known = {node.name: leaf for node, leaf in zip(wiring.nodes, fabric.leaf_of, strict=True)}
    names = list(fabric.leaf_names)
    for node in cluster.nodes:
        if node.devices and node.name not in known:
            known[node.name] = len(names)
            names += [f"{node.name} (not in the file)"] * fabric.rails
    leaf_of = tuple(known.get(node.name, 0) for node in cluster.nodes)
    pod_of = fabric.pod_of + fabric.pod_of[-1:] * (len(names) - len(fabric.leaf_names))
    fabric = replace(fabric, leaf_of=leaf_of, leaf_names=tuple(names), pod_of=pod_of)
    return replace(cluster, fabric=fabric)
