"""Finds a kind's datasheet, however the kind is spelled."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from shunter.model.cluster import Cluster
from shunter.model.gpu_names import accepts, parse_gpu_name
from shunter.model.references import Datasheet

_BRANDS = re.compile(r"nvidia|tesla|geforce|quadro|(?<!titan)rtx|gtx")
_WORD = re.compile(r"[^\W_]+")
_EIGHTHS_OF_MEMORY = {1: 1, 2: 2, 3: 4, 4: 4, 7: 8}
"""By a MIG device's compute slices."""
_SLICE_SHARE = 1 / 8

SOME_CPU = Datasheet(0.8, None, 60.0, 65_536, "a mid-range CPU")
SOME_GPU = Datasheet(20.0, 300.0, 1500.0, 40_960, "a recent GPU", 150.0, link_gb_s=300.0)
"""These stand in for a kind that has none."""


def find_datasheet(kind: str, sheets: Mapping[str, Datasheet]) -> tuple[str, Datasheet] | None:
    """With its name. A MIG device gets its share of the whole GPU's, unless it has its own."""
    if kind.lower() in sheets:
        return kind.lower(), sheets[kind.lower()]
    parts = parse_gpu_name(kind)
    if not parts.mig:
        is_plain = parts.family in sheets and not parts.rest
        name = _most_specific(parts.variant if is_plain else f"{parts.variant} {kind}", sheets)
        return (name, sheets[name]) if name else None
    slices, memory_gb = parts.mig
    whole_gb = parts.memory_gb or memory_gb * 8 // _EIGHTHS_OF_MEMORY.get(slices, slices or 1)
    if not (name := _most_specific(parts._replace(memory_gb=whole_gb).variant, sheets)):
        return None
    return f"{name}-mig-{slices}g.{memory_gb}gb", _part_of(sheets[name], slices, memory_gb)


def memory_by_kind(cluster: Cluster, sheets: Mapping[str, Datasheet]) -> dict[str, int | None]:
    """What the devices themselves state, or else the most that their datasheets allow."""
    return {
        kind: cluster.device_memory_mib.get(kind) or most_memory_mib(kind, sheets, cluster.devices)
        for kind in cluster.devices
    }


def most_memory_mib(
    kind: str, sheets: Mapping[str, Datasheet], beside: Iterable[str] = ()
) -> int | None:
    """Of all that it may be. A site's `a100` may have 80 GB, unless an `a100-80gb` is beside it."""
    parts, found = parse_gpu_name(kind), find_datasheet(kind, sheets)
    if not found or parts.rest or parts.key != parse_gpu_name(found[0]).key:
        return None
    is_told_apart = any(
        parse_gpu_name(it).memory_gb and accepts(kind, it) for it in beside if it != kind
    )
    sizes = (
        it.memory_mib for name, it in sheets.items() if accepts(kind, name) and not is_told_apart
    )
    stated_mib = parts.memory_gb * 1024 * (not parts.mig)
    return max(found[1].memory_mib, stated_mib, *sizes)


def _part_of(whole: Datasheet, slices: int, memory_gb: int) -> Datasheet:
    share = min(max(slices, 1) * (whole.slice_share or _SLICE_SHARE), 1.0)
    rates = {
        name: rate * share
        for name, rate in whole._asdict().items()
        if name.endswith("_tflops") and rate
    }
    memory_mib = min(max(memory_gb, 1) * 1024, whole.memory_mib)
    return whole._replace(
        **rates,
        bandwidth_gb_s=whole.bandwidth_gb_s * memory_mib / whole.memory_mib,
        memory_mib=memory_mib,
        link_gb_s=None,
        origin=f"a {slices}g.{memory_gb}gb slice, from what is {whole.origin}",
    )


def _most_specific(text: str, sheets: Mapping[str, Datasheet]) -> str | None:
    """The longest name whose words all occur in the text."""
    if text in sheets:
        return text
    text = _BRANDS.sub(" ", text.lower())
    return max((name for name in sheets if _pattern(name).match(text)), key=len, default=None)


@lru_cache(maxsize=1024)
def _pattern(sheet: str) -> re.Pattern[str]:
    words = _WORD.findall(_BRANDS.sub(" ", sheet.lower())) or [re.escape(sheet)]
    # An A10 is not an A100, nor an L4 an L40, but cpu16 is a CPU.
    ends = (r"(?:ti|super|d)*(?![a-z\d])" if word[-1].isdigit() else "" for word in words)
    parts = (rf"(?=.*(?<![a-z\d]){word}{end})" for word, end in zip(words, ends, strict=True))
    return re.compile("".join(parts))
