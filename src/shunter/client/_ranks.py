"""Agreement among the ranks of torch.distributed, which a signal reaches at different steps."""

from __future__ import annotations

from collections import deque
from functools import cache
from pathlib import Path

import torch
from torch import distributed

from shunter.client import _shards
from shunter.client._files import Write, move, replace
from shunter.client._replicas import content_digest, parameters_digest

_recent: deque[object] = deque(maxlen=8)
"""Else gloo's thread frees the votes, and aborts the process if Python is exiting by then."""


def on_any_rank(flags: list[bool]) -> list[bool]:
    return [bool(vote) for vote in _most(flags)]


def save_together(path: str, write: Write, is_sharded: bool | None) -> None:
    """It returns only when the save is whole, as a launcher ends all ranks once one has exited."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    last = _shards.read_index(path) if rank == 0 else None
    (save,) = _most([last[0] + 1 if last else 1])
    own = _shards.shard_path(path, save, rank)
    may_differ = _may_differ() if is_sharded is None else is_sharded
    if rank == 0 or may_differ:
        replace(own, write)
    if is_sharded is None and may_differ:
        is_sharded = _holds_parts(own, rank)
    _most([0])
    if rank == 0:
        if is_sharded:
            replace(path, lambda file: file.write(_shards.index(save, ranks)))
        else:
            move(own, path)
        _shards.remove_other_saves(path, save if is_sharded else None)
    _most([0])


def _may_differ() -> bool:
    digest = parameters_digest() if distributed.get_world_size() > 1 else 0
    return on_any_rank([digest is None])[0] or not _is_same_on_all(digest or 0)


def _holds_parts(own: Path, rank: int) -> bool:
    """Not if the state was gathered, onto the first rank or onto all."""
    digest = content_digest(own)
    others_hold, has_shards = on_any_rank([rank > 0 and digest > 0, _shards.holds_shards(own)])
    return has_shards or (others_hold and not _is_same_on_all(digest))


def _is_same_on_all(digest: int) -> bool:
    most, negated_least = _most([digest, -digest])
    return most == -negated_least


def _most(numbers: list[bool] | list[int]) -> list[int]:
    votes = torch.tensor(numbers, dtype=torch.int64, device="cpu")
    work = distributed.all_reduce(votes, distributed.ReduceOp.MAX, group=_group(), async_op=True)
    work.wait()
    _recent.append(work)
    return list(votes.tolist())


@cache
def _group() -> object:
    """On the CPU, so that reading the answer does not wait for a GPU."""
    return distributed.new_group(backend="gloo")
