"""A checkpoint with a file for each rank.

The files lie in `PATH.shards`, and `PATH` itself names the save that they belong to. It is replaced
only once all of them are whole, so ranks never resume from different steps.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

_INDEX = b"shunter shards "
_SHARDED_TYPES = (b"torch.distributed.tensor", b"torch.distributed._tensor", b"distributed._shard")
_HEAD_BYTES = 16 << 20
"""torch.save begins with its pickle, which names the types, and puts the numbers after it."""


def shard_path(path: str, save: int, rank: int) -> Path:
    return Path(f"{path}.shards", f"save-{save}-rank-{rank}")


def index(save: int, ranks: int) -> bytes:
    return _INDEX + b"%d %d\n" % (save, ranks)


def read_index(path: str) -> tuple[int, int] | None:
    """The number of the last save, and of its ranks. None unless it is sharded."""
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        line = file.readline(100)
    return (int(line.split()[2]), int(line.split()[3])) if line.startswith(_INDEX) else None


def own_file(path: str, rank: int, ranks: int) -> str:
    """`ranks` is 0 outside a distributed job. It refuses what would load the wrong weights."""
    if not (found := read_index(path)):
        if ranks > 1 and holds_shards(Path(path)):
            raise RuntimeError(f"{path} holds only the first rank's part of a sharded model")
        return path
    if found[1] != ranks:
        raise RuntimeError(f"{path} was saved in {found[1]} shards, and needs as many ranks")
    return str(shard_path(path, found[0], rank))


def holds_shards(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return any(name in head for name in _SHARDED_TYPES)


def remove_other_saves(path: str, save: int | None) -> None:
    for shard in Path(f"{path}.shards").glob("save-*-rank-*"):
        if not shard.name.startswith(f"save-{save}-"):
            shard.unlink(missing_ok=True)
    if save is None:
        with suppress(OSError):
            Path(f"{path}.shards").rmdir()
