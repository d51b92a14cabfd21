from collections.abc import Mapping
from typing import Any

from shunter.estimate.history import DurationLesson
from shunter.estimate.kinds import KindsLesson
from shunter.estimate.lessons import JobLesson, TrainingLesson
from shunter.estimate.news import Subject
from shunter.estimate.pairs import PairsLesson
from shunter.estimate.predictor import Evidence, Predictor
from shunter.estimate.restarts import RestartLesson
from shunter.estimate.sampling import TRUSTED_SPREAD, Sample, extrapolate
from shunter.estimate.scripts import ScriptLesson
from shunter.estimate.totals import (
    SHORTEST_S,
    positive,
)
from shunter.model.cluster import Cluster
from shunter.model.events import LogRead, RunProgressed
from shunter.model.job import Config, Job, RunOption
from shunter.model.references import Estimate, Origin
from shunter.model.traffic import Traffic
from shunter.state.entries import Run

LESSONS: dict[str, type] = {
    "durations": DurationLesson,
    "kinds": KindsLesson,
    "training": TrainingLesson,
    "pairs": PairsLesson,
    "traffic": Traffic,
    "script": ScriptLesson,
    "restart": RestartLesson,
    "job": JobLesson,
}
"""By the first word of their subjects. The service stores these, so their fields are a format."""

_OBSERVED_SPREAD = 0.05
_LOGGED_SPREAD = 0.1
_WHOLE_RUN = 0.9
"""A job that has had this part of its time on one kind has timed that kind."""
_PAIR_SPREAD = 0.4
_NEWS = 0.15


