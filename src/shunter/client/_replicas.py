"""Whether ranks hold the same model, and whether their files hold the same tensors."""

from __future__ import annotations

import gc
import zipfile
import zlib
from functools import partial
from pathlib import Path

import torch

_NUMBERS_READ = 256
_FROZEN_BY_PYTHON = 10_000
"""Some versions keep a few hundred objects of their own from the collector."""


def parameters_digest() -> int | None:
    """Of this process's parameters and sharded tensors. None if `gc.freeze` hides them."""
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        return None
    gc.collect()
    tensors: dict[int, torch.Tensor] = {}
    for each in gc.get_objects():
        kind = type(each)
        if issubclass(kind, torch.optim.Optimizer):
            groups = vars(each).get("param_groups", ())
            tensors |= {id(it): it for group in groups for it in group["params"]}
        elif issubclass(kind, torch.nn.Parameter) or (
            issubclass(kind, torch.Tensor) and hasattr(kind, "to_local")
        ):
            tensors[id(each)] = each
    return sum(map(_digest, tensors.values()))


def _digest(tensor: torch.Tensor) -> int:
    with torch.no_grad():
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        try:
            # FSDP frees the storage of what it has gathered.
            if not local.untyped_storage().size():
                return 1
            head, total = local.flatten()[:_NUMBERS_READ].tolist(), local.sum(dtype=torch.float64)
            return zlib.crc32(repr((local.shape, head, total.item())).encode())
        except (RuntimeError, ValueError):
            # It is lazy, sparse or on no device.
            return 1


def content_digest(path: Path) -> int:
    """Of the tensors in a file of torch.save, whatever their devices, or of all of another file.

    It is 0 for one that holds nothing.
    """
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
        if any(part.filename.endswith("/data.pkl") for part in parts):
            parts = [part for part in parts if "/data/" in part.filename]
        return zlib.crc32(b"".join(b"%d," % part.CRC for part in parts))
    digest = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest = zlib.crc32(block, digest)
    return digest
