"""Resuming for Lightning, under either of its names.

It wraps two methods where a callback would be too early: the module's own hooks, validation and
the other checkpoints of a batch all come after `on_train_batch_end`.
"""

from __future__ import annotations

import warnings
from functools import wraps
from inspect import signature
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from shunter.client._resume.job import Job
from shunter.client._resume.patches import patched
from shunter.client._resume.saves import Notes, Saves
from shunter.client._resume.training import Training

_FILE = "last.ckpt"


def wrap_fit(
    trainer: Any, job: Job, folder: str | PathLike[str] | None, every_s: float | None
) -> None:
    if hasattr(trainer.strategy.launcher, "_start_method"):
        warnings.warn("spawned or forked ranks will not resume; use strategy='ddp'", stacklevel=4)
        return
    fit = trainer.fit

    @wraps(fit)
    def resuming(*args: Any, **kwargs: Any) -> Any:
        saves = job.next_saves(folder or trainer.default_root_dir)
        call = signature(fit).bind(*args, **kwargs)
        if saves.latest:
            call.arguments["ckpt_path"] = str(saves.latest / _FILE)
            # Hyperparameters may be any objects, and this job wrote the file itself.
            if "weights_only" in call.signature.parameters:
                call.arguments.setdefault("weights_only", False)
        with patched(trainer, _run_stage=_Fit(trainer, saves, every_s).run):
            return fit(*call.args, **call.kwargs)

    trainer.fit = resuming


class _Fit:
    def __init__(self, trainer: Any, saves: Saves, every_s: float | None) -> None:
        self._trainer, self._saves = trainer, saves
        self._training = Training(saves, self._write, every_s)
        self._loop = trainer.fit_loop.epoch_loop
        self._run_stage, self._advance = trainer._run_stage, self._loop.advance
        self._step: int | None = None
        self._metrics: dict[str, object] = {}
        """The last ones, which a script may read after `fit` although it had nothing left to do."""

    def run(self) -> None:
        """By now Lightning has loaded the save, started its ranks and set its signal handlers."""
        trainer = self._trainer
        launched_by = type(getattr(trainer.strategy, "cluster_environment", None)).__name__
        # Lightning kills its first rank if one that it started exits with anything but 0.
        if trainer.local_rank and launched_by == "LightningEnvironment":
            self._training.exit_status = 0
        with self._training.listening(), patched(self._loop, advance=self._next_batch):
            if self._saves.is_finished:
                metrics = self._saves.notes["metrics"]
                trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})
            else:
                self._run_stage()
                metrics = trainer.callback_metrics
                self._metrics = {k: torch.as_tensor(v).tolist() for k, v in metrics.items()}
                self._training.finish()

    def _next_batch(self, *args: Any, **kwargs: Any) -> Any:
        trainer, batches = self._trainer, self._loop.batch_progress
        # Gradients that are still being accumulated are in no checkpoint.
        if trainer.global_step != self._step or not batches.current.completed:
            self._step = trainer.global_step
            self._training.before_step(
                batches.total.completed, self._done(), is_evaluated=self._is_evaluated()
            )
        return self._advance(*args, **kwargs)

    def _done(self) -> float | None:
        trainer, parts = self._trainer, []
        if trainer.max_steps > 0:
            parts.append(trainer.global_step / trainer.max_steps)
        if trainer.max_epochs > 0:
            of_epoch = self._loop.batch_progress.current.completed / trainer.num_training_batches
            parts.append((trainer.current_epoch + of_epoch) / trainer.max_epochs)
        return max(parts, default=None)

    def _is_evaluated(self) -> bool:
        trainer, batches = self._trainer, self._loop.batch_progress
        period, epochs = trainer.val_check_batch, trainer.check_val_every_n_epoch
        if not trainer.enable_validation or period in (None, inf):
            return False
        if epochs and (trainer.current_epoch + 1) % epochs:
            return False
        behind = (batches.current if epochs else batches.total).completed
        return bool(behind % period + trainer.accumulate_grad_batches >= period)

    def _write(self, folder: Path) -> Notes:
        self._trainer.save_checkpoint(folder / _FILE, weights_only=False)
        plugin = self._trainer.strategy.checkpoint_io
        # AsyncCheckpointIO has only queued the write, for its one thread.
        if writer := getattr(plugin, "_executor", None):
            writer.submit(lambda: None).result()
            if plugin._error:
                raise plugin._error
        return {"metrics": self._metrics}
