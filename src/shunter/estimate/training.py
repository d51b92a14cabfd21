"""Times for jobs that name their model. What one such job measures is lent to the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from shunter.estimate.model_speeds import LearnedSpeeds, TrainingStep
from shunter.estimate.similar.model import Similarity
from shunter.estimate.sizing import extra_samples
from shunter.model.events import RunProgressed
from shunter.model.job import Elastic, Job, RunOption
from shunter.model.references import Estimate, Shape

_STAGES = 20
"""The noise scale is remembered for each twentieth of a model's training."""

_LOOK_AHEAD = 4


@dataclass(slots=True)
class _Course:
    """How far a training has to go, and how large a batch it can use on the way."""

    noise_scales: dict[int, float]
    samples: float | None = None
    """To its end, at its smallest batch size."""
    stage: int = 0


class Trainings:
    def __init__(self, similarity: Similarity, revisits: bool) -> None:
        """`revisits` says whether a job that can resume may be resized later."""
        self._revisits = revisits
        self._similarity = similarity
        self._speeds: dict[str, LearnedSpeeds] = {}
        self._by_model: dict[str, _Course] = {}
        self._by_job: dict[str, _Course] = {}

    def seconds_per_sample(self, job: Job, options: Sequence[RunOption]) -> list[Estimate]:
        """Counted to the same quality: a sample in a wasteful batch is worth less than one."""
        speeds = self._model_speeds(job).speeds([_step(job.elastic, option) for option in options])
        smallest = job.elastic.min_batch_size if job.elastic else None
        scale = self._noise_scale(job, smallest) if smallest else 0.0
        return [
            Estimate(
                (extra_samples(batch, smallest, scale) if smallest and batch else 1.0) / speed,
                spread,
                origin,
            )
            for (_, batch), (speed, spread, origin) in zip(options, speeds, strict=True)
        ]

    def samples(self, job: Job) -> float | None:
        """The job's whole work, if it was declared or can be told from reports."""
        if not job.elastic:
            return job.steps and job.steps * (job.batch_size or 1)
        course = self._by_job.get(job.id) or self._by_model.get(_name(job))
        if course and (job.id in self._by_job or job.steps is None):
            return course.samples
        return job.steps and job.steps * (job.batch_size or 1)

    def measured(self, job: Job, option: RunOption, total_s: float) -> bool:
        """Says whether it changed what is believed of other jobs, as `reported` does."""
        if samples := None if job.elastic else self.samples(job):
            return self._model_speeds(job).measured(_step(None, option), samples / total_s)
        return False

    def reported(self, job: Job, option: RunOption, report: RunProgressed) -> bool:
        if not (job.elastic and report.samples_per_s):
            return self.measured(job, option, 1 / report.done_per_s)
        self._model_speeds(job).measured(_step(job.elastic, option), report.samples_per_s)
        own = self._by_job.setdefault(job.id, _Course({}))
        shared = self._by_model.setdefault(_name(job), _Course({}))
        own.stage = int(report.done * _STAGES)
        if report.noise_scale:
            own.noise_scales[own.stage] = shared.noise_scales[own.stage] = report.noise_scale
        useful_per_s, smallest = report.samples_per_s, job.elastic.min_batch_size
        if smallest and option.batch_size:
            scale = report.noise_scale or self._noise_scale(job, smallest)
            useful_per_s /= extra_samples(option.batch_size, smallest, scale)
        own.samples = shared.samples = useful_per_s / report.done_per_s
        return True

    def forget(self, job: Job) -> None:
        self._by_job.pop(job.id, None)
        if not job.model:
            self._speeds.pop(_name(job), None)
            self._by_model.pop(_name(job), None)

    def _noise_scale(self, job: Job, smallest: int) -> float:
        """Over the stretch for which a batch size chosen now will hold."""
        own, shared = self._by_job.get(job.id), self._by_model.get(_name(job))
        if not shared or not shared.noise_scales:
            return self._similarity.noise_scale(job.model or "", smallest).value
        first, scales = own.stage if own else 0, shared.noise_scales
        last = first + _LOOK_AHEAD if job.preemptible and self._revisits else _STAGES
        ahead = []
        for stage in range(first, max(last, first + 1)):
            # The scale grows about in step with training, which fills in the stages not yet seen.
            known = min(scales, key=lambda known: abs(known - stage))
            ahead.append(smallest + scales[known] * (stage + 0.5) / (known + 0.5))
        return len(ahead) / sum(1 / each for each in ahead) - smallest

    def _model_speeds(self, job: Job) -> LearnedSpeeds:
        if _name(job) not in self._speeds:
            prior = partial(self._similarity.speed, job.model or "")
            self._speeds[_name(job)] = LearnedSpeeds(prior)
        return self._speeds[_name(job)]


def _name(job: Job) -> str:
    return job.model or f"job {job.id}"


@lru_cache(maxsize=65_536)
def _step(elastic: Elastic | None, option: RunOption) -> TrainingStep:
    (config, batch_size), passes = option, 1
    if elastic and batch_size:
        batch_size, passes = elastic.split(config.devices, batch_size)
    return TrainingStep(
        Shape(config.kind.lower(), batch_size, config.devices or 1, len(config.parts)), passes
    )
