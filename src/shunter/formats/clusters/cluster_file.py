"""The YAML cluster file."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.clusters.fabric_section import FabricSection, Rack
from shunter.formats.clusters.rules_section import RulesSection
from shunter.formats.text.values import parse_count, parse_cpu_milli, parse_memory_mib, parse_number
from shunter.formats.text.yaml_file import open_yaml, parsed_by
from shunter.model.cluster import Cluster
from shunter.model.errors import PartError
from shunter.model.host_lists import expand_host_list, joined_host_lists


def _counts(devices: object) -> int | dict[str, int]:
    if isinstance(devices, str):
        return parse_count(devices)
    if isinstance(devices, dict) and all(isinstance(count, str) for count in devices.values()):
        return {kind: parse_count(count) for kind, count in devices.items()}
    raise ValueError("expected a count, or counts by kind such as {a100: 4, cpu: 8}")


class _NodeGroup(BaseModel, extra="forbid", str_strip_whitespace=True):
    """Like nodes, as written under `nodes`."""

    names: Annotated[str | None, BeforeValidator(joined_host_lists)] = None
    """Left out for the topology's other hosts."""
    kind: str | None = None
    devices: Annotated[int | dict[str, int], BeforeValidator(_counts)]
    cpus: Annotated[float, parsed_by(parse_cpu_milli)] = inf
    """In thousandths."""
    memory: Annotated[float, parsed_by(parse_memory_mib)] = inf
    device_memory: Annotated[int | None, parsed_by(parse_memory_mib)] = None
    device_files: list[str] | None = None
    price: Annotated[float | None, parsed_by(parse_number)] = None
    features: list[str] = []
    weight: Annotated[int, parsed_by(parse_count)] = 1

    def add_to(self, builder: ClusterBuilder, racks: Mapping[str, Rack], is_last: bool) -> None:
        if self.names is not None:
            names = expand_host_list(self.names)
        elif racks and is_last:
            names = [host for host in racks if host not in builder]
        else:
            hint = "; only the last group can take the topology's other hosts" if racks else ""
            raise ValueError(f"the key 'names' is missing{hint}")
        builder.add(names, self._devices_by_kind(), self.cpus, self.memory)
        builder.describe(names, self.features, self.weight)
        for name in names if self.device_files else ():
            builder.set_device_files(name, self.device_files or ())
        if self.device_memory is not None:
            builder.set_device_memory(self._only_kind("device_memory"), self.device_memory)
        if self.price is not None:
            builder.set_price(self._only_kind("price"), self.price)

    def _only_kind(self, key: str) -> str:
        devices = self._devices_by_kind()
        if len(devices) != 1:
            raise ValueError(f"{key!r} needs a group with one kind of device")
        return devices[0][0]

    def _devices_by_kind(self) -> list[tuple[str, int]]:
        if isinstance(self.devices, dict):
            if self.kind:
                raise ValueError("leave out 'kind' when 'devices' gives counts by kind")
            return list(self.devices.items())
        if self.devices and not self.kind:
            raise ValueError("the key 'kind' is missing")
        return [(self.kind, self.devices)] if self.kind else []


class _ClusterFile(RulesSection):
    """The file as written."""

    fabric: FabricSection | None = None
    nodes: list[_NodeGroup]


def parse_cluster_file(text: str, source: Path) -> Cluster:
    with open_yaml(source, _ClusterFile, text) as file:
        builder, racks = ClusterBuilder(), file.fabric.racks(source.parent) if file.fabric else {}
        for index, group in enumerate(file.nodes):
            try:
                group.add_to(builder, racks, is_last=group is file.nodes[-1])
            except ValueError as error:
                raise PartError(str(error), "nodes", index) from None
        cluster = builder.build()
        of_nodes = cluster.rules
        rules = replace(
            file.rules(cluster), features=of_nodes.features, node_weights=of_nodes.node_weights
        )
        cluster = replace(cluster, rules=rules)
        if not file.fabric:
            return cluster
        try:
            return replace(cluster, fabric=file.fabric.build(cluster.nodes, racks))
        except PartError as error:
            raise PartError(str(error), "fabric", *error.location) from None
