"""Resuming through the checkpoints of the Trainer, Lightning and Accelerate."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from typing import Any

from shunter.client._resume.job import this_job


def attach(trainer: object, folder: str | PathLike[str] | None, every_s: float | None) -> None:
    trainers = (kind for kind in type(trainer).__mro__ if kind.__name__ == "Trainer")
    libraries = {kind.__module__.partition(".")[0] for kind in trainers}
    if not libraries & {"transformers", "lightning", "pytorch_lightning"}:
        raise TypeError(
            f"resume takes the Trainer of Hugging Face or Lightning, not {type(trainer).__name__}; "
            "for Accelerate, use client.epochs"
        )
    if not (job := this_job()) or hasattr(trainer, "_shunter_resumes"):
        return
    vars(trainer)["_shunter_resumes"] = True
    if "transformers" in libraries:
        from shunter.client._resume.for_trainer import wrap_train

        wrap_train(trainer, job, folder, every_s)
    else:
        from shunter.client._resume.for_lightning import wrap_fit

        wrap_fit(trainer, job, folder, every_s)


def remaining_epochs(
    accelerator: object, loader: Any, count: int, folder: str | PathLike[str], every_s: float | None
) -> Iterator[tuple[int, Any]]:
    if not (job := this_job()):
        return ((epoch, loader) for epoch in range(count))
    from shunter.client._resume.for_accelerate import Loop

    return Loop(accelerator, loader, count, job.next_saves(folder), every_s).epochs()