class Estimator(Predictor):
    """Learns its answers from the engine's reports, and keeps them as lessons."""

    def sampled(self, job: Job, config: Config, sample: Sample) -> None:
        evidence = self._evidence.setdefault(job.id, Evidence())
        evidence.samples.setdefault(config.kind, []).append(sample)
        option = RunOption(config, job.batch_size)
        total = extrapolate(evidence.samples[config.kind])
        trusted = job.model and total.spread <= TRUSTED_SPREAD
        if trusted and self._trainings.measured(job, option, max(total.value, SHORTEST_S)):
            self._revise_model(job.model)
        self._learn(job, option, total)

    def sample_failed(self, job: Job, kind: str) -> None:
        self._evidence.setdefault(job.id, Evidence()).failed_samples.add(kind)
        self._news.note("job", job.id)

    def observed(self, run: Run, report: RunProgressed) -> bool:
        """Learn from a report, and say whether it was news."""
        job, expected = run.state.job, self.total(run.state.job, run.option)
        kept = report.done_per_s * expected.value
        if run.partner:
            pair = job, run.partner.state.job, run.config.kind
            expected_kept = self.pairs.kept(*pair)
            if expected_kept and expected.spread > TRUSTED_SPREAD:
                # Part of the surprise belongs to its speed alone, which is itself a guess.
                trust = _PAIR_SPREAD**2 / (_PAIR_SPREAD**2 + expected.spread**2)
                kept = expected_kept * (kept / expected_kept) ** trust
            self.pairs.observed(*pair, kept)
            return abs(kept - expected_kept) > _NEWS * kept
        total = Estimate(1 / report.done_per_s, _OBSERVED_SPREAD, Origin.OBSERVED)
        if job.elastic:
            # Its pace changes as it trains, so an earlier option's figure no longer compares.
            self._evidence.setdefault(job.id, Evidence()).totals.clear()
        elif expected == total:
            return False
        if (job.model or job.elastic) and self._trainings.reported(job, run.option, report):
            self._revise_model(job.model)
        self._project(run, total)
        return bool(job.elastic) or abs(kept - 1) > _NEWS

    def read_log(self, run: Run, reading: LogRead) -> bool:
        """As `observed`. A log may be misread, so nothing is learned of models or pairs."""
        job = run.state.job
        if reading.done is None:
            if evidence := self._evidence.get(job.id):
                evidence.totals = {
                    o: t for o, t in evidence.totals.items() if t.origin < Origin.OBSERVED
                }
                self._news.note("job", job.id)
            self.scripts.drop_projections(job)
            self._drop_cached(job.model)
            return True
        was_measured, expected = self.is_measured(run.state), self.total(job, run.option)
        if not run.partner:
            self._project(run, Estimate(1 / reading.done_per_s, _LOGGED_SPREAD, Origin.OBSERVED))
        return not was_measured or abs(reading.done_per_s * expected.value - 1) > _NEWS

    def finished(self, job: Job, served_s: float, served_on: Mapping[str, float] = {}) -> None:
        if job.endless:
            return
        kinds = served_on if job.configs[1:] else {job.configs[0].kind: served_s}
        for config in job.configs if self.by_script.applies_to(job) and not job.starts_over else ():
            if kinds.get(config.kind, 0.0) >= _WHOLE_RUN * served_s > 0:
                self._record(job, config, served_s, is_projected=False)
        self.ended(job, served_s, True, served_on)
        is_plain = job.id not in self._evidence and not job.elastic
        if self.history.by_script and len(served_on) == 1 and is_plain:
            [kind] = served_on
            if last := self.history.ratio_to_last_run(job, kind, served_s):
                self.kinds.compare_runs(kind, *last, job.user)
                self._news.note("kinds", None)

    def ended(
        self, job: Job, served_s: float, has_finished: bool, served_on: Mapping[str, float] = {}
    ) -> None:
        """A crash or a timeout also says how long such jobs hold their devices."""
        if job.endless:
            return
        if not has_finished and served_on and self.by_script.applies_to(job):
            failures = {**dict(self.scripts.of(job).failures), **served_on}
            self.scripts.revise(job, failures=tuple(failures.items()))
        if self.history.by_script and served_on:
            served_s = self.by_script.on_fastest_s(job, served_s, served_on)
        self.history.record(job, served_s, has_finished)
        if has_finished:
            self.by_script.learn_pace(job, served_s)

    def forget(self, job: Job) -> None:
        if self._evidence.pop(job.id, None):
            self.scripts.drop_projections(job, keep_lone=True)
            self._news.note("job", job.id)
        self.traffic.forget(job)
        self.restarts.forget(job)
        self._revise_job(job)
        if job.elastic:
            self._trainings.forget(job)

    def keep_news(self) -> None:
        self._news.subjects = set()

    @property
    def has_news(self) -> bool:
        return bool(self._news.subjects)

    def take_news(self) -> dict[Subject, Any]:
        """The lessons that have changed, with None for one that is forgotten."""
        news = {subject: self._lesson(subject) for subject in self._news.subjects or ()}
        for name in [subject[1] for subject in news if subject[0] == "training"]:
            # Small changes wait for a larger one, but an estimator that recalls them fits them all.
            self._trainings.refit(name)
            self._revise_model(name[1])
        self._recalled |= {each for each, lesson in news.items() if lesson}
        self._recalled -= {each for each, lesson in news.items() if not lesson}
        self.keep_news()
        return news

    def recall(self, subject: Subject, lesson: Any) -> None:
        """Before it is asked anything."""
        self._recalled.add(subject)
        match subject:
            case ("durations", self.history.by_script, key):
                self.history.recall(key, lesson)
            case ("script", key):
                self.scripts.recall(key, lesson)
            case ("restart", key):
                self.restarts.lessons[key] = lesson
            case ("kinds", user):
                self.kinds.recall(user, lesson)
            case ("training", name):
                self._trainings.recall(name, lesson)
            case ("pairs", own):
                self.pairs.recall(own, lesson)
            case ("traffic", key):
                self.traffic.by_model[key] = lesson
            case ("job", job_id):
                samples, failed, totals, convergence = lesson
                self._evidence[job_id] = Evidence(samples, failed, dict(totals))
                if convergence:
                    self._trainings.by_job[job_id] = convergence

    def on(self, cluster: Cluster) -> "Estimator":
        """A new one, for a cluster that has changed, which knows all that this one does."""
        new = Estimator(
            cluster, self.settings, self._references, news=self._news, history=self.history
        )
        new.users = self.users
        for subject in self._recalled | (self._news.subjects or set()):
            if subject[0] != "durations" and (lesson := self._lesson(subject)):
                new.recall(subject, lesson)
        return new

    def _lesson(self, subject: Subject) -> Any:
        match subject:
            case ("durations", _, key):
                return self.history.lesson(key)
            case ("script", key):
                return self.scripts.lessons.get(key)
            case ("restart", key):
                return self.restarts.lessons.get(key)
            case ("kinds", user):
                return self.kinds.lessons[user]
            case ("training", name):
                return self._trainings.lesson(name)
            case ("pairs", own):
                return self.pairs.lesson(own)
            case ("traffic", key):
                return self.traffic.by_model[key]
        if not (own := self._evidence.get(job_id := subject[1])):
            return None
        convergence = self._trainings.by_job.get(job_id) if "_trainings" in vars(self) else None
        return JobLesson(own.samples, own.failed_samples, [*own.totals.items()], convergence)

    def _project(self, run: Run, total: Estimate) -> None:
        self._learn(job := run.state.job, run.option, total)
        if self.by_script.applies_to(job):
            self._record(job, run.config, total.value, is_projected=True)

    def _record(self, job: Job, config: Config, total_s: float, *, is_projected: bool) -> None:
        self.scripts.record(job, config, total_s, is_projected=is_projected)
        self._drop_cached(job.model)

    def _learn(self, job: Job, option: RunOption, total: Estimate) -> None:
        totals = self._evidence.setdefault(job.id, Evidence()).totals
        if option not in totals or totals[option].origin <= total.origin:
            total = totals[option] = positive(*total)
            first, first_total = next(iter(totals.items()))
            if first.config.kind != option.config.kind and total.spread <= TRUSTED_SPREAD:
                ratio = total.value / first_total.value
                self.kinds.compare(option.config.kind, first.config.kind, ratio, job.user)
                self._news.note("kinds", job.user)
        self._news.note("job", job.id)
        self._revise_job(job)

    def _revise_job(self, job: Job) -> None:
        for cache in (self._cached, self._best_options, self._declared_s):
            cache.get(job.model, {}).pop(job.id, None)

    def _revise_model(self, model: str | None) -> None:
        if model:
            self._drop_cached(model)

    def _drop_cached(self, model: str | None) -> None:
        """Jobs that name no model are cached together, under None."""
        for cache in (self._cached, self._best_options, self._declared_s):
            cache.pop(model, None)
