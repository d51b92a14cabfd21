"""Tells from a log that a run began from zero, even where it does not say how far the job is."""

from typing import NamedTuple

from shunter.formats.logs.counts import Count, repeats_in

_LIGHTNING_MADE = "GPU available: "
_LIGHTNING_RESTORES = "Restoring states from the checkpoint"
_LIGHTNING_TUNES = (".lr_find_", ".scale_batch_size_")
"""Its tuner restores a checkpoint of its own, which holds none of the job's work."""
_LIGHTNING_FITS = "Total estimated model params size"
_FURTHER = 3
"""No job that saves at intervals falls back to so small a part of its epochs or steps."""
_MOST_FIRSTS = 16
_NEXT = 2.5
"""The second number is twice the first, apart from the Trainer's rounding."""


class Numbering(NamedTuple):
    """How one word, such as `fold`, has numbered a job's trainings."""

    word: int
    firsts: tuple[int, ...]
    """Those that came before its first training, or else the first of all."""
    last: int


class Reached(NamedTuple):
    """Where a job's log was when it was last read."""

    has_fitted: bool = False
    """Whether Lightning began to train. It may print nothing more until it ends."""
    epoch: float = 0.0
    repeats_epochs: bool = False
    """Whether plain epochs began anew within a run, as in each round of federated learning."""
    step: float = 0.0
    """Of the Trainer's outermost bar."""
    steps: int = 0
    """That bar's total, by which it is known again."""
    numberings: tuple[Numbering, ...] = ()


class Beginning:
    """Compares the start of one run's log with where the job's last run stopped.

    A job that trains several times may skip those that it has finished. It has then not begun
    from zero, which shows if it numbers them.
    """

    def __init__(self, before: Reached) -> None:
        self.reached = self._before = before
        self._is_from_zero = self._is_made = self._has_fitted = self._may_have_restored = False
        self._has_trained_anew = self._has_read = self._is_late = False
        self._epochs: list[float] = []
        self._first_step, self._open_bar = 0.0, 0
        self._has_gone_on: dict[int, bool] = {}
        """By word, for those that this run has printed."""
        self._judged: set[int] = set()

    def is_from_zero(self) -> bool:
        """Only between looks, since a look reads the output before the errors."""
        before = self._before
        if not self._may_have_restored:
            self._has_trained_anew |= (
                (before.has_fitted and self._is_made and self._has_fitted)
                or self._have_epochs_begun_again()
                or 0 < _FURTHER * self._first_step <= before.step
            )
        if self._has_trained_anew:
            self._judged.update(self._has_gone_on)
            verdicts = (self._has_gone_on.get(each.word, True) for each in before.numberings)
            self._is_from_zero |= not any(verdicts)
        return self._is_from_zero

    def skip(self) -> None:
        self._may_have_restored |= self._is_made
        self._is_late |= not self._has_read

    def note_line(self, line: str) -> None:
        self._has_read = True
        if _LIGHTNING_MADE in line:
            self._is_made = True
        elif _LIGHTNING_RESTORES in line:
            self._may_have_restored |= not any(each in line for each in _LIGHTNING_TUNES)
        elif _LIGHTNING_FITS in line:
            self._has_fitted, self.reached = True, self.reached._replace(has_fitted=True)
        for word, number in repeats_in(line):
            self._note_number(word, number)

    def note_epoch(self, epoch: float, *, is_trainers: bool = False) -> None:
        if self._epochs and epoch < self.reached.epoch / 2 and not is_trainers:
            self.reached = self.reached._replace(repeats_epochs=True)
        if len(self._epochs) < 2 and epoch not in self._epochs:
            self._epochs.append(epoch)
        self.reached = self.reached._replace(epoch=epoch)

    def note_bar(self, bar: Count, *, is_trainers: bool) -> None:
        """An unlabelled one. The Trainer's bars for evaluation come and go within its own."""
        if bar.total == self._before.steps and not self._is_late:
            self._first_step = self._first_step or bar.value
        if self._open_bar in (0, bar.total):
            self._open_bar = bar.total if bar.value < bar.total else 0
            if is_trainers:
                step = bar.value if self._open_bar else 0
                self.reached = self.reached._replace(step=step, steps=self._open_bar)

    def _note_number(self, word: int, number: int) -> None:
        for each in self._before.numberings:
            if each.word == word and word not in self._judged:
                # Optuna numbers a trial when it ends, and passes over one that was stopped.
                goes_on = number not in each.firsts and each.last <= number <= each.last + 2
                self._has_gone_on[word] = self._has_gone_on.get(word, False) or goes_on
        known = {each.word: each for each in self.reached.numberings}
        firsts = known[word].firsts if word in known else (number,)
        has_trained = self._epochs or self._open_bar or self._has_fitted
        if not (has_trained or self._before.numberings or number in firsts):
            firsts = (*firsts, number)[:_MOST_FIRSTS]
        known[word] = Numbering(word, firsts, number)
        self.reached = self.reached._replace(numberings=tuple(known.values()))

    def _have_epochs_begun_again(self) -> bool:
        """One number may be a setting or a remark, so it takes a first epoch and the next."""
        before = self._before
        numbers_them = any(each.last not in each.firsts for each in before.numberings)
        if len(self._epochs) < 2 or self._is_late or (before.repeats_epochs and not numbers_them):
            return False
        first, second = self._epochs
        has_fallen = first <= 1 and (numbers_them or before.epoch >= _FURTHER * (first or 1))
        return has_fallen and first < second <= (_NEXT * first or 1)
