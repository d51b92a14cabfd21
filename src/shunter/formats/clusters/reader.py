"""Reading a cluster, written inline or in a file."""

import os
import re
from collections import Counter
from pathlib import Path

from shunter.formats.clusters.builder import ClusterBuilder
from shunter.formats.clusters.kubernetes_nodes import is_node_list, parse_node_list
from shunter.formats.slurm.cluster_files import read_inventory
from shunter.formats.text.table import Column, find_table, incomplete_header, number_column
from shunter.formats.text.text_file import blaming, check_rows, read_text
from shunter.formats.text.values import parse_count, parse_memory_mib
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError, quoted

_NODE_LISTS: dict[tuple[str, ...], tuple[Column, ...]] = {
    ("sn", "cpu_milli", "memory_mib", "gpu", "model"): (
        Column("sn"),
        Column("model", default="gpu"),
        number_column("gpu", parse_count),
        number_column("cpu_milli", parse_count),
        number_column("memory_mib", parse_memory_mib),
    ),
    ("machineId", "number of GPUs"): (
        Column("machineId"),
        Column("", default="gpu"),  # It names no kinds.
        number_column("number of GPUs", parse_count),
    ),
}
"""Alibaba's and Philly's. Each gives a name, a kind, GPUs, and perhaps CPUs and memory."""
_INLINE_GROUP = re.compile(r"\s*([^=\s]+)\s*=\s*(\d{1,18})\s*[xX\u00d7]\s*(\d{1,18})\s*")
_INLINE_FORM = "KIND=NODESxDEVICES, such as v100=3x4,k80=2x8"


def read_cluster(text: str) -> Cluster:
    """`text` is a file's path, or `KIND=NODESxDEVICES,...`."""
    # Unlike Path.exists, this takes an inline cluster that is too long to be a file's name.
    if os.path.lexists(text):
        return _read_file(Path(text))
    if "=" not in text:
        raise InputError(f"no such file; give a cluster file, or {_INLINE_FORM}", text)
    with blaming(f"cluster {quoted(text)}"):
        return _parse_inline(text)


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
    if found := find_table(text, path, _NODE_LISTS):
        required, table = found
        builder = ClusterBuilder()
        for line, (name, kind, gpus, *sizes) in table.rows(_NODE_LISTS[required]):
            with blaming(path, line):
                builder.add([name], [(kind, gpus)], *sizes)
        with blaming(path, table.header_line):
            return builder.build()
    if {".csv", ".tsv"} & set(map(str.lower, path.suffixes)):
        headers = " or ".join(repr(",".join(required)) for required in _NODE_LISTS)
        raise incomplete_header(text, path, _NODE_LISTS) or InputError(
            f"not a known node list; the header must name {headers}", path
        )
    # Only this path pays for importing YAML and pydantic.
    from shunter.formats.clusters.cluster_file import parse_cluster_file

    return parse_cluster_file(text, path)
