"""Resuming for a loop that is written with Accelerate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from shunter.client._resume.patches import patched
from shunter.client._resume.saves import Notes, Saves
from shunter.client._resume.training import Training


class Loop:
    def __init__(
        self, accelerator: Any, loader: Any, count: int, saves: Saves, every_s: float | None
    ) -> None:
        self._accelerator, self._loader, self._count = accelerator, loader, count
        self._saves = saves
        self._training = Training(saves, self._write, every_s)
        self._epoch: int = saves.notes.get("epoch", 0)
        self._batch: int = saves.notes.get("batch", 0)
        try:
            self._length = len(loader)
        except TypeError:
            self._length = 0
        own = (getattr(loader, name, None) for name in ("generator", "synchronized_generator"))
        self._generators = [torch.default_generator, *filter(None, own)]
        self._shuffled_from: list[torch.Tensor] = []
        """Their states as the epoch began. Accelerate does not save these."""
        self._loaded_random: torch.Tensor | None = None
        self._sees_steps = self._has_stepped = False

    def epochs(self) -> Iterator[tuple[int, Any]]:
        with self._training.listening(), ExitStack() as hooks:
            if self._saves.latest:
                self._load(self._saves.latest)
            if self._saves.is_finished:
                return
            for each in self._accelerator._optimizers:
                if hasattr(each.optimizer, "_optimizer_step_post_hooks"):
                    hooks.enter_context(each.optimizer.register_step_post_hook(self._note_step))
                    self._sees_steps = True
            while self._epoch < self._count:
                if self._saves.notes and hasattr(self._loader, "set_epoch"):
                    self._loader.set_epoch(self._epoch)
                yield self._epoch, _Batches(self._loader, self._batches())
                self._epoch, self._batch = self._epoch + 1, 0
            self._training.finish()

    def _batches(self) -> Iterator[Any]:
        if self._loaded_random is None:
            self._shuffled_from = [each.get_state() for each in self._generators]
        last_step_at, stride = self._batch, self._accelerator.gradient_accumulation_steps
        self._before_step(stride)
        for batch in self._rest_of_epoch():
            self._has_stepped = not self._sees_steps
            yield batch
            self._batch += 1
            # A script may accumulate gradients by itself, unknown to Accelerate.
            is_between_steps = self._has_stepped and self._accelerator.sync_gradients
            # Without a length, only Accelerate knows that this was the last batch.
            is_last = self._accelerator.gradient_state.end_of_dataloader
            if is_between_steps and not (is_last or self._batch == self._length):
                stride, last_step_at = self._batch - last_step_at, self._batch
                self._before_step(stride)

    def _before_step(self, stride: int) -> None:
        """Whatever the script does between epochs counts as an evaluation."""
        of_epoch = self._batch / self._length if self._length else 0
        self._training.before_step(
            (self._epoch, self._batch),
            (self._epoch + of_epoch) / self._count,
            is_evaluated=0 < self._length <= self._batch + stride,
        )

    def _rest_of_epoch(self) -> Any:
        random, self._loaded_random = self._loaded_random, None
        if random is None or getattr(self._loader, "use_stateful_dataloader", False):
            return iter(self._loader)
        for generator, state in zip(self._generators, self._shuffled_from):
            generator.set_state(state)
        if not self._batch:
            return iter(self._loader)
        batches = iter(self._accelerator.skip_first_batches(self._loader, self._batch))
        # The order is drawn with the first batch, and dropout then goes on from where it was.
        first = list(islice(batches, 1))
        torch.set_rng_state(random)
        return chain(first, batches)

    def _note_step(self, *_: object) -> None:
        self._has_stepped = True

    def _write(self, folder: Path) -> Notes:
        accelerator, project = self._accelerator, self._accelerator.project_configuration
        # The script's own saves keep their folder and their numbers.
        with patched(project, automatic_checkpoint_naming=False, iteration=project.iteration):
            accelerator.save_state(str(folder))
        torch.save(self._shuffled_from, folder / f"order_{accelerator.process_index}.pt")
        return {"epoch": self._epoch, "batch": self._batch, "own_saves": project.iteration}

    def _load(self, folder: Path) -> None:
        accelerator = self._accelerator
        accelerator.load_state(str(folder))
        accelerator.project_configuration.iteration = self._saves.notes["own_saves"]
        order = folder / f"order_{accelerator.process_index}.pt"
        self._shuffled_from = torch.load(order if order.exists() else folder / "order_0.pt")
        self._loaded_random = torch.get_rng_state()


class _Batches:
    """Stands in for the loader. The first pass over it is the epoch's, and later ones are plain."""

    def __init__(self, loader: Any, first_pass: Iterator[Any]) -> None:
        self._loader, self._passes = loader, [first_pass]

    def __iter__(self) -> Iterator[Any]:
        return self._passes.pop() if self._passes else iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
