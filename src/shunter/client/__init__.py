"""What a training script imports, to save and report on itself and to learn what it was given.

Outside Shunter, reports go nowhere, nothing waits, and each question gets its default.
"""

from __future__ import annotations

import os

from shunter.client._checkpoint import Checkpoint
from shunter.client._pacer import Pacer as _Pacer
from shunter.client._pacer import UpPhase as _UpPhase
from shunter.client._reporter import IS_FIRST_RANK as _IS_FIRST_RANK
from shunter.client._reporter import this_process as _this_process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

__all__ = [
    "Checkpoint",
    "batch_size",
    "communicating",
    "devices",
    "epochs",
    "iteration",
    "pace_ddp",
    "passes",
    "progress",
    "resume",
]

# Every rank keeps the cadence, and the first speaks for all.
_this_loop = _Pacer(
    os.environ.get("SHUNTER_CADENCE"), os.environ.get("SHUNTER_REPORTS") if _IS_FIRST_RANK else None
)


def progress(done: float, *, samples: int = 0, noise_scale: float | None = None) -> None:
    """Call after each step, with the fraction of the whole job that is done, from 0 to 1.

    `samples` counts those since the last call, over all devices. `noise_scale` is the gradient
    noise scale, for a job that measures it.
    """
    _this_process.note(done, samples, noise_scale)


def resume(
    trainer: object, folder: str | os.PathLike[str] | None = None, *, every_s: float | None = 600
) -> None:
    """Make a Hugging Face or Lightning trainer save when it is stopped, and go on from there.

    Call it before `train` or `fit`. The saves lie under `folder`, by default the trainer's own.
    `every_s` asks for one that often too, against a crash or a reboot.
    """
    from shunter.client._resume import attach

    attach(trainer, folder, every_s)


def epochs(
    accelerator: object,
    loader: Any,
    count: int,
    folder: str | os.PathLike[str],
    *,
    every_s: float | None = 600,
) -> Iterator[tuple[int, Any]]:
    """The same for a loop under Accelerate: each epoch that is left, with its batches that are."""
    from shunter.client._resume import remaining_epochs

    return remaining_epochs(accelerator, loader, count, folder, every_s)


def iteration() -> None:
    """Call on every rank as each iteration begins. It waits if the job's turn has not yet come."""
    _this_loop.iteration()


def communicating() -> _UpPhase:
    """A context manager around each stretch in which the ranks exchange data."""
    return _UpPhase(_this_loop)


def pace_ddp(model: object) -> None:
    """Make both of those calls for a DistributedDataParallel model. Call it on every rank."""
    if _this_loop.active:
        from shunter.client._ddp import attach

        attach(model, _this_loop)


def batch_size(default: int) -> int:
    """The samples in one step, over all devices and passes."""
    return int(os.environ.get("SHUNTER_BATCH_SIZE") or default)


def devices(default: int = 1) -> int:
    """How many GPUs or CPU slots this run has."""
    return int(os.environ.get("SHUNTER_DEVICES") or default)


def passes() -> int:
    """Over how many passes to accumulate a step's gradients, so that each fits in memory."""
    return int(os.environ.get("SHUNTER_PASSES") or 1)
