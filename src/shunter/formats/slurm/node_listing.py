"""The output of `scontrol show nodes`, as text or as JSON."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shunter.formats.slurm.gres import gpus_by_kind
from shunter.formats.slurm.inventory import Inventory, SlurmNode
from shunter.formats.text.json_file import parse_json
from shunter.formats.text.values import parse_count
from shunter.model.errors import InputError
from shunter.model.limits import MAX_NODES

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
}

_Record = tuple[int | None, Mapping[str, str]]
"""A node's first line, and its values under the names that the text gives them."""


def parse_text_listing(text: str, source: Path | str) -> Inventory:
    return _inventory(_text_records(text), source)


def parse_json_listing(text: str, source: Path) -> Inventory:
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
    inventory, partitions = Inventory(source, []), set()
    for number, (line, values) in enumerate(records, 1):
        try:
            if number > MAX_NODES:
                raise ValueError(f"the cluster is above the limit of {MAX_NODES:,} nodes")
            inventory.nodes.append(_node(values, source, line))
        except ValueError as error:
            raise InputError(f"node {number}: {error}", source, line) from None
        if names := set(values.get("Partitions", "").split(",")) - {"", "(null)"}:
            partitions |= names
            inventory.in_partitions.add(values["NodeName"])
    inventory.partitions = len(partitions)
    return inventory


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
    )
