"""The nodes and partitions of slurm.conf."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from shunter.formats.slurm.conf_lines import ConfLine, ConfReader
from shunter.formats.slurm.gres import gpus_by_kind
from shunter.formats.slurm.inventory import Inventory, SlurmNode, some_nodes
from shunter.formats.text.values import parse_count
from shunter.model.errors import InputError, quoted
from shunter.model.limits import MAX_DEVICES, MAX_NODES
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
    for line in reader.lines(path, text):
        conf.read(line)
    if not conf.nodes:
        cause = "no NodeName line declares a node; give the output of `scontrol show nodes`"
        raise InputError(cause, path)
    nodes = list(conf.nodes.values())
    return Inventory(path, nodes, len(conf.partitions), conf.members(), settings=conf.settings)


class _Conf:
    def __init__(self, reader: ConfReader) -> None:
        self.nodes: dict[str, SlurmNode] = {}
        self.partitions: dict[str, ConfLine | None] = {}
        """Each with the line that lists its nodes."""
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
            cause = "this describes nodes, but does not start with NodeName"
            raise InputError(cause, line.source, line.number)
        elif "nodes" in line.values and (hint := likely(line.key, ["partitionname", "nodeset"])):
            raise InputError(f"unknown key {quoted(line.key)}{hint}", line.source, line.number)
        else:
            self.settings |= line.values

    def members(self) -> set[str]:
        """The nodes of all partitions, which may be declared before their nodes."""
        members: set[str] = set()
        lists = {line.values["nodes"]: line for line in self.partitions.values() if line}
        for host_list, line in lists.items():
            with line.reading():
                names = self._listed(host_list)
            for name in self._node_sets.keys() & names:
                members.update(self._node_set(self._node_sets[name]))
            members.update(names)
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
        else:
            self.partitions[values["partitionname"]] = members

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
            if len(self.nodes) + len(names) > MAX_NODES:
                raise ValueError(f"the cluster is above the limit of {MAX_NODES:,} nodes")
            self._devices += len(names) * sum(gpus.values())
            if self._devices > MAX_DEVICES:
                raise ValueError(f"the cluster is above the limit of {MAX_DEVICES:,} devices")
            for name in names:
                if name in self.nodes:
                    raise ValueError(f"the node {quoted(name)} is listed twice")
                self.nodes[name] = SlurmNode(name, *build, line.source, line.number)
            for feature in filter(None, values.get("features", "").split(",")):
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
    try:
        return parse_count(values[key.lower()]) if key.lower() in values else default
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
