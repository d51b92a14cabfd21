"""Reading a cluster, written inline or in a file."""

import os
import re
from collections import Counter
from pathlib import Path

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.clusters.kubernetes_nodes import is_node_list, parse_node_list
from shunter.formats.slurm.cluster_files import read_inventory
from shunter.formats.text.headers import find_header, incomplete_header
from shunter.formats.text.table import Table
from shunter.formats.text.text_file import check_rows, read_text
from shunter.formats.text.values import quoted
from shunter.formats.traces import alibaba, philly
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError

_NODE_LISTS = {
    "alibaba": (alibaba.REQUIRED_FOR_NODES, alibaba.add_nodes),
    "philly": (philly.REQUIRED_FOR_NODES, philly.add_nodes),
}
_INLINE_GROUP = re.compile(r"\s*([^=\s]+)\s*=\s*(\d{1,18})\s*[xX\u00d7]\s*(\d{1,18})\s*")
_INLINE_FORM = "KIND=NODESxDEVICES, such as v100=3x4,k80=2x8"


def read_cluster(text: str) -> Cluster:
    """`text` is a file's path, or `KIND=NODESxDEVICES,...`."""
    # Unlike Path.exists, this takes an inline cluster that is too long to be a file's name.
    if os.path.lexists(text):
        return _read_file(Path(text))
    if "=" not in text:
        raise InputError(f"no such file; give a cluster file, or {_INLINE_FORM}", text)
    try:
        return _parse_inline(text)
    except ValueError as error:
        raise InputError(str(error), f"cluster {quoted(text)}") from None


def _parse_inline(text: str) -> Cluster:
    builder = ClusterBuilder()
    named: Counter[str] = Counter()
    for group in filter(str.strip, text.split(",")):
        if not (match := _INLINE_GROUP.fullmatch(group)):
            raise ValueError(f"{quoted(group)} is not {_INLINE_FORM}")
        kind, nodes, devices = builder.kind(match[1]), int(match[2]), int(match[3])
        if not nodes or not devices:
            raise ValueError(f"{quoted(group)} needs at least one node and one device")
        numbers = range(named[kind], named[kind] + nodes)
        builder.add((f"{kind}-{number}" for number in numbers), [(kind, devices)])
        named[kind] += nodes
    return builder.build()


def _read_file(path: Path) -> Cluster:
    if path.is_dir() and os.path.lexists(path / "slurm.conf"):
        path /= "slurm.conf"
    text = read_text(path)
    if is_node_list(text):
        return parse_node_list(text, path)
    if inventory := read_inventory(path, text):
        return inventory.cluster()
    check_rows(text, path)
    layouts = {name: required for name, (required, _) in _NODE_LISTS.items()}
    if header := find_header(text, layouts):
        name, line = header
        table, builder = Table(text, path, line), ClusterBuilder()
        _NODE_LISTS[name][1](table, builder)
        with table.blaming(line):
            return builder.build()
    if {".csv", ".tsv"} & set(map(str.lower, path.suffixes)):
        headers = " or ".join(repr(",".join(required)) for required in layouts.values())
        raise incomplete_header(text, path, layouts) or InputError(
            f"not a known node list; the header must name {headers}", path
        )
    # Only this path pays for importing YAML and pydantic.
    from shunter.formats.clusters.cluster_file import parse_cluster_file

    return parse_cluster_file(text, path)
