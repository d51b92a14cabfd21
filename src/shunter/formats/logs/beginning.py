"""Tells from a log that a run began from zero, even where it does not say how far the job is."""

from typing import NamedTuple

from shunter.formats.logs.counts import Count, repeats_in

_LIGHTNING_MADE = "GPU available: "
_LIGHTNING_RESTORES = "Restoring states from the checkpoint"
_LIGHTNING_FITS = "Total estimated model params size"
_FURTHER = 3
"""No job that saves at intervals falls back to so small a part of its epochs or steps."""
_NEXT = 2.5
"""The second number is twice the first, apart from the Trainer's rounding."""


class Reached(NamedTuple):
    """How far a job's logs went."""

    has_fitted: bool = False
    """Whether Lightning began to train. It may print nothing more until it ends."""
    epoch: float = 0.0
    step: float = 0.0
    """Of the bar that measures one training."""
    steps: int = 0
    """That bar's total, by which it is known again."""
    first_repeats: tuple[tuple[int, int], ...] = ()
    """Each word that has numbered several trainings, such as `fold`, with its first number."""


class Beginning:
    """Compares the start of one run's log with what the job's earlier runs reached.

    A job that trains several times may skip those that it has finished. So once it has numbered
    them, it begins from zero only under the first number.
    """

    def __init__(self, before: Reached) -> None:
        self.reached = self._before = before
        self._is_from_zero = self._is_made = self._has_fitted = self._may_have_restored = False
        self._has_trained_anew = self._has_read = self._is_late = self._has_gone_on = False
        self._epochs: list[float] = []
        self._first_step = self._longest_s = 0.0
        self._repeats: dict[int, int] = {}

    def is_from_zero(self) -> bool:
        """Only between looks, since a look reads the output before the errors."""
        if not self._may_have_restored:
            self._has_trained_anew |= (
                (self._before.has_fitted and self._is_made and self._has_fitted)
                or self._have_epochs_begun_again()
                or 0 < _FURTHER * self._first_step <= self._before.step
            )
        firsts = self._before.first_repeats
        if self._has_trained_anew and all(word in self._repeats for word, _ in firsts):
            self._has_gone_on |= any(self._repeats[word] != first for word, first in firsts)
            self._is_from_zero |= not self._has_gone_on
        return self._is_from_zero

    def skip(self) -> None:
        self._may_have_restored |= self._is_made
        self._is_late |= not self._has_read

    def note_line(self, line: str) -> None:
        self._has_read = True
        if _LIGHTNING_MADE in line:
            self._is_made = True
        elif _LIGHTNING_RESTORES in line:
            self._may_have_restored = True
        elif _LIGHTNING_FITS in line:
            self._has_fitted, self.reached = True, self.reached._replace(has_fitted=True)
        for word, number in repeats_in(line):
            firsts, earlier = self.reached.first_repeats, self._repeats.get(word, number)
            if earlier != number and word not in dict(firsts):
                self.reached = self.reached._replace(first_repeats=(*firsts, (word, earlier)))
            self._repeats[word] = number

    def note_epoch(self, epoch: float) -> None:
        if len(self._epochs) < 2 and epoch not in self._epochs and not self._is_late:
            self._epochs.append(epoch)
        self.reached = self.reached._replace(epoch=max(epoch, self.reached.epoch))

    def note_bar(self, bar: Count, is_trainers: bool) -> None:
        """An unlabelled one. Of the Trainer's, the one that lasts longest is of the training."""
        if bar.total == self._before.steps and not self._is_late:
            self._first_step = self._first_step or bar.value
        if not is_trainers:
            return
        if bar.total == self.reached.steps:
            self.reached = self.reached._replace(step=max(bar.value, self.reached.step))
        elif (bar.elapsed_s or 0) > self._longest_s and bar.value < bar.total:
            self.reached = self.reached._replace(step=bar.value, steps=bar.total)
        self._longest_s = max(self._longest_s, bar.elapsed_s or 0)

    def _have_epochs_begun_again(self) -> bool:
        """One number may be a setting or a remark, so it takes a first epoch and the next."""
        if len(self._epochs) < 2:
            return False
        first, second = self._epochs
        has_fallen = first <= 1 and self._before.epoch >= _FURTHER * (first or 1)
        return has_fallen and first < second <= (_NEXT * first or 1)
