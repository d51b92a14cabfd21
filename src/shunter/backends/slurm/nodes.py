"""Slurm's nodes and partitions, as one call of sinfo lists them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from shunter.backends.slurm.config import SlurmConfig
from shunter.backends.slurm.programs import Programs
from shunter.formats.slurm.gres import gpus_by_kind, shared_gpus
from shunter.formats.slurm.switches import Switch, guess_fabric, parse_switches
from shunter.model.cluster import Cluster, Node
from shunter.model.host_lists import expand_host_list

_FIELDS = (
    *("NodeList", "Partition", "Available", "StateComplete", "Reason", "CPUsState"),
    *("Memory", "AllocMem", "Gres", "GresUsed", "Features"),
)
_OPEN_STATES = frozenset(
    {"idle", "mixed", "allocated", "completing", "planned", "cloud", "dynamic_norm"}
    | {"powered_down", "powering_up", "power_down"}
)


class Host(NamedTuple):
    """What is known of a node that changes only when an admin changes it."""

    node: Node
    features: frozenset[str]
    partitions: tuple[str, ...]
    """Those that are up. The default one ends in a star."""


class Load(NamedTuple):
    """What a node has in use now."""

    gpus: Mapping[str, int]
    cpu_milli: int
    memory_mib: int
    closure: str
    """Why it takes no more jobs."""
    is_unheard: bool
    """As any node is for a moment after the controller's restart."""


class SlurmNodes:
    """The fleet: the nodes as a cluster, and which have each partition, feature and kind."""

    def __init__(self, hosts: Sequence[Host], switches: Sequence[Switch]) -> None:
        self.hosts = tuple(hosts)
        nodes = tuple(host.node for host in hosts)
        self.cluster = Cluster(nodes, fabric=guess_fabric(switches, nodes)[0])
        self.index = {node.name: index for index, node in enumerate(nodes)}
        self.default_partition = ""
        self.partitions: dict[str, int] = defaultdict(int)
        """This and the next two are masks."""
        self.features: dict[str, int] = defaultdict(int)
        self.kinds: dict[str, int] = defaultdict(int)
        for index, host in enumerate(hosts):
            for name in host.partitions:
                self.partitions[name.removesuffix("*")] |= 1 << index
                self.default_partition = name[:-1] if name.endswith("*") else self.default_partition
            for feature in host.features:
                self.features[feature] |= 1 << index
            for kind in set(host.node.devices):
                self.kinds[kind] |= 1 << index

    def is_mixed(self, kind: str, nodes: int) -> bool:
        """Whether any of these nodes has another kind too."""
        return any(nodes & having for each, having in self.kinds.items() if each != kind)

    def mask(self, host_list: str) -> int:
        """Raises ValueError."""
        return sum(1 << self.index[name] for name in {*names_in(host_list)} if name in self.index)


class NodeReader:
    """Reads the nodes, and gives the same SlurmNodes for as long as the hosts stay the same."""

    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._fleet: SlurmNodes | None = None

    def read(self, config: SlurmConfig) -> tuple[SlurmNodes, list[Load]]:
        """Raises SlurmError."""
        rows, partitions = {}, defaultdict[str, list[str]](list)
        for row in self._programs.table(["sinfo", "--all", "--Node"], _FIELDS):
            rows[row["NodeList"]] = row
            partitions[row["NodeList"]] += [row["Partition"]] * (row["Available"] == "up")
        found = [_node(row, partitions[name], config) for name, row in rows.items()]
        hosts = tuple(host for host, _ in found)
        if not self._fleet or hosts != self._fleet.hosts:
            topology = self._programs.read("scontrol", "show", "topology")
            try:
                self._fleet = SlurmNodes(hosts, parse_switches(topology))
            except ValueError:
                self._fleet = SlurmNodes(hosts, [])
        return self._fleet, [load for _, load in found]


def _node(row: Mapping[str, str], partitions: list[str], config: SlurmConfig) -> tuple[Host, Load]:
    """One that cannot be read is closed, with the cause."""
    try:
        node, load = _sizes(row, config), _load(row, config)
    except ValueError as error:
        node = Node(row["NodeList"], (), 0, 0 if config.counts_memory else inf)
        load = Load({}, 0, 0, f"not understood: {error}", False)
    return Host(node, frozenset(row["Features"].split(",")), tuple(sorted(partitions))), load


def _sizes(row: Mapping[str, str], config: SlurmConfig) -> Node:
    devices = tuple(kind for kind, n in gpus_by_kind(row["Gres"]).items() for _ in range(n))
    cpus = int(row["CPUsState"].rpartition("/")[2])
    memory_mib = int(row["Memory"]) if config.counts_memory else inf
    return Node(row["NodeList"], devices, cpus * 1000, memory_mib)


def _load(row: Mapping[str, str], config: SlurmConfig) -> Load:
    closure = ""
    if not _OPEN_STATES.issuperset(row["StateComplete"].lower().split("+")):
        note = "" if row["Reason"] in ("", "none") else f": {row['Reason']}"
        closure = f"{row['StateComplete']} in Slurm{note}"
    cpus = int(row["CPUsState"].partition("/")[0])
    memory_mib = int(row["AllocMem"]) if config.counts_memory else 0
    gpus = Counter(gpus_by_kind(row["GresUsed"])) + Counter(
        shared_gpus(row["Gres"], row["GresUsed"])
    )
    return Load(gpus, cpus * 1000, memory_mib, closure, row["StateComplete"].lower() == "unknown")


def names_in(host_list: str) -> list[str]:
    """Raises ValueError."""
    return expand_host_list(host_list) if host_list else []
