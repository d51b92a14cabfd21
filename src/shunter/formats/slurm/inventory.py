"""A Slurm site's nodes and switches, however they were listed, and the cluster that they make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import NamedTuple

from shunter.formats.clusters.builder import ClusterBuilder, check_switch_name
from shunter.formats.slurm.gres import UNTYPED
from shunter.formats.slurm.settings import (
    Settings,
    partition_of,
    scheduler_of,
    settings_not_replayed,
)
from shunter.formats.slurm.switches import Switch, guess_fabric, some_nodes
from shunter.formats.text.text_file import blaming
from shunter.model.cluster import Cluster
from shunter.model.errors import quoted
from shunter.model.limits import MAX_DEVICES
from shunter.model.masks import union
from shunter.model.site_rules import SiteRules

CPU = "cpu"


class SlurmNode(NamedTuple):
    """A node as Slurm lists it, and where it was listed."""

    name: str
    gpus: Mapping[str, int]
    cpus: int
    memory_mib: int
    """This and `cpus` are what jobs may use."""
    state: str
    source: Path | str
    line: int | None
    features: tuple[str, ...] = ()
    weight: int = 1


class SlurmPartition(NamedTuple):
    """A partition as Slurm lists it. A listing of nodes gives none of its settings."""

    nodes: set[str]
    settings: Settings


@dataclass
class Inventory:
    """What a site says of its nodes, partitions and switches."""

    source: Path | str
    nodes: list[SlurmNode]
    partitions: dict[str, SlurmPartition] = field(default_factory=dict)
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
            with blaming(node.source, node.line):
                builder.add([node.name], list(devices.items()), node.cpus * 1000, memory_mib)
                builder.describe([node.name], node.features, node.weight)
        with blaming(self.source):
            cluster = builder.build()
            rules = self._rules(cluster, notes)
            for switch in self.switches:
                check_switch_name(switch.name)
        fabric, guesses = guess_fabric(self.switches, cluster.nodes)
        untyped = (node for node in nodes if UNTYPED in node.gpus)
        _note(notes, f"GPUs without a type have the kind {UNTYPED!r}", untyped)
        cloud = (node for node in nodes if "CLOUD" in node.state.upper())
        _note(notes, "cloud nodes count as always on", cloud)
        if self.switches and not fabric:
            guesses.append("the switches are not used, as no two leaves have devices")
        return replace(cluster, fabric=fabric, notes=(*notes, *guesses), rules=rules)

    def _rules(self, cluster: Cluster, notes: list[str]) -> SiteRules:
        index, partitions = {node.name: at for at, node in enumerate(cluster.nodes)}, {}
        for name, (nodes, settings) in self.partitions.items():
            mask = union(1 << index[node] for node in nodes if node in index)
            try:
                partitions[name] = partition_of(settings, mask)
            except ValueError as error:
                raise ValueError(f"partition {quoted(name)}: {error}") from None
        if "limits" in self.settings.get("accountingstorageenforce", "") and isinstance(
            self.source, Path
        ):
            notes.append(
                "these files have no limits of QOS and accounts; `shunter import slurm` gets them"
            )
        settings_of = [each.settings for each in self.partitions.values()]
        return replace(
            cluster.rules,
            partitions={name: each for name, each in partitions.items() if each.nodes},
            scheduler=scheduler_of(self.settings),
            not_replayed=tuple(settings_not_replayed(self.settings, settings_of)),
        )

    def _usable(self, notes: list[str]) -> list[SlurmNode]:
        future = (node for node in self.nodes if "FUTURE" in node.state.upper())
        left_out = _note(notes, "left out, in the state FUTURE", future)
        nodes = [node for node in self.nodes if node.name not in left_out]
        # A file of nodes alone has no partitions, and its nodes are still meant to be used.
        inside = set[str]().union(*(each.nodes for each in self.partitions.values()))
        idle = (node for node in nodes if inside and node.name not in inside)
        left_out = _note(notes, "left out, in no partition", idle)
        return [node for node in nodes if node.name not in left_out]

    def _without_memory_limit(self, nodes: Sequence[SlurmNode], notes: list[str]) -> set[str]:
        counted = self.settings.get("selecttypeparameters", "").upper()
        if "CR_" in counted and "MEMORY" not in counted:
            notes.append("memory is unlimited, as SelectTypeParameters does not count it")
            return {node.name for node in nodes}
        # One MiB is Slurm's default, not a measurement.
        unknown = (node for node in nodes if node.memory_mib <= 1)
        return _note(notes, "memory is unlimited for want of RealMemory", unknown)


def _note(notes: list[str], remark: str, nodes: Iterable[SlurmNode]) -> set[str]:
    """Adds the remark if it holds for any node, and gives their names."""
    if names := [node.name for node in nodes]:
        notes.append(f"{remark}: {some_nodes(names)}")
    return set(names)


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
