"""Job ids: steps `71.0`, array tasks `71_3`, whole arrays `71_[4-9%2]` and components `71+1`."""

import re
from itertools import chain

from shunter.formats.slurm.sacct.fields import FIELDS
from shunter.model.errors import quoted

_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_MASK = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)
_ID = FIELDS["JobID"].shape


def is_step(id: str) -> bool:
    """Raises ValueError for what is no id at all."""
    if id.isdigit():
        return False
    if not (match := _ID.fullmatch(id)):
        raise ValueError(f"JobID: {quoted(id)} is not a job's id")
    return bool(match["step"])


def task_ids(id: str, most: int) -> list[str] | None:
    """Those of an unexpanded array. None if there are too many, or sacct cut the list short."""
    parent, _, rest = id.partition("_[")
    tasks = rest.removesuffix("]").partition("%")[0]
    if not rest.endswith("]"):
        return None
    if _MASK.fullmatch(tasks):
        mask = int(tasks, 16)
        if mask.bit_count() > most:
            return None
        return [f"{parent}_{n}" for n, bit in enumerate(f"{mask:b}"[::-1]) if bit == "1"] or None
    ranges = []
    for match in map(_TASKS.fullmatch, tasks.split(",")):
        if not match:
            return None
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if not 0 < sum(map(len, ranges)) <= most:
        return None
    return [f"{parent}_{task}" for task in chain(*ranges)]
