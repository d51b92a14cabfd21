"""What a model is called with."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from shunter.model.errors import InputError

_TYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool")
_SPECIFICATION = re.compile(r"([1-9]\d{0,11}(?:[x,][1-9]\d{0,11})*)(?::(\w+))?")


class Input(NamedTuple):
    """One argument of the model, for one sample."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    def batch_of_one(self) -> torch.Tensor:
        dtype = getattr(torch, self.dtype)
        # One is a valid token, a mask that hides nothing, and seldom the padding.
        fill = torch.randn if dtype.is_floating_point else torch.ones
        return fill((1, *self.shape), dtype=dtype)


def parse_input(text: str) -> Input:
    match = _SPECIFICATION.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise InputError(f"{text!r} is not the shape of a sample, such as 3x224x224 or 128:int64")
    shape, dtype = match.groups("float32")
    if dtype not in _TYPES:
        raise InputError(f"there is no input type {dtype!r}; choose from {', '.join(_TYPES)}")
    return Input(tuple(map(int, re.split("[x,]", shape))), dtype)


class InputBatch(NamedTuple):
    """A model's arguments. The first dimension of the first tensor counts the samples."""

    positional: Sequence[Any]
    named: Mapping[str, Any]

    @classmethod
    def of(cls, example: object) -> "InputBatch":
        if isinstance(example, Mapping):
            batch = cls((), dict(example))
        else:
            batch = cls(tuple(example) if isinstance(example, tuple | list) else (example,), {})
        if not batch._tensors() or not batch.size:
            raise InputError("the example inputs hold no tensor with a sample in it")
        return batch

    @property
    def size(self) -> int:
        return len(self._tensors()[0])

    @property
    def numbers_per_sample(self) -> int:
        size = self.size
        return sum(tensor.numel() for tensor in self._tensors() if len(tensor) == size) // size

    def resized(self, size: int, device: torch.device) -> "InputBatch":
        old_size = self.size

        def resize(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.ndim and len(tensor) == old_size:
                tensor = tensor[torch.arange(size, device=tensor.device) % old_size]
            return tensor.detach().to(device)

        return InputBatch(*tree_map_only(torch.Tensor, resize, tuple(self)))

    def describe(self) -> str:
        """Each tensor without its batch dimension, as `parse_input` reads it."""
        return " and ".join(
            f"{'x'.join(map(str, tensor.shape[1:])) or 1}:{str(tensor.dtype).split('.')[-1]}"
            for tensor in self._tensors()
        )

    def _tensors(self) -> list[torch.Tensor]:
        leaves = tree_leaves(tuple(self))
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim]
