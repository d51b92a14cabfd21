"""The GPUs that this process may hand out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from math import ceil, isclose
from pathlib import Path
from typing import NamedTuple

from shunter.backends.local.hardware import amdgpu, nvml, sysfs
from shunter.formats.jobs.values import ANY_GPU
from shunter.model.errors import InputError
from shunter.model.gpu_names import parse_gpu_name

_ECC_SHARE = 0.15
"""Of its memory, which the same product states less of with error correction on."""


class Gpu(NamedTuple):
    """One GPU, as its driver describes it."""

    kind: str
    uuid: str
    memory_mib: int | None = None
    fault: str = ""
    """Why it did not answer. It keeps its place, so that the others keep their numbers."""


def find_gpus(bus: Path | None = None, env: Mapping[str, str] = os.environ) -> list[Gpu]:
    """Empty on a machine without a driver. One that is there but fails is refused."""
    if (inherited := env.get("CUDA_VISIBLE_DEVICES")) == "":
        return []
    nvidia = _nvidia_gpus(bus)
    visible = list(nvidia if inherited is None else _select(nvidia, inherited))
    # A job that names no kind may be built for CUDA, and would fail on the display's GPU.
    if "HIP_VISIBLE_DEVICES" in env or not (nvidia or sysfs.has_nvidia_gpu(bus)):
        visible += _amd_gpus(env)
    gpus = [gpu for gpu in dict.fromkeys(visible) if gpu]
    usual = next((gpu for gpu in gpus if not gpu.fault), Gpu(ANY_GPU, ""))
    return [gpu if gpu.kind else usual._replace(uuid=gpu.uuid, fault=gpu.fault) for gpu in gpus]


def kinds_of(gpus: Sequence[Gpu]) -> list[str]:
    """Those of one product but unlike memory are kinds of their own: `rtx3080-10gb`, `-12gb`."""

    def named(gpu: Gpu) -> str:
        sizes = [each.memory_mib or 0 for each in gpus if each.kind == gpu.kind]
        alike = [size for size in sizes if isclose(size, gpu.memory_mib or 0, rel_tol=_ECC_SHARE)]
        is_plain = len(alike) == len(sizes) or not all(sizes)
        return gpu.kind if is_plain else f"{gpu.kind}-{ceil(max(alike) / 1024)}gb"

    return [named(gpu) for gpu in gpus]


def kind_of(product: str) -> str:
    """`h100` for NVIDIA H100 80GB HBM3, and `h100-pcie` for NVIDIA H100 PCIe."""
    return parse_gpu_name(product).variant or ANY_GPU


def _nvidia_gpus(bus: Path | None) -> list[Gpu | None]:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return [_describe(index, card) for index, card in enumerate(nvml.cards())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        code = nvml.code_of(error)
        is_absent = code == nvml.DRIVER_NOT_LOADED and not sysfs.has_nvidia_gpu(bus)
        if is_absent or code in (0, nvml.LIBRARY_NOT_FOUND):
            return []
        raise InputError(
            f"the NVIDIA driver does not work ({error}), so jobs would run without their GPUs;"
            " a reboot often mends that. To do without GPUs, set CUDA_VISIBLE_DEVICES to nothing"
        ) from None


def _amd_gpus(env: Mapping[str, str]) -> list[Gpu | None]:
    """ROCm's variable chooses first. HIP's, or else CUDA's, chooses among what that leaves."""
    is_named = "HIP_VISIBLE_DEVICES" in env
    gpus = [
        Gpu(kind_of(card.product()), card.uuid, card.total_mib(), card.obstacle())
        if is_named or not card.is_integrated()
        else None
        for card in amdgpu.cards()
    ]
    for name in ("ROCR_VISIBLE_DEVICES", f"{'HIP' if is_named else 'CUDA'}_VISIBLE_DEVICES"):
        if (names := env.get(name)) is not None:
            gpus = list(_select(gpus, names.lower().replace("gpu-", "GPU-")))
    return gpus


def _describe(index: int, card: nvml.Card) -> Gpu | None:
    if nvml.is_withheld(card):
        return None
    uuid, product, memory = card.get("UUID"), card.get("Name"), card.get("MemoryInfo")
    kind = kind_of(product) if product else ""
    if not uuid:
        return Gpu(kind, f"GPU-unknown-{index}", fault=card.fault or f"NVML says: {card.error}")
    # A GPU that shares the host's memory states none of its own.
    return Gpu(
        kind or ("" if card.fault else ANY_GPU), uuid, memory and memory.total >> 20, card.fault
    )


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
