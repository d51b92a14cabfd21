"""The lessons on jobs and on models, apart from the code that needs NumPy to learn them."""

from dataclasses import dataclass
from typing import NamedTuple

from shunter.estimate.sampling import Sample
from shunter.model.job import RunOption
from shunter.model.references import Estimate, Shape


class TrainingStep(NamedTuple):
    """How one step of training is run."""

    shape: Shape
    passes: int = 1
    """Above 1 when gradients are accumulated."""


@dataclass(slots=True)
class Convergence:
    """How far a training has to go, and how large a batch it can use on the way."""

    noise_scales: dict[int, float]
    samples: float | None = None
    """To its end, at its smallest batch size."""
    stage: int = 0


class TrainingLesson(NamedTuple):
    """What one user's jobs of one model have shown."""

    speeds: list[tuple[TrainingStep, list[float]]]
    convergence: Convergence | None


class JobLesson(NamedTuple):
    """What one job that has not ended has shown."""

    samples: dict[str, list[Sample]]
    failed_samples: set[str]
    totals: list[tuple[RunOption, Estimate]]
    convergence: Convergence | None
