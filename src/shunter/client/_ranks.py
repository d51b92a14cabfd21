"""Agreement among the ranks of torch.distributed, which a signal reaches at different steps."""

import gc
from functools import cache
from pathlib import Path
from zlib import crc32

import torch
from torch import distributed

from shunter.client import _shards
from shunter.client._files import Write, move, replace

_SHARDED = frozenset(
    {"DTensor", "ShardedTensor", "FullyShardedDataParallel", "ZeroRedundancyOptimizer"}
)


def on_any_rank(flags: list[bool]) -> list[bool]:
    return [bool(vote) for vote in _most(flags)]


def save_together(path: str, write: Write) -> None:
    """It returns only when the save is whole, as a launcher ends all ranks once one has exited."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    last = _shards.read_index(path) if rank == 0 else None
    is_sharded, save = _most([ranks > 1 and _has_sharded_state(), last[0] + 1 if last else 1])
    if not is_sharded:
        if rank == 0:
            replace(path, write)
    else:
        replace(own := _shards.shard_path(path, save, rank), write)
        is_sharded = _needs_every_file(own)
        if rank == 0 and is_sharded:
            replace(path, lambda file: file.write(_shards.index(save, ranks)))
        elif rank == 0:
            move(own, path)
    if rank == 0:
        _shards.remove_other_saves(path, save if is_sharded else None)
    _most([0])


def _has_sharded_state() -> bool:
    """What `write` will save cannot be seen, so this asks of all that the process holds."""
    kinds = set(map(type, gc.get_objects()))
    return any(kind.__name__ in _SHARDED and kind.__module__.startswith("torch.") for kind in kinds)


def _needs_every_file(own: Path) -> bool:
    """Not if the script has gathered its state: the others then have copies, or next to nothing."""
    size = own.stat().st_size
    has_shards, largest, least = _most([_shards.holds_shards(own), size, -size])
    if has_shards or largest > 2 * -least:
        return bool(has_shards or _most([distributed.get_rank() > 0 and size == largest])[0])
    digest = 0
    with own.open("rb") as file:
        while block := file.read(1 << 24):
            digest = crc32(block, digest)
    return sum(_most([digest, -digest])) != 0


def _most(numbers: list[bool] | list[int]) -> list[int]:
    votes = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    distributed.all_reduce(votes, distributed.ReduceOp.MAX, group=_group())
    return list(votes.tolist())


@cache
def _group() -> object:
    """On the CPU, so that reading the answer does not wait for a GPU."""
    return distributed.new_group(backend="gloo")
