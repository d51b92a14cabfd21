"""The NVIDIA GPUs that this process may hand out."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from shunter.formats.jobs.values import ANY_GPU

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "quadro"})
_VARIANTS = frozenset({"ti", "super", "ada"})


class Gpu(NamedTuple):
    """One GPU, as its driver describes it."""

    kind: str
    uuid: str
    memory_mib: int | None = None


def find_gpus() -> list[Gpu]:
    """Empty on a machine without a driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        by_index = [_describe(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = by_index if inherited is None else _select(by_index, inherited)
    return [gpu for gpu in dict.fromkeys(visible) if gpu]


def kind_of(product: str) -> str:
    """The words up to the model number: `h100` for NVIDIA H100 80GB HBM3."""
    words = [word for word in re.findall(r"[a-z0-9]+", product.lower()) if word not in _BRANDS]
    for place, word in enumerate(words, 1):
        if not word.isalpha():
            return "".join(words[:place] + [rest for rest in words[place:] if rest in _VARIANTS])
    return "".join(words) or ANY_GPU


def _describe(index: int) -> Gpu | None:
    """None for a GPU that is lost, or that a container or cgroup withholds."""
    import pynvml

    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        try:
            kind = kind_of(pynvml.nvmlDeviceGetName(handle))
        except UnicodeDecodeError:
            # Some drivers under WSL garble the name of a GPU that works.
            kind = ANY_GPU
    except pynvml.NVMLError:
        return None
    try:
        return Gpu(kind, uuid, pynvml.nvmlDeviceGetMemoryInfo(handle).total >> 20)
    except pynvml.NVMLError:
        # A GPU that shares the host's memory states none of its own.
        return Gpu(kind, uuid)


def _select(by_index: list[Gpu | None], names: str) -> Iterator[Gpu | None]:
    """As CUDA reads its variable: indexes or UUID prefixes, up to the first that is invalid."""
    for name in map(str.strip, names.split(",")):
        if name.isdecimal():
            matches = by_index[int(name) : int(name) + 1]
        else:
            matches = [gpu for gpu in by_index if gpu and name and gpu.uuid.startswith(name)]
        if len(matches) != 1:
            return
        yield matches[0]
