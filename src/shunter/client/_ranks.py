"""Agreement among the ranks of torch.distributed, which a signal reaches at different steps."""

from functools import cache

import torch
from torch import distributed


def is_first() -> bool:
    return bool(distributed.get_rank() == 0)


def on_any_rank(flags: list[bool]) -> list[bool]:
    votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
    distributed.all_reduce(votes, distributed.ReduceOp.MAX, group=_group())
    return [bool(vote) for vote in votes.tolist()]


@cache
def _group() -> object:
    """On the CPU, so that reading the answer does not wait for a GPU."""
    return distributed.new_group(backend="gloo")
