"""What a job held, from its TRES or from the columns that came before them."""

import re
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from shunter.formats.limits import MAX_NUMBER
from shunter.formats.slurm.gres import UNTYPED, gpus_by_kind, parse_gres
from shunter.formats.text.values import MULTIPLES
from shunter.model.errors import quoted
from shunter.model.limits import MAX_DEVICES, MAX_NODES

_REMEMBERED = 2**15
_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]*)?)([KMGTP?]?)")
_TIMES = MULTIPLES | {"?": 0}
_PER_CPU_FLAGS = (2**63, 2**31)
"""Slurm marks memory per CPU with the top bit, which some versions of sacct print."""
_ENERGY = re.compile(r"energy=[^,]*")
_GPU_BY_NUMBER = "7696487"
"""How some databases name `gpu` in AllocGRES."""


class Resources(NamedTuple):
    """What one job held."""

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


class _Gpus(NamedTuple):
    """How many GPUs, and of which kinds."""

    total: int
    kinds: tuple[str, ...]
    """The commonest first."""


class _Tres(NamedTuple):
    """The parts of a TRES list that a replay uses."""

    nodes: str
    cpus: str
    memory: str
    gpus: _Gpus
    shares_a_gpu: bool


def read_resources(
    nodes: str, cpus: str, memory: str, asked: str, got: str, asked_gres: str, got_gres: str
) -> Resources:
    """What was granted counts, as that is what others could not have. The request fills gaps."""
    if "energy=" in got:
        got = _ENERGY.sub("", got)  # The rest is the same for many jobs.
    return _resources(nodes, cpus, memory, asked, got, asked_gres, got_gres)


@lru_cache(maxsize=_REMEMBERED)
def _resources(
    nodes_text: str,
    cpus_text: str,
    memory_text: str,
    asked_tres: str,
    got_tres: str,
    asked_gres: str,
    got_gres: str,
) -> Resources:
    asked, got = _tres(asked_tres), _tres(got_tres)
    nodes_text = got.nodes or asked.nodes or nodes_text.partition("-")[0] or nodes_text
    nodes = _count("NNodes", nodes_text, MAX_NODES) or 1
    cpus = _count("NCPUS", got.cpus or asked.cpus or cpus_text, MAX_NUMBER)
    memory_mib = _memory_mib(got.memory or asked.memory or memory_text, nodes, cpus)
    asked_gpus = asked.gpus if asked.gpus.total else _old_gpus(asked_gres, nodes)
    got_gpus = got.gpus if got.gpus.total else _old_gpus(got_gres, 1)
    if (gpus := got_gpus.total or asked_gpus.total) > MAX_DEVICES:
        raise ValueError(f"{gpus:,} GPUs are above the limit of {MAX_DEVICES:,}")
    asked_kinds = asked_gpus.kinds or (_old_gpus(asked_gres, nodes).kinds if asked_gres else ())
    return Resources(
        gpus,
        nodes,
        cpus * 1000 // nodes,
        ceil(memory_mib / nodes),
        asked_kinds,
        (got_gpus.kinds or asked_kinds or ("",))[0],
        not gpus and (asked.shares_a_gpu or got.shares_a_gpu),
    )


@lru_cache(maxsize=_REMEMBERED)
def _tres(text: str) -> _Tres:
    try:
        counts = dict([item.split("=") for item in text.split(",") if item])
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a list of TRES such as cpu=8,gres/gpu=1") from None
    gres = tuple([item for item in counts.items() if item[0].startswith("gres/")])
    return _Tres(counts.get("node", ""), counts.get("cpu", ""), counts.get("mem", ""), *_gres(gres))


@lru_cache(maxsize=1024)
def _gres(items: tuple[tuple[str, str], ...]) -> tuple[_Gpus, bool]:
    """`gres/gpu` counts the typed ones again, and either form may stand alone."""
    by_kind, shares_a_gpu = dict[str, int](), False
    for name, count in items:
        # Other resources' amounts, such as gpumem's, need not be whole.
        [gres] = parse_gres(name + ":1")
        shares_a_gpu |= gres.name in ("shard", "mps")
        if gres.is_gpu:
            by_kind[gres.type] = _count(name, count, MAX_NUMBER)
    total = by_kind.pop("", 0)
    return _Gpus(max(total, sum(by_kind.values())), _kinds(by_kind)), shares_a_gpu


@lru_cache(maxsize=1024)
def _old_gpus(gres: str, nodes: int) -> _Gpus:
    """From ReqGRES, which counts for each node, or AllocGRES. TRES replaced both."""
    by_kind = gpus_by_kind(gres.replace(_GPU_BY_NUMBER, "gpu"))
    return _Gpus(sum(by_kind.values()) * (1 if "PER_JOB" in gres else nodes), _kinds(by_kind))


def _kinds(counts: dict[str, int]) -> tuple[str, ...]:
    ordered = sorted(counts, key=counts.__getitem__, reverse=True)
    return tuple(kind for kind in ordered if counts[kind] and kind != UNTYPED)


@lru_cache(maxsize=1024)
def _count(field: str, text: str, limit: float) -> int:
    """Without --noconvert, 2,048 is `2K`."""
    if not (match := _AMOUNT.fullmatch(text or "0")):
        raise ValueError(f"{field}: {quoted(text)} is not a count")
    if (count := round(float(match[1]) * _TIMES[match[2]])) > limit:
        raise ValueError(f"{field}: {quoted(text)} is above the limit of {limit:,.0f}")
    return count


@lru_cache(maxsize=_REMEMBERED)
def _memory_mib(text: str, nodes: int, cpus: int) -> float:
    """In all. An older ReqMem ends in `c` for each CPU or `n` for each node."""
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
