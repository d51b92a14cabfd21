"""Agreement among the ranks of torch.distributed, which a signal reaches at different steps."""

from functools import cache
from pathlib import Path

import torch
from torch import distributed

from shunter.client import _shards
from shunter.client._files import Write, move, replace


def on_any_rank(flags: list[bool]) -> list[bool]:
    return [bool(vote) for vote in _most(flags)]


def save_together(path: str, write: Write, is_sharded: bool) -> None:
    """It returns only when the save is whole, as a launcher ends all ranks once one has exited."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    last = _shards.read_index(path) if rank == 0 else None
    (save,) = _most([last[0] + 1 if last else 1])
    own = _shards.shard_path(path, save, rank)
    first = Path(f"{path}.first")
    if rank == 0:
        replace(first, write)
    elif is_sharded:
        replace(own, write)
    # Only what the first has written can tell that the others hold parts of it.
    if not is_sharded and on_any_rank([rank == 0 and ranks > 1 and _shards.holds_shards(first)])[0]:
        is_sharded = True
        if rank > 0:
            replace(own, write)
    _most([0])
    if rank == 0:
        if is_sharded:
            move(first, own)
            replace(path, lambda file: file.write(_shards.index(save, ranks)))
        else:
            move(first, path)
        _shards.remove_other_saves(path, save if is_sharded else None)
    _most([0])


def _most(numbers: list[bool] | list[int]) -> list[int]:
    votes = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    distributed.all_reduce(votes, distributed.ReduceOp.MAX, group=_group())
    return list(votes.tolist())


@cache
def _group() -> object:
    """On the CPU, so that reading the answer does not wait for a GPU."""
    return distributed.new_group(backend="gloo")
