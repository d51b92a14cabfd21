"""This server as a cluster file."""

import os
from collections import Counter
from math import inf

import psutil
import yaml

from shunter.backends.local.hardware import amdgpu, nvml
from shunter.backends.local.hardware.gpus import Gpu, find_gpus, kinds_of
from shunter.backends.local.slurm_setting import short_host_name
from shunter.model.errors import InputError


def describe_server() -> str:
    """All its GPUs, whichever this shell may use. Raises InputError."""
    gpus = find_gpus(env={})
    if broken := next((gpu for gpu in gpus if gpu.fault), None):
        raise InputError(f"GPU {gpus.index(broken)} does not work: {broken.fault}")
    kinds = kinds_of(gpus)
    counts, files = Counter(kinds), list(zip(kinds, map(_device_file, gpus), strict=True))
    node: dict[str, object] = {
        "names": short_host_name(),
        "devices": dict(counts) or 0,
        "cpus": os.cpu_count(),
        "memory": f"{psutil.virtual_memory().total >> 20}M",
    }
    if gpus:
        node["device_files"] = [file for kind in counts for own, file in files if own == kind]
    return yaml.safe_dump({"nodes": [node]}, default_flow_style=None, sort_keys=False, width=inf)


def _device_file(gpu: Gpu) -> str:
    import pynvml

    if amdgpu.is_amd(gpu.uuid):
        card = next(each for each in amdgpu.cards() if each.uuid == gpu.uuid)
        return f"/dev/dri/renderD{card.facts['drm_render_minor']}"
    pynvml.nvmlInit()
    try:
        minor = nvml.Card("UUID", gpu.uuid).get("MinorNumber")
    finally:
        pynvml.nvmlShutdown()
    if minor is None:
        raise InputError(f"the driver gives the {gpu.kind} no device file, which Slurm needs")
    return f"/dev/nvidia{minor}"
