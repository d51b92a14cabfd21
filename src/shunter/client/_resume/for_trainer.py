"""Resuming for Hugging Face's Trainer."""

from __future__ import annotations

from functools import wraps
from math import ceil
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import TrainOutput

from shunter.client._resume.job import Job
from shunter.client._resume.patches import patched
from shunter.client._resume.saves import Notes, Saves
from shunter.client._resume.training import Training


def wrap_train(
    trainer: Any, job: Job, folder: str | PathLike[str] | None, every_s: float | None
) -> None:
    train = trainer.train

    @wraps(train)
    def resuming(resume_from_checkpoint: object = None, *args: Any, **kwargs: Any) -> Any:
        # The trials of a search differ from run to run, so one's save is not another's.
        if kwargs.get("trial", args[0] if args else None) is not None:
            return train(resume_from_checkpoint, *args, **kwargs)
        saves = job.next_saves(folder or trainer.args.output_dir)
        if saves.latest:
            resume_from_checkpoint = str(saves.latest / f"checkpoint-{saves.notes['step']}")
        steps = _Steps(trainer, saves, every_s)
        trainer.add_callback(steps)
        try:
            with steps.training.listening():
                steps.output = train(resume_from_checkpoint, *args, **kwargs)
                steps.training.finish()
        except _AlreadyTrained:
            trainer.is_in_train = False
            return TrainOutput(saves.notes["step"], saves.notes["loss"], saves.notes["metrics"])
        finally:
            trainer.remove_callback(steps)
        return steps.output

    trainer.train = resuming


class _AlreadyTrained(Exception):
    """Left to itself, the Trainer takes further steps from a checkpoint of its last one."""


class _Steps(TrainerCallback):
    def __init__(self, trainer: Any, saves: Saves, every_s: float | None) -> None:
        self._trainer, self._saves = trainer, saves
        self.training = Training(saves, self._write, every_s)
        self.output: Any = None
        self._seen: int | None = None

    def on_train_begin(self, *_: object, **__: object) -> None:
        if self._saves.is_finished:
            raise _AlreadyTrained

    def on_step_begin(self, args: Any, state: Any, *_: object, **given: Any) -> None:
        if (step := state.global_step) != self._seen:
            self._seen = step
            is_evaluated = _is_evaluated(step + 1, args, state, given.get("train_dataloader"))
            self.training.before_step(step, step / state.max_steps, is_evaluated=is_evaluated)

    # By its first step an epoch has drawn random numbers, which a resumed one would draw again.
    on_epoch_begin = on_step_begin

    def _write(self, folder: Path) -> Notes:
        trainer = self._trainer
        # With a strategy, it might take this save for the best model's, which must last.
        with patched(
            trainer.args,
            output_dir=str(folder),
            save_strategy="no",
            save_only_model=False,
            push_to_hub=False,
        ):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        notes = {"step": trainer.state.global_step}
        if self.output:
            metrics = {k: float(v) for k, v in self.output.metrics.items() if isinstance(v, Real)}
            notes |= {"loss": float(self.output.training_loss), "metrics": metrics}
        return notes


def _is_evaluated(step: int, args: Any, state: Any, loader: Any) -> bool:
    if args.eval_strategy == "no":
        return False
    if args.eval_strategy == "steps":
        period = state.eval_steps
    else:
        try:
            period = ceil(len(loader) / args.gradient_accumulation_steps)
        except TypeError:
            period = state.max_steps
    return bool(step % max(period, 1) == 0 or step == state.max_steps)
