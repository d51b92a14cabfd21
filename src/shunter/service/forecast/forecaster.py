"""Answers from a cache, or from the worker if it is quick enough. Nobody waits past a deadline."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from threading import Lock

from shunter.service.forecast.figures import Advice, Forecast, Withheld
from shunter.service.forecast.inputs import ForecastInput
from shunter.service.forecast.spans import forecast_all
from shunter.service.forecast.suggestions import suggest
from shunter.service.forecast.worker import Worker

_FRESH_S = 15.0
"""Even with no event a forecast ages, as jobs outlive the run times that were drawn for them."""

_USABLE_S = 120.0
"""While the next is worked out. On a busy cluster the state is never unchanged."""

_MOST_UNANSWERED = 8

_log = logging.getLogger(__name__)

Answers = dict[str, Advice]
Capture = Callable[[Sequence[str]], ForecastInput]
"""Given the jobs to advise. It is called on the forecaster's own thread."""


@dataclass(slots=True)
class _Question:
    """A forecast that was asked of the worker, and the one before it."""

    version: Hashable
    asked_s: float
    answer: Future[Answers | None]
    earlier: "_Question | None"


class Forecaster:
    """Makes forecasts on a thread of its own.

    Any thread may ask. `version` differs whenever the state has changed.
    """

    def __init__(self, capture: Capture, version: Callable[[], Hashable]) -> None:
        self._capture = capture
        self._version = version
        self._worker = Worker()
        self._thread = ThreadPoolExecutor(1, "forecast")
        self._lock = Lock()
        self._questions: dict[Hashable, _Question] = {}

    def forecasts(self, job_ids: Iterable[str], wait_s: float) -> dict[str, Forecast]:
        answers, missing = self._ask(None, _forecast_everyone, partial(self._capture, ()), wait_s)
        return {each: answers.get(each, missing).forecast for each in job_ids}

    def advice(self, job_id: str, wait_s: float) -> Advice:
        work, inputs = partial(advise, job_id), partial(self._capture, [job_id])
        answers, missing = self._ask(job_id, work, inputs, wait_s)
        return answers.get(job_id, missing)

    def trial(self, job_id: str, inputs: Callable[[], ForecastInput], wait_s: float) -> Advice:
        """For a job that is only in those inputs."""
        answers, missing = self._ask(object(), partial(advise, job_id), inputs, wait_s)
        return answers.get(job_id, missing)

    def close(self) -> None:
        with self._lock:
            self._worker.dismiss()
        self._thread.shutdown(cancel_futures=True)
        self._worker.close()

    def _ask(
        self,
        key: Hashable,
        work: Callable[[ForecastInput], Answers],
        inputs: Callable[[], ForecastInput],
        wait_s: float,
    ) -> tuple[Answers, Advice]:
        """Also gives what to say of a job that is not among the answers."""
        version, now_s = self._version(), time.monotonic()
        with self._lock:
            self._questions = {
                each: question
                for each, question in self._questions.items()
                if not question.answer.done() or now_s - question.asked_s < _USABLE_S
            }
            question = self._questions.get(key)
            is_due = not question or (
                question.answer.done()
                and (question.version != version or now_s - question.asked_s > _FRESH_S)
            )
            unanswered = sum(not each.answer.done() for each in self._questions.values())
            if is_due and unanswered < _MOST_UNANSWERED and not self._worker.is_dismissed:
                if question:
                    question.earlier = None
                answer = self._thread.submit(self._answer, work, inputs)
                question = self._questions[key] = _Question(version, now_s, answer, question)
        if question and not wait([question.answer], max(wait_s, 0.0)).done:
            question = question.earlier
        if not question or question.answer.cancelled():
            return {}, _without(Withheld.PENDING)
        if (answers := question.answer.result()) is None:
            return {}, _without(Withheld.FAILED)
        if question.version != version:
            # What kept a job from a forecast then may be the very thing that has changed.
            kept = (None, Withheld.BEYOND_HORIZON)
            answers = {id_: each for id_, each in answers.items() if each.forecast.withheld in kept}
        return answers, _without(Withheld.PENDING)

    def _answer(
        self, work: Callable[[ForecastInput], Answers], inputs: Callable[[], ForecastInput]
    ) -> Answers | None:
        try:
            return self._worker.ask(work, inputs())
        except Exception:
            if not self._worker.is_dismissed:
                _log.exception("a forecast failed")
            return None


def advise(job_id: str, inputs: ForecastInput) -> Answers:
    """Runs in the worker, as does the next."""
    forecast = forecast_all(inputs, job_id).get(job_id)
    if not forecast:
        return {}
    return {job_id: Advice(forecast, suggest(inputs, job_id) if job_id in inputs.slowdowns else ())}


def _forecast_everyone(inputs: ForecastInput) -> Answers:
    forecasts = forecast_all(inputs)
    # Thousands of jobs beyond the horizon share one answer, which is then quick to unpickle.
    advice = {forecast: Advice(forecast) for forecast in set(forecasts.values())}
    return {job_id: advice[forecast] for job_id, forecast in forecasts.items()}


def _without(cause: Withheld) -> Advice:
    return Advice(Forecast(withheld=cause))
