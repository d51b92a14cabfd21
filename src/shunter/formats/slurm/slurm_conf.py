"""The nodes and partitions of slurm.conf, with the GPU types that gres.conf adds."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from shunter.formats.clusters.builder import check_size
from shunter.formats.slurm.conf_lines import ConfLine, ConfReader
from shunter.formats.slurm.gres import UNTYPED, gpus_by_kind, parse_gres_count
from shunter.formats.slurm.inventory import Inventory, SlurmNode, SlurmPartition
from shunter.formats.slurm.switches import some_nodes
from shunter.formats.text.values import parse_count, parse_field
from shunter.model.errors import InputError, quoted
from shunter.model.spelling import likely

_SYNONYMS = {"procs": "cpus", "feature": "features"}
_LISTS = ("gres", "features", "cpuspeclist")
_SIZES = {"cpus", "gres", "realmemory", "sockets", "socketsperboard", "corespersocket"}
_NODE_KEYS = _SIZES | {
    *("nodename", "boards", "threadspercore", "corespeccount", "cpuspeclist", "memspeclimit"),
    *("features", "state", "nodeaddr", "nodehostname", "bcastaddr", "port", "reason", "weight"),
    *("tmpdisk", "cpubind", "restrictedcorespergpu", "topology", "tresweights", "parameters"),
}


def read_slurm_conf(path: Path, text: str, reader: ConfReader) -> Inventory:
    conf = _Conf(reader)
    for line in reader.lines(path, text=text):
        conf.read(line)
    if not conf.nodes:
        cause = "no NodeName line declares a node; give the output of `scontrol show nodes`"
        raise InputError(cause, path)
    nodes, partitions = list(conf.nodes.values()), conf.partitions()
    if os.path.lexists(gres := path.with_name("gres.conf")):
        nodes = _with_gpu_types(nodes, gres, reader)
    return Inventory(path, nodes, partitions, settings=conf.settings)


class _Conf:
    """What the lines of slurm.conf have declared so far."""

    def __init__(self, reader: ConfReader) -> None:
        self.nodes: dict[str, SlurmNode] = {}
        self._partitions: dict[str, tuple[ConfLine | None, dict[str, str]]] = {}
        """Each with the line that lists its nodes, and its settings."""
        self._partition_defaults: dict[str, str] = {}
        self.settings: dict[str, str] = {}
        self._reader = reader
        self._devices = 0
        self._node_defaults: dict[str, str] = {}
        self._default_members: ConfLine | None = None
        self._node_sets: dict[str, ConfLine] = {}
        self._having: dict[str, list[list[str]]] = defaultdict(list)

    def read(self, line: ConfLine) -> None:
        if line.key == "nodename":
            self._read_nodes(line)
        elif line.key == "partitionname":
            self._read_partition(line)
        elif line.key == "nodeset":
            self._node_sets[line.values["nodeset"]] = line
        elif _SIZES & line.values.keys():
            raise line.error("this describes nodes, but does not start with NodeName")
        elif "nodes" in line.values and (hint := likely(line.key, ["partitionname", "nodeset"])):
            raise line.error(f"unknown key {quoted(line.key)}{hint}")
        else:
            self.settings |= line.values

    def partitions(self) -> dict[str, SlurmPartition]:
        """They may be declared before their nodes."""
        lines = {line.values["nodes"]: line for line, _ in self._partitions.values() if line}
        members = {host_list: self._members(line) for host_list, line in lines.items()}
        return {
            name: SlurmPartition(members[line.values["nodes"]] if line else set(), settings)
            for name, (line, settings) in self._partitions.items()
        }

    def _members(self, line: ConfLine) -> set[str]:
        with line.reading() as values:
            members = set(names := self._listed(values["nodes"]))
        for name in self._node_sets.keys() & names:
            members.update(self._node_set(self._node_sets[name]))
        if unknown := [n for n in names if n not in self.nodes and n not in self._node_sets]:
            self._reader.notes.append(f"{line.place}: not declared: {some_nodes(unknown)}")
        return members & self.nodes.keys()

    def _listed(self, host_list: str) -> list[str]:
        if host_list.upper() == "ALL":
            self._reader.count_names(len(self.nodes))
            return list(self.nodes)
        return self._reader.expand(host_list) if host_list.strip() else []

    def _node_set(self, line: ConfLine) -> list[str]:
        with line.reading() as values:
            having = [name for names in self._having[values.get("feature", "")] for name in names]
            self._reader.count_names(len(having))
            return self._listed(values.get("nodes", "")) + having

    def _read_partition(self, line: ConfLine) -> None:
        with line.reading() as values:
            members = line if "nodes" in values else self._default_members
        if values["partitionname"].upper() == "DEFAULT":
            self._default_members = members
            self._partition_defaults |= values
        else:
            self._partitions[values["partitionname"]] = members, self._partition_defaults | values

    def _read_nodes(self, line: ConfLine) -> None:
        with line.reading() as written:
            own = {_SYNONYMS.get(key, key): value for key, value in written.items()}
            for key in sorted(own.keys() - _NODE_KEYS):
                cause = f"the key {quoted(key)} is not known{likely(key, sorted(_NODE_KEYS))}"
                self._reader.notes.append(f"{line.place}: {cause}")
                del own[key]
            values = self._node_defaults | own
            # A default's lists are read again for each line that inherits them.
            self._reader.count_names(sum(values.get(key, "").count(",") for key in _LISTS))
            gpus = gpus_by_kind(values.get("gres", ""))
            memory_mib = _count(values, "RealMemory", 1) - _count(values, "MemSpecLimit", 0)
            if memory_mib <= 0 and {"realmemory", "memspeclimit"} <= values.keys():
                raise ValueError("no memory is left for jobs")
            build = gpus, _cpus(values), memory_mib, values.get("state", "")
            if values["nodename"].upper() == "DEFAULT":
                self._node_defaults = values
                return
            names = self._reader.expand(values["nodename"])
            features = tuple(filter(None, values.get("features", "").split(",")))
            weight = _count(values, "Weight", 1)
            self._devices += len(names) * sum(gpus.values())
            check_size(len(self.nodes) + len(names), self._devices)
            for name in names:
                if name in self.nodes:
                    raise ValueError(f"the node {quoted(name)} is listed twice")
                self.nodes[name] = SlurmNode(
                    name, *build, line.source, line.number, features, weight
                )
            for feature in features:
                self._having[feature].append(names)


def _cpus(values: Mapping[str, str]) -> int:
    """Less those that are kept for the system."""
    boards = _count(values, "Boards", 1) * _count(values, "SocketsPerBoard", 0)
    sockets = boards or _count(values, "Sockets", _count(values, "Boards", 1))
    cores = sockets * _count(values, "CoresPerSocket", 1)
    threads = _count(values, "ThreadsPerCore", 1)
    cpus = _count(values, "CPUs", cores * threads)
    kept = _count(values, "CoreSpecCount", 0) * (1 if cpus == cores else threads)
    for span in filter(None, values.get("cpuspeclist", "").split(",")):
        first, _, last = span.partition("-")
        kept += parse_count(last or first) - parse_count(first) + 1
    if not 0 <= kept < cpus:
        raise ValueError("no CPU is left for jobs")
    return cpus - kept


def _count(values: Mapping[str, str], key: str, default: int) -> int:
    text = values.get(key.lower())
    return default if text is None else parse_field(key, parse_count, text)


def _with_gpu_types(nodes: Sequence[SlurmNode], path: Path, reader: ConfReader) -> list[SlurmNode]:
    """From gres.conf. The counts stay those of slurm.conf, as only they are scheduled."""
    everywhere, by_node = _read_gres(path, {node.name for node in nodes}, reader)
    typed, disputed, total = [], [], everywhere.total()
    for node in nodes:
        listed: Mapping[str, int] = by_node.get(node.name) or (everywhere if node.gpus else {})
        count = total if listed is everywhere else sum(listed.values())
        agrees = count == sum(node.gpus.values())
        if listed and not agrees:
            disputed.append(node.name)
        if node.gpus.keys() == {UNTYPED} and agrees:
            node = node._replace(gpus=listed)
        elif node.gpus.keys() == {UNTYPED} and len(listed) == 1:
            node = node._replace(gpus=dict.fromkeys(listed, node.gpus[UNTYPED]))
        typed.append(node)
    if disputed:
        reader.notes.append(
            f"{path.name} counts GPUs differently, and slurm.conf holds: {some_nodes(disputed)}"
        )
    return typed


def _read_gres(
    path: Path, names: set[str], reader: ConfReader
) -> tuple[Counter[str], Mapping[str, Counter[str]]]:
    """GPUs by kind, from the lines that name no node and from those that do."""
    everywhere: Counter[str] = Counter()
    by_node: dict[str, Counter[str]] = defaultdict(Counter)
    for line in reader.lines(path):
        with line.reading() as values:
            if not values.keys() & {"name", "autodetect"}:
                raise ValueError("the line has neither Name nor AutoDetect")
            if values.get("name", "").lower() != "gpu":
                continue
            if "count" in values:
                count = parse_gres_count(values["count"])
            else:  # MultipleFiles are those of one device.
                count = len(reader.expand(values["file"])) if "file" in values else 1
            if not count:
                continue
            kind = values.get("type") or UNTYPED
            if "nodename" not in values:
                everywhere[kind] += count
                continue
            for name in names.intersection(reader.expand(values["nodename"])):
                by_node[name][kind] += count
    return everywhere, by_node
