"""Accounting records without anything that names a person, a project or a machine."""

import re
from collections.abc import Callable, Iterable, Iterator

from shunter.formats.slurm.sacct.fields import FIELDS, Cells, RestOfName, Unreadable
from shunter.formats.slurm.sacct.ids import is_step
from shunter.formats.slurm.sacct.records import read_records

Rename = Callable[[str, str], str]
"""From a field of NAMED_FIELDS and its value to what stands for it. NodeList is a host list."""

NAMED_FIELDS = ("Cluster", "User", "Account", "Partition", "QOS", "JobName", "NodeList")

_NO_NAME = ("", "None assigned")
_USED_RESOURCE = re.compile(r"(cpu|mem|node|(PER_\w+:)?(gres[/:])?(gpu|7696487|shard|mps))\b")
_WITHHELD = "0|this line could not be read, so it was withheld\n"


def anonymised_lines(chunks: Iterable[bytes], source: object, rename: Rename) -> Iterator[str]:
    """Any sacct output as parsable text with a header, which replays as the original does.

    Only the fields that a replay uses are written, so comments and paths are not.
    """
    yield "|".join(FIELDS) + "\n"
    for _, record in read_records(chunks, source):
        if isinstance(record, RestOfName):
            continue
        if isinstance(record, Unreadable) or not _is_well_formed(record):
            yield _WITHHELD
        elif not is_step(record[0]):
            cells = (_cell(*pair, rename) for pair in zip(FIELDS, record, strict=True))
            yield "|".join(cells) + "\n"


def _is_well_formed(cells: Cells) -> bool:
    """Otherwise a piece of a job's name could pass as a field that is kept."""
    pairs = zip(FIELDS.values(), cells, strict=True)
    return bool(cells[0]) and all(field.shape.fullmatch(cell) for field, cell in pairs if cell)


def _cell(field: str, value: str, rename: Rename) -> str:
    if field in NAMED_FIELDS:
        return value if value in _NO_NAME else rename(field, value)
    if field == "State":
        return value.partition(" ")[0]  # The rest is the id of whoever cancelled it.
    if field.endswith("RES"):
        return ",".join(filter(_USED_RESOURCE.match, value.split(",")))
    return value
