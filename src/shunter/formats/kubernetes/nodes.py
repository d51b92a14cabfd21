"""What scheduling needs of a Node."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.devices import DevicePool, read_pools
from shunter.formats.kubernetes.quantities import CPU, MEMORY, MIB, Amounts, read_amounts
from shunter.model.cluster import Node

MAX_DEVICES_A_NODE = 4096

_CORDON = "node.kubernetes.io/unschedulable"
_UNREADY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class NodeInfo(NamedTuple):
    """Heartbeats leave it equal, so comparing two tells whether anything has changed."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Those that forbid, less those that only repeat `is_ready` and `is_cordoned`."""
    allocatable: Amounts
    pools: tuple[DevicePool, ...]
    is_ready: bool
    is_cordoned: bool

    @property
    def node(self) -> Node:
        """Its devices go pool by pool."""
        kinds = tuple(pool.kind for pool in self.pools for _ in range(pool.count_advertised))
        cpu_milli, memory = self.allocatable.get(CPU, 0), self.allocatable.get(MEMORY, 0)
        return Node(self.name, kinds, cpu_milli, memory // MIB)

    def indexes(self, resource: str) -> range:
        """Of this resource's devices in `node`."""
        first = 0
        for pool in self.pools:
            if pool.resource == resource:
                return range(first, first + pool.count_advertised)
            first += pool.count_advertised
        return range(0)


def read_node(node: Json) -> NodeInfo:
    """Raises ValueError for a bad quantity, or for more devices than any machine has."""
    spec, status = node.get("spec") or {}, node.get("status") or {}
    labels = node["metadata"].get("labels") or {}
    allocatable = read_amounts(status.get("allocatable") or status.get("capacity"))
    pools = read_pools(labels, allocatable)
    if sum(pool.count_advertised for pool in pools) > MAX_DEVICES_A_NODE:
        raise ValueError(f"it is above the limit of {MAX_DEVICES_A_NODE:,} devices on a node")
    taints = [
        Taint(each["key"], each.get("value") or "", each["effect"])
        for each in spec.get("taints") or ()
        if each["effect"] != "PreferNoSchedule"
    ]
    conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
    return NodeInfo(
        node["metadata"]["name"],
        labels,
        tuple(taint for taint in taints if taint.key not in (_CORDON, *_UNREADY)),
        allocatable,
        pools,
        conditions.get("Ready") == "True" and not any(each.key in _UNREADY for each in taints),
        bool(spec.get("unschedulable")) or any(each.key == _CORDON for each in taints),
    )
