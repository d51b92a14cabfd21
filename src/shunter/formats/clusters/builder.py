"""The rules that hold for a cluster however it is written."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from shunter.formats.text.values import number_text
from shunter.model.cluster import Cluster, Node
from shunter.model.errors import quoted
from shunter.model.job import NO_DEVICE
from shunter.model.limits import MAX_DEVICES, MAX_NAME_CHARACTERS, MAX_NODES
from shunter.model.masks import union
from shunter.model.site_rules import SiteRules


class ClusterBuilder:
    """A cluster in the making, node by node. Each method raises ValueError with the cause."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._spellings: dict[str, str] = {}
        self._device_memory_mib: dict[str, int] = {}
        self._prices: dict[str, float] = {}
        self._devices = 0
        self._places: dict[str, int] = {}
        self._features, self._weights = defaultdict[str, int](int), defaultdict[int, int](int)
        self._device_files: dict[str, tuple[str, ...]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def add(
        self,
        names: Iterable[str],
        devices: Sequence[tuple[str, int]],
        cpu_milli: float = inf,
        memory_mib: float = inf,
    ) -> None:
        """Add like nodes. `devices` gives each kind and its count on one of them."""
        each = sum(count for _, count in devices)
        check_size(len(self._nodes) + 1, self._devices + each)
        kinds = tuple(kind for name, count in devices for kind in [self.kind(name)] * count)
        for name in names:
            check_size(len(self._nodes) + 1, self._devices + each)
            check_node_name(name)
            if name in self._nodes:
                raise ValueError(f"the node {quoted(name)} is listed twice")
            self._places[name] = len(self._nodes)
            self._nodes[name] = Node(name, kinds, cpu_milli, memory_mib)
            self._devices += each

    def describe(self, names: Iterable[str], features: Sequence[str], weight: int) -> None:
        """For nodes that have been added."""
        nodes = union(1 << self._places[name] for name in names) if features or weight != 1 else 0
        for feature in features:
            self._features[feature] |= nodes
        if weight != 1:
            self._weights[weight] |= nodes

    def kind(self, name: str) -> str:
        """The kind in the letter case in which it was first given."""
        _check_name("kind", name, r"[|,:=]")
        if name.lower() == NO_DEVICE:
            raise ValueError(f"the kind {NO_DEVICE!r} is reserved for jobs that need no device")
        return self._spellings.setdefault(name.lower(), name)

    def set_device_memory(self, kind: str, mib: int) -> None:
        if not mib:
            raise ValueError("a device's memory must be above zero")
        if (known := self._device_memory_mib.setdefault(self.kind(kind), mib)) != mib:
            raise ValueError(
                f"{quoted(kind)} already has {known:,} MiB a device; give each size its own kind"
            )

    def set_device_files(self, node: str, files: Sequence[str]) -> None:
        if len({*files}) != len(files) or len(files) != len(self._nodes[node].devices):
            raise ValueError("'device_files' must name one file for each device")
        if odd := next((it for it in files if not re.fullmatch(r"/[\w./-]+", it)), None):
            raise ValueError(f"{quoted(odd)} is not a device file such as /dev/nvidia0")
        self._device_files[node] = tuple(files)

    def set_price(self, kind: str, price: float) -> None:
        if (known := self._prices.setdefault(self.kind(kind), price)) != price:
            raise ValueError(
                f"{quoted(kind)} already has the price {number_text(known)};"
                " give each price its own kind"
            )

    def build(self) -> Cluster:
        if not self._nodes:
            raise ValueError("the cluster has no nodes")
        return Cluster(
            tuple(self._nodes.values()),
            self._device_memory_mib,
            prices=self._prices,
            device_files=self._device_files,
            rules=SiteRules(features=dict(self._features), node_weights=dict(self._weights)),
        )


def check_size(nodes: int, devices: int = 0) -> None:
    if nodes > MAX_NODES:
        raise ValueError(f"the cluster is above the limit of {MAX_NODES:,} nodes")
    if devices > MAX_DEVICES:
        raise ValueError(f"the cluster is above the limit of {MAX_DEVICES:,} devices")


def check_node_name(name: str) -> None:
    # Results list devices as `node:index`, with spaces between them.
    _check_name("node name", name, r"[\s:]")


def check_switch_name(name: str) -> None:
    # Pods list their leaves as host lists.
    _check_name("switch name", name, r"[\s,\[\]]")


def _check_name(what: str, name: str, forbidden: str) -> None:
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise ValueError(f"a {what} must have 1 to {MAX_NAME_CHARACTERS} characters")
    if match := re.search(forbidden, name):
        raise ValueError(f"the {what} {quoted(name)} may not hold {match[0]!r}")
