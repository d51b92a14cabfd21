"""Reads resource slices, and gives each node its devices and their kinds."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.constraints import Selector, read_node_selector
from shunter.formats.kubernetes.dra.claims import DeviceId
from shunter.formats.kubernetes.dra.selectors import amount_of, is_selected, quantity, semver
from shunter.formats.kubernetes.nodes import (
    CLAIMED,
    MAX_DEVICES_A_NODE,
    DevicePool,
    NodeInfo,
    Taint,
    gpu_kind,
)
from shunter.formats.kubernetes.resources import MIB, parse_quantity

CounterId = tuple[str, str, str, str]
"""Its driver, its pool, its set and its name."""

_DEVICE_FIELDS = {
    *("name", "attributes", "capacity", "consumesCounters", "taints"),
    *("nodeName", "nodeSelector", "allNodes"),
}
_VERDICTS_KEPT = 32


@dataclass(eq=False, slots=True)
class Device:
    """One that a slice offers."""

    id: DeviceId
    facts: Json
    """What a selector sees as `device`."""
    node: str
    """Empty if several nodes can reach it."""
    nodes: Json | None
    """Then the selector of those, unless it is all of them."""
    taints: tuple[Taint, ...]
    counters: tuple[tuple[CounterId, Fraction], ...]
    """What it takes of the hardware that it shares with other devices."""
    unsupported: str
    kind: str = ""
    """For a node's own GPU or slice of one."""
    _verdicts: dict[str, bool] = field(default_factory=dict)

    def attribute(self, name: str) -> Any:
        domain, _, own = name.rpartition("/")
        return self.facts["attributes"].get(domain or self.id[0], {}).get(own)

    def meets(self, expression: str) -> bool:
        """Raises ValueError."""
        if expression not in self._verdicts:
            if len(self._verdicts) >= _VERDICTS_KEPT:
                self._verdicts.clear()
            self._verdicts[expression] = is_selected(expression, self.facts)
        return self._verdicts[expression]

    @property
    def memory_mib(self) -> int | None:
        memory = self.facts["capacity"].get(self.id[0], {}).get("memory")
        return int(amount_of(memory) // MIB) if memory else None


class Slice(NamedTuple):
    """A ResourceSlice: one part of a driver's pool."""

    pool: tuple[str, str]
    generation: int
    parts: int
    devices: tuple[Device, ...]
    counters: dict[CounterId, Fraction]


def read_slice(thing: Json) -> Slice:
    spec = thing["spec"]
    pool = spec["driver"], spec["pool"]["name"]
    return Slice(
        pool,
        spec["pool"].get("generation", 0),
        spec["pool"]["resourceSliceCount"],
        tuple(_read_device(each, spec, pool) for each in spec.get("devices") or ()),
        dict(_counters(pool, spec.get("sharedCounters"), "name")),
    )


class Inventory:
    """The devices of each pool's newest generation, once all its slices are there."""

    def __init__(self, slices: Iterable[Slice], nodes: Mapping[str, NodeInfo]) -> None:
        self.devices: dict[DeviceId, Device] = {}
        self.counters: dict[CounterId, Fraction] = {}
        self._own: dict[str, list[Device]] = defaultdict(list)
        self._shared: list[tuple[Selector | None, Device]] = []
        pools: dict[tuple[str, str], list[Slice]] = defaultdict(list)
        for each in slices:
            pools[each.pool].append(each)
        for parts in pools.values():
            generation = max(each.generation for each in parts)
            newest = [each for each in parts if each.generation == generation]
            devices = [device for each in newest for device in each.devices]
            if len(newest) == newest[0].parts and len({it.id for it in devices}) == len(devices):
                for each in newest:
                    self.counters |= each.counters
                for device in devices:
                    self._add(device, nodes.get(device.node))

    def reachable(self, node: NodeInfo) -> list[Device]:
        shared = [device for nodes, device in self._shared if not nodes or nodes.matches(node)]
        # kube-scheduler begins at the other end, so the two seldom take one device at once.
        return [*self._own.get(node.name, ()), *shared][::-1]

    def equip(self, node: NodeInfo) -> NodeInfo:
        """With a pool for each kind of GPU that it has in slices."""
        gpus = [each for each in self._own.get(node.name, ()) if each.kind][:MAX_DEVICES_A_NODE]
        if not gpus:
            return node
        samples = {each.kind: each for each in gpus}
        pools = tuple(
            DevicePool(CLAIMED + kind, kind, count, 1, "-mig-" in kind, samples[kind].memory_mib)
            for kind, count in sorted(Counter(each.kind for each in gpus).items())
        )
        counts = {each.resource: each.count_advertised for each in pools}
        return node._replace(pools=node.pools + pools, allocatable=node.allocatable | counts)

    def _add(self, device: Device, node: NodeInfo | None) -> None:
        self.devices[device.id] = device
        if not device.node:
            nodes = read_node_selector("its slice", device.nodes) if device.nodes else None
            self._shared.append((nodes, device))
        elif node:
            self._own[node.name].append(device)
            device.kind = _kind_of(device, node)


def _kind_of(device: Device, node: NodeInfo) -> str:
    """NVIDIA's driver may offer each GPU a second time, for virtual machines."""
    if node.pools:
        # Its device plugin offers the same GPUs, and the core must count them once.
        return ""
    driver = device.id[0]
    if not driver.startswith("gpu.") or device.attribute("type") == "vfio" or device.unsupported:
        return ""
    product = device.attribute("productName") or device.attribute("model")
    product = product or f"{driver.split('.')[1]}-gpu"
    profile = device.attribute("profile") if device.attribute("type") == "mig" else ""
    return gpu_kind(str(product), str(profile or ""), device.memory_mib, node.labels)


def _read_device(device: Json, spec: Json, pool: tuple[str, str]) -> Device:
    driver, place = pool[0], device if spec.get("perDeviceNodeSelection") else spec
    facts = {
        "driver": driver,
        "attributes": _by_domain(driver, device.get("attributes")),
        "capacity": _by_domain(driver, device.get("capacity")),
    }
    taints = (
        Taint(each["key"], each.get("value") or "", each["effect"])
        for each in device.get("taints") or ()
        if each["effect"] in ("NoSchedule", "NoExecute")
    )
    return Device(
        (*pool, sys.intern(device["name"])),
        facts,
        place.get("nodeName") or "",
        place.get("nodeSelector"),
        tuple(taints),
        tuple(_counters(pool, device.get("consumesCounters"), "counterSet")),
        next((name for name in sorted(device.keys() - _DEVICE_FIELDS) if device[name]), ""),
    )


def _by_domain(driver: str, named: Json | None) -> dict[str, Json]:
    """A name without a domain is in its driver's."""
    domains: dict[str, Json] = {}
    for name, given in (named or {}).items():
        domain, _, own = name.rpartition("/")
        form, value = next(iter(given.items()), ("", ""))
        if "value" in given:
            value = quantity(str(given["value"]))
        elif form == "version":
            value = semver(value)
        elif form == "string":
            value = sys.intern(value)
        domains.setdefault(domain or driver, {})[sys.intern(own)] = value
    return domains


def _counters(
    pool: tuple[str, str], sets: list[Json] | None, name_field: str
) -> Iterable[tuple[CounterId, Fraction]]:
    return (
        ((*pool, each[name_field], name), parse_quantity(str(counter["value"])))
        for each in sets or ()
        for name, counter in each["counters"].items()
    )
