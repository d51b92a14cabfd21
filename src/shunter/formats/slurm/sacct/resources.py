"""What a job held, from its TRES or from the columns that came before them."""

import re
from collections import Counter
from functools import lru_cache
from math import ceil
from sys import intern
from typing import NamedTuple

from shunter.backends.slurm.spelling.gres import UNTYPED, gpus_by_kind
from shunter.formats.limits import MAX_DEVICES, MAX_NODES, MAX_NUMBER
from shunter.model.errors import quoted

_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?)([KMGTP?]?)")
_TIMES = {unit: 1024**power for power, unit in enumerate("KMGTP", 1)} | {"": 1, "?": 0}
_PER_CPU_FLAGS = (2**63, 2**31)
"""Slurm marks memory per CPU with the top bit, which some versions of sacct print."""
_SHARE_OF_A_GPU = re.compile(r"\b(shard|mps)\b")
_SCOPE = re.compile(r"\bPER_[A-Z]+:|\bgres[:/]")
_GPU_BY_NUMBER = "7696487"
"""How AllocGRES named `gpu` before Slurm 17.11."""


class Resources(NamedTuple):
    gpus: int
    """In all."""
    nodes: int
    cpu_milli: int
    """On each node, as is the memory."""
    memory_mib: int
    asked_kinds: tuple[str, ...]
    got_kind: str
    """The commonest, if it got several. Empty if none was recorded."""
    shares_a_gpu: bool


@lru_cache(maxsize=2**14)
def read_resources(
    nodes_text: str,
    cpus_text: str,
    memory_text: str,
    asked_tres: str,
    got_tres: str,
    asked_gres: str,
    got_gres: str,
) -> Resources:
    """What was granted counts, as that is what others could not have. The request fills gaps."""
    asked, got = _tres(asked_tres), _tres(got_tres)
    held = asked | got
    nodes = _count("NNodes", held.get("node") or nodes_text.partition("-")[0], MAX_NODES) or 1
    cpus = _count("NCPUS", held.get("cpu") or cpus_text, MAX_NUMBER)
    memory_mib = _memory_mib(held.get("mem") or memory_text, nodes, cpus)
    asked_gpus = _gpus(asked) or _old_gpus(asked_gres, 1 if "PER_JOB" in asked_gres else nodes)
    got_gpus = _gpus(got) or _old_gpus(got_gres, 1)
    if (gpus := (got_gpus or asked_gpus).total()) > MAX_DEVICES:
        raise ValueError(f"{gpus:,} GPUs are above the limit of {MAX_DEVICES:,}")
    asked_kinds = _kinds(asked_gpus)
    return Resources(
        gpus,
        nodes,
        cpus * 1000 // nodes,
        ceil(memory_mib / nodes),
        asked_kinds,
        (_kinds(got_gpus) or asked_kinds or ("",))[0],
        not gpus and bool(_SHARE_OF_A_GPU.search(f"{asked_tres} {got_tres} {asked_gres}")),
    )


def _tres(text: str) -> dict[str, str]:
    try:
        return dict(item.split("=") for item in text.split(",") if item)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a list of TRES such as cpu=8,gres/gpu=1") from None


def _gpus(tres: dict[str, str]) -> Counter[str]:
    """`gres/gpu` counts the typed ones again, and either form may stand alone."""
    gpus: Counter[str] = Counter()
    for name, count in tres.items():
        if name.startswith("gres/gpu:"):
            gpus[name.removeprefix("gres/gpu:")] = _count(name, count, MAX_NUMBER)
    if "gres/gpu" in tres:
        gpus[UNTYPED] += _count("gres/gpu", tres["gres/gpu"], MAX_NUMBER) - gpus.total()
    return +gpus


def _old_gpus(gres: str, times: int) -> Counter[str]:
    if not gres:
        return Counter()
    by_kind = gpus_by_kind(_SCOPE.sub("", gres).replace(_GPU_BY_NUMBER, "gpu"))
    return Counter({kind: count * times for kind, count in by_kind.items()})


def _kinds(gpus: Counter[str]) -> tuple[str, ...]:
    return tuple(intern(kind) for kind, _ in gpus.most_common() if kind != UNTYPED)


def _count(field: str, text: str, limit: float) -> int:
    """Without --noconvert, 2,048 is `2K`."""
    if not (match := _AMOUNT.fullmatch(text or "0")):
        raise ValueError(f"{field}: {quoted(text)} is not a count")
    if (count := round(float(match[1]) * _TIMES[match[2]])) > limit:
        raise ValueError(f"{field}: {quoted(text)} is above the limit of {limit:,.0f}")
    return count


def _memory_mib(text: str, nodes: int, cpus: int) -> float:
    """In all. Before Slurm 21.08, ReqMem ended in `c` for each CPU or `n` for each node."""
    if not (match := _AMOUNT.fullmatch(text.rstrip("cn") or "0")):
        raise ValueError(f"{quoted(text)} is not an amount of memory")
    amount, unit = match[1], match[2] or "M"
    if unit == "M" and amount.isdigit() and text.endswith(("c", "n")):
        for flag in _PER_CPU_FLAGS:
            if flag <= int(amount) < 2 * flag:
                return (int(amount) - flag) * cpus
    mib = float(amount) * _TIMES[unit] / _TIMES["M"] * {"c": cpus, "n": nodes}.get(text[-1:], 1)
    if mib > MAX_NUMBER:
        raise ValueError(f"{quoted(text)} is above the limit of {MAX_NUMBER:,.0f} MiB")
    return mib
