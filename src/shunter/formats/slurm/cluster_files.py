"""Telling Slurm's descriptions of a cluster apart, and reading `scontrol show nodes`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shunter.formats.clusters.builder import check_size
from shunter.formats.slurm.conf_lines import ConfReader
from shunter.formats.slurm.gres import gpus_by_kind
from shunter.formats.slurm.inventory import Inventory, SlurmNode, SlurmPartition
from shunter.formats.slurm.slurm_conf import read_slurm_conf
from shunter.formats.slurm.switches import read_topology
from shunter.formats.text.json_file import parse_json
from shunter.formats.text.text_file import blaming, read_text
from shunter.formats.text.values import parse_count
from shunter.model.errors import InputError

_TELLING_CHARACTERS = 2**18
_TEXT_LISTING = re.compile(r"^[^\n#]*?\bCPUTot=", re.MULTILINE)
_JSON_LISTING = re.compile(r'"real_memory"\s*:')
_CONF = re.compile(
    r"^[ \t]*+(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost)[ \t]*=|Include[ \t]+[^\s:])",
    re.IGNORECASE | re.MULTILINE,
)
_COMPANION = re.compile(
    r"^[ \t]*+(?:NodeName=\S++[ \t]++)?(?:Name|AutoDetect|SwitchName|BlockName)="
    r"|^- +(?:topology|cluster_default):",
    re.IGNORECASE | re.MULTILINE,
)

_COMMAND = "`scontrol show nodes`"
_RECORD_START = re.compile(r"^(?=NodeName=)", re.MULTILINE)
_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_PAIR = re.compile(r"(?<!\S)(\w++)=(\S*+)")
_JSON_KEYS = {
    "name": "NodeName",
    "cpus": "CPUTot",
    "effective_cpus": "CPUEfctv",
    "real_memory": "RealMemory",
    "specialized_memory": "MemSpecLimit",
    "gres": "Gres",
    "state": "State",
    "partitions": "Partitions",
    "features": "AvailableFeatures",
    "weight": "Weight",
}

_Record = tuple[int | None, Mapping[str, str]]
"""A node's first line, and its values under the names that the text gives them."""


def read_inventory(path: Path, text: str) -> Inventory | None:
    """None if the file is not Slurm's."""
    reader, head = ConfReader(), text[:_TELLING_CHARACTERS]
    if _JSON_LISTING.search(head):
        inventory = _parse_json_listing(text, path)
    elif _TEXT_LISTING.search(head):
        inventory = parse_text_listing(text, path)
    elif path.name != "slurm.conf" and _COMPANION.search(head):
        if not os.path.lexists(conf := path.with_name("slurm.conf")):
            raise InputError("this file declares no nodes; put slurm.conf beside it", path)
        if path.name not in ("gres.conf", "topology.conf", "topology.yaml"):
            raise InputError("this file declares no nodes; give slurm.conf", path)
        return read_inventory(conf, read_text(conf))
    elif path.name == "slurm.conf" or _CONF.search(head):
        inventory = read_slurm_conf(path, text, reader)
    else:
        return None
    inventory.switches = read_topology(path.parent, reader)
    inventory.notes += reader.notes
    return inventory


def parse_text_listing(text: str, source: Path | str) -> Inventory:
    return _inventory(_text_records(text), source)


def _parse_json_listing(text: str, source: Path) -> Inventory:
    document = parse_json(text, source, f"give the output of {_COMMAND}")
    try:
        records = [
            (None, {name: _spelt(node[key]) for key, name in _JSON_KEYS.items() if key in node})
            for node in document["nodes"]
        ]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise InputError(f"this is not the JSON of {_COMMAND}", source) from None
    return _inventory(records, source)


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        return str(value["number"])
    return ",".join(value) if isinstance(value, list) else str(value)


def _text_records(text: str) -> Iterator[_Record]:
    above, *records = _RECORD_START.split(text)
    line = 1 + above.count("\n")
    for record in records:
        # What an admin typed comes last, and may look like further keys.
        pairs = _PAIR.findall(_FREE_TEXT.split(record, 1)[0])
        yield line, dict(reversed(pairs))
        line += record.count("\n")


def _inventory(records: Iterable[_Record], source: Path | str) -> Inventory:
    inventory = Inventory(source, [])
    for number, (line, values) in enumerate(records, 1):
        with blaming(source, line, f"node {number}: "):
            check_size(number)
            inventory.nodes.append(_node(values, source, line))
        for name in _listed(values, "Partitions"):
            partition = inventory.partitions.setdefault(name, SlurmPartition(set(), {}))
            partition.nodes.add(values["NodeName"])
    return inventory


def _listed(values: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(it for it in values.get(key, "").split(",") if it not in ("", "(null)"))


def _node(values: Mapping[str, str], source: Path | str, line: int | None) -> SlurmNode:
    for key in ("NodeName", "CPUTot", "RealMemory", "State"):
        if key not in values:
            raise ValueError(f"it has no {key}; give the whole output of {_COMMAND}")
    return SlurmNode(
        values["NodeName"],
        gpus_by_kind(values.get("Gres", "")),
        parse_count(values.get("CPUEfctv", values["CPUTot"])),
        parse_count(values["RealMemory"]) - parse_count(values.get("MemSpecLimit", "0")),
        values["State"],
        source,
        line,
        _listed(values, "AvailableFeatures"),
        parse_count(values.get("Weight", "1")),
    )
