"""Several forward runs, summed up as a range for each job."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from statistics import median

from shunter.service.forecast.draws import by_limit, drawn
from shunter.service.forecast.figures import Forecast, Span, Withheld
from shunter.service.forecast.forward import ForwardRun, run_forward
from shunter.service.forecast.inputs import ForecastInput

STEPS = 6000
"""Of the engine, over all the draws of one forecast."""

_DRAWS = (19, 11, 7, 5)
_TAIL = 0.1
_WIDENING = 2.0
"""No forward run has later submissions, which both pass a job and open gaps for it. So the ends
of its wait, as multiples of the likely one, are raised to this power."""


def forecast_all(inputs: ForecastInput, watched: str = "") -> dict[str, Forecast]:
    """Watching one job saves the work past its end, and with it the forecasts of later jobs."""
    draws = next((n for n in _DRAWS if 2 * n * len(inputs.beliefs) <= STEPS), _DRAWS[-1])
    futures = [
        run_forward(inputs, partial(drawn, draw, draws), STEPS / draws, watched)
        for draw in range(draws)
    ]
    limits = run_forward(inputs, by_limit, STEPS / _DRAWS[-1], watched)
    running = {run.start.job_id for run in inputs.snapshot.runs if not run.stopping}
    found = {job_id: Forecast(withheld=cause) for job_id, cause in inputs.withheld.items()}
    for job_id in inputs.beliefs:
        forecast = _forecast(job_id, job_id in running, futures, limits)
        found[job_id] = _widened(forecast, inputs.snapshot.now_s)
    return found


def _forecast(
    job_id: str, runs: bool, futures: Sequence[ForwardRun], limits: ForwardRun
) -> Forecast:
    starts_s = [each.starts_s.get(job_id, inf) for each in futures]
    ends_s = [each.ends_s.get(job_id, inf) for each in futures]
    start = None if runs else _span(starts_s, limits.starts_s.get(job_id))
    if finish := _span(ends_s, limits.ends_s.get(job_id)):
        if start:
            # Otherwise draws that start early and run long could put it just after the start.
            pairs = zip(starts_s, ends_s, strict=True)
            length_s = median(end_s - start_s for start_s, end_s in pairs if end_s < inf)
            likely_s = min(max(start.likely_s + length_s, finish.early_s), finish.late_s or inf)
            finish = replace(finish, likely_s=likely_s)
        return Forecast(start, finish)
    is_blocked = not (start or runs) and all(each.is_settled for each in futures)
    return Forecast(start, None, Withheld.BLOCKED if is_blocked else Withheld.BEYOND_HORIZON)


def _widened(forecast: Forecast, now_s: float) -> Forecast:
    start, finish = forecast.start, forecast.finish
    if not start or start.likely_s <= now_s:
        return forecast
    wait_s = start.likely_s - now_s
    sooner_s, later_s = (
        now_s + wait_s * ((time_s - now_s) / wait_s) ** _WIDENING - time_s
        for time_s in (start.early_s, start.late_s or start.likely_s)
    )

    def widen(span: Span) -> Span:
        late_s = span.late_s and min(span.late_s + later_s, span.bound_s or inf)
        return replace(span, early_s=span.early_s + sooner_s, late_s=late_s)

    return Forecast(widen(start), finish and widen(finish), forecast.withheld)


def _span(times_s: list[float], by_limits_s: float | None) -> Span | None:
    times_s = sorted(times_s)
    tail = int(_TAIL * len(times_s))
    early_s, likely_s, late_s = times_s[tail], times_s[len(times_s) // 2], times_s[-1 - tail]
    if likely_s == inf:
        return None
    # A job can start later because others ended sooner, so the run by limits may not be the last.
    known_s = max(time_s for time_s in times_s if time_s < inf)
    bound_s = None if by_limits_s is None else max(by_limits_s, known_s)
    return Span(early_s, likely_s, late_s if late_s < inf else bound_s, bound_s)
