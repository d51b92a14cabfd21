"""A Slurm site's nodes and switches, however they were listed, and the cluster that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import NamedTuple

from shunter.formats.clusters.builder import ClusterBuilder, check_switch_name
from shunter.formats.slurm.gres import UNTYPED
from shunter.formats.slurm.switches import Switch, guess_fabric
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted
from shunter.model.limits import MAX_DEVICES

CPU = "cpu"


class SlurmNode(NamedTuple):
    name: str
    gpus: Mapping[str, int]
    cpus: int
    memory_mib: int
    """This and `cpus` are what jobs may use."""
    state: str
    source: Path | str
    line: int | None


@dataclass
class Inventory:
    source: Path | str
    nodes: list[SlurmNode]
    partitions: int = 0
    in_partitions: set[str] = field(default_factory=set)
    switches: Sequence[Switch] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """Of slurm.conf, by lower-case key, where they are known."""
    notes: list[str] = field(default_factory=list)

    def cluster(self) -> Cluster:
        """Down and drained nodes count, as a replay is of more than the moment of the listing."""
        notes = list(self.notes)
        nodes = self._usable(notes)
        unlimited = self._without_memory_limit(nodes, notes)
        by_cpus = not any(node.gpus for node in nodes) and _cpus_fit(nodes, notes)
        builder = ClusterBuilder()
        for node in nodes:
            memory_mib = inf if node.name in unlimited else node.memory_mib
            devices = {CPU: node.cpus} if by_cpus else node.gpus
            try:
                builder.add([node.name], list(devices.items()), node.cpus * 1000, memory_mib)
            except ValueError as error:
                raise InputError(str(error), node.source, node.line) from None
        try:
            cluster = builder.build()
            for switch in self.switches:
                check_switch_name(switch.name)
        except ValueError as error:
            raise InputError(str(error), self.source) from None
        fabric, guesses = guess_fabric(self.switches, cluster.nodes)
        if self.switches and not fabric:
            guesses.append("the switches are not used, as no two leaves have devices")
        notes += self._remarks(nodes) + guesses
        return replace(cluster, fabric=fabric, notes=tuple(notes))

    def _usable(self, notes: list[str]) -> list[SlurmNode]:
        future = [node.name for node in self.nodes if "FUTURE" in node.state.upper()]
        left_out = set(future)
        # A file of nodes alone has no partitions, and its nodes are still meant to be used.
        idle = [
            node.name
            for node in self.nodes
            if self.in_partitions and node.name not in self.in_partitions
            if node.name not in left_out
        ]
        for names, cause in ((future, "in the state FUTURE"), (idle, "in no partition")):
            if names:
                notes.append(f"left out, {cause}: {some_nodes(names)}")
        left_out.update(idle)
        return [node for node in self.nodes if node.name not in left_out]

    def _without_memory_limit(self, nodes: Sequence[SlurmNode], notes: list[str]) -> set[str]:
        counted = self.settings.get("selecttypeparameters", "").upper()
        if "CR_" in counted and "MEMORY" not in counted:
            notes.append("memory is unlimited, as SelectTypeParameters does not count it")
            return {node.name for node in nodes}
        # One MiB is Slurm's default, not a measurement.
        if unknown := [node.name for node in nodes if node.memory_mib <= 1]:
            notes.append(f"memory is unlimited for want of RealMemory: {some_nodes(unknown)}")
        return set(unknown)

    def _remarks(self, nodes: Sequence[SlurmNode]) -> list[str]:
        remarks = []
        if untyped := [node.name for node in nodes if UNTYPED in node.gpus]:
            remarks.append(f"GPUs without a type have the kind {UNTYPED!r}: {some_nodes(untyped)}")
        if cloud := [node.name for node in nodes if "CLOUD" in node.state.upper()]:
            remarks.append(f"cloud nodes count as always on: {some_nodes(cloud)}")
        if self.partitions > 1:
            remarks.append(f"the {self.partitions:,} partitions are one pool, without their limits")
        return remarks


def _cpus_fit(nodes: Sequence[SlurmNode], notes: list[str]) -> bool:
    """Shares and utilisation are counted in devices, so a cluster without any would show none."""
    fits = sum(node.cpus for node in nodes) <= MAX_DEVICES
    notes.append(
        f"no node declares a GPU, so each CPU is a device of the kind {CPU!r}"
        if fits
        else f"no node declares a GPU, and the CPUs are above the limit of {MAX_DEVICES:,} devices,"
        " so they limit jobs but count in no share or utilisation"
    )
    return fits


def some_nodes(names: Sequence[str]) -> str:
    return f"{len(names):,} nodes, such as {quoted(names[0])}" if names[1:] else quoted(names[0])
