"""Generic resources: a node's `gpu:a100:4(S:0-1),shard:16`, or a job's `gres/gpu:a100=2`."""

import re
from collections import Counter
from math import ceil
from typing import NamedTuple

from shunter.formats.text.values import MULTIPLES
from shunter.model.errors import quoted

UNTYPED = "gpu"
"""The kind of a GPU whose type Slurm was not told."""

_BRACKETED = re.compile(r"\([^()]*\)")
_DECORATION = re.compile(r"^(?:PER_[A-Z]+:)?(?:gres[:/])?|:no_consume")
_SHARES = re.compile(r"(?<![^,])((?:shard|mps):[^,()]*)(?:\(([^()]*)\))?")
_COUNT = re.compile(r"([0-9]{1,18})([kmgtp]?)", re.IGNORECASE)


class Gres(NamedTuple):
    """So many of one resource."""

    name: str
    type: str
    """Empty if it has none."""
    amount: int

    @property
    def is_gpu(self) -> bool:
        return self.name.lower() == "gpu"


def parse_gres(text: str) -> list[Gres]:
    """Raises ValueError with the cause. `(null)` is none."""
    entries = _BRACKETED.sub("", text.replace(":(null)", "")).split(",")
    return [_one(entry) for entry in entries if entry.strip()]


def gpus_by_kind(text: str) -> dict[str, int]:
    """In the order written. Shards and MPS are shares of these GPUs, so they add none."""
    counts: Counter[str] = Counter()
    for gres in parse_gres(text):
        if gres.is_gpu and gres.amount:
            counts[gres.type or UNTYPED] += gres.amount
    return dict(counts)


def shared_gpus(offered: str, used: str) -> dict[str, int]:
    """By kind, the GPUs on which a shard or MPS is in use, which no job can then have whole."""
    gpus, counts = gpus_by_kind(offered), Counter[str]()
    totals = {each.name: each.amount for each in parse_gres(offered)}
    for entry, detail in _SHARES.findall(used.replace(":(null)", "")):
        share = _one(entry)
        kind = share.type if share.type in gpus else next(iter(gpus), UNTYPED)
        if "/" in detail.replace("N/A", ""):
            counts[kind] += len(re.findall(r"(?<![0-9])[1-9][0-9]*/", detail))
        else:
            # Older versions give only the sum.
            counts[kind] += ceil(share.amount * gpus.get(kind, 0) / (totals.get(share.name) or 1))
    return counts


def parse_gres_count(text: str) -> int:
    if not (match := _COUNT.fullmatch(text)):
        raise ValueError(f"{quoted(text)} is not a count such as 4 or 2K")
    return int(match[1]) * MULTIPLES[match[2].upper()]


def split_gres(entry: str) -> list[str]:
    """One resource's name, and then its type and count as far as they are given."""
    return re.split("[:=]", _DECORATION.sub("", entry.strip()))


def _one(entry: str) -> Gres:
    name, *rest = split_gres(entry)
    counted = bool(rest) and (len(rest) > 1 or bool(_COUNT.fullmatch(rest[-1])))
    types = rest[:-1] if counted else rest
    if len(types) > 1 or not all(re.fullmatch(r"\w[^()]*", each) for each in (name, *types)):
        raise ValueError(f"{quoted(entry)} is not NAME[:TYPE][:COUNT]")
    return Gres(name, "".join(types), parse_gres_count(rest[-1]) if counted else 1)
