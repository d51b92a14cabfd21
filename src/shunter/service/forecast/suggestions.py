"""Other requests, each tried against the same draws as the request that was made."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil, inf
from statistics import median
from typing import NamedTuple

from shunter.engine.snapshot import SavedJob
from shunter.model.job import Config, Job, RunOption
from shunter.model.reasons import BehindReservation, Reason
from shunter.model.references import Origin
from shunter.service.forecast.beliefs import Belief
from shunter.service.forecast.draws import drawn
from shunter.service.forecast.figures import Change, Suggestion
from shunter.service.forecast.forward import ForwardRun, run_forward
from shunter.service.forecast.inputs import ForecastInput

_DRAWS = 5
_STEPS = 400
"""For each forward run."""

_LEAST_SAVING = 0.1
_LEAST_SAVING_S = 60.0
_MOST_KINDS = 3
_MOST_SIZES = 3
_WINDOW_USED = 0.9
"""Of the time until a reservation, since the user takes a while to submit again."""


class _Variant(NamedTuple):
    """A job with one change to its request."""

    change: Change
    job: Job
    slowdown: float = 1.0


def suggest(inputs: ForecastInput, job_id: str) -> tuple[Suggestion, ...]:
    """The best of each sort of change that finishes sooner in all draws but one."""
    saved = [*inputs.snapshot.jobs, *(each.saved for each in inputs.gates.deferred)]
    job = next(each.job for each in saved if each.job.id == job_id)
    now_s, futures = inputs.snapshot.now_s, _futures(inputs, job, _Variant(Change.KIND, job))
    ends_s = [each.ends_s.get(job_id, inf) for each in futures]
    if median(ends_s) == inf or all(each.starts_s.get(job_id) == now_s for each in futures):
        return ()
    least_s = max(_LEAST_SAVING_S, _LEAST_SAVING * (median(ends_s) - now_s))
    best: dict[Change, Suggestion] = {}
    for variant in _variants(inputs, job, futures[0].first_reason):
        tried = _futures(inputs, job, variant)
        new_ends_s = [each.ends_s.get(job_id, inf) for each in tried]
        savings_s = [
            end_s - new_s if end_s < inf else 0.0
            for end_s, new_s in zip(ends_s, new_ends_s, strict=True)
        ]
        saves_s, rival = median(savings_s), best.get(variant.change)
        if sorted(savings_s)[1] > 0 and saves_s >= (rival.saves_s if rival else least_s):
            config = variant.job.configs[0]
            best[variant.change] = Suggestion(
                variant.change,
                config.kind,
                config.devices,
                variant.job.time_limit_s,
                variant.slowdown,
                median(each.starts_s.get(job_id, inf) for each in tried),
                median(new_ends_s),
                saves_s,
            )
    return tuple(sorted(best.values(), key=lambda each: -each.saves_s))


def _variants(inputs: ForecastInput, job: Job, reason: Reason | None) -> Iterator[_Variant]:
    belief, cluster = inputs.beliefs[job.id], inputs.cluster
    own = belief.present.config
    shapes: list[tuple[Change, str, int, float]] = []
    if not job.elastic:
        kinds = sorted(inputs.slowdowns[job.id].items(), key=lambda item: item[1])[:_MOST_KINDS]
        shapes += [(Change.KIND, kind, own.devices, slowdown) for kind, slowdown in kinds]
        sizes = [size for n in range(1, _MOST_SIZES + 1) if (size := own.devices >> n)]
        shapes += [(Change.DEVICES, own.kind, size, own.devices / size) for size in sizes]
    for change, kind, devices, slowdown in shapes:
        config = own._replace(kind=kind, parts=cluster.spread(kind, devices))
        if cluster.can_host(config):
            yield _Variant(change, _slower(job, config, slowdown), slowdown)
    if isinstance(reason, BehindReservation) and reason.start_s < inf:
        limit_s = _WINDOW_USED * (reason.start_s - inputs.snapshot.now_s) // 60 * 60
        is_credible = belief.total.origin is Origin.GUESS or belief.total.value <= limit_s
        if is_credible and belief.served_s < limit_s < (job.time_limit_s or inf):
            yield _Variant(Change.TIME_LIMIT, replace(job, time_limit_s=limit_s))
    if not job.preemptible:
        yield _Variant(Change.PREEMPTIBLE, replace(job, preemptible=True))


def _slower(job: Job, config: Config, slowdown: float) -> Job:
    limit_s = job.time_limit_s
    if limit_s and slowdown > 1:
        limit_s = ceil(limit_s * slowdown / 60) * 60.0
    return replace(job, configs=(config,), time_limit_s=limit_s)


def _futures(inputs: ForecastInput, job: Job, variant: _Variant) -> list[ForwardRun]:
    belief = believed = inputs.beliefs[job.id]
    is_reshaped = variant.job.configs != job.configs
    if is_reshaped or variant.change is Change.TIME_LIMIT:
        options = belief.options
        if is_reshaped:
            options = {RunOption(variant.job.configs[0], job.batch_size): belief.total}
        limit_s = variant.job.time_limit_s or inf
        options = {
            option: total._replace(value=min(total.value * variant.slowdown, limit_s))
            for option, total in options.items()
        }
        present, total = next(iter(options.items()))
        believed = belief._replace(options=options, present=present, total=total)

    def swap(saved: SavedJob) -> SavedJob:
        return saved._replace(job=variant.job) if saved.job.id == job.id else saved

    def time_left(draw: int, other: Job, its: Belief) -> Callable[[RunOption], float]:
        if other.id != job.id:
            return drawn(draw, _DRAWS, other, its)
        # Its work stays what it was: being cut off by a shorter limit is no saving.
        left_s = drawn(draw, _DRAWS, job, belief)
        return (lambda _: left_s(belief.present) * variant.slowdown) if is_reshaped else left_s

    deferred = [each._replace(saved=swap(each.saved)) for each in inputs.gates.deferred]
    changed = replace(
        inputs,
        snapshot=inputs.snapshot._replace(jobs=tuple(map(swap, inputs.snapshot.jobs))),
        gates=replace(inputs.gates, deferred=deferred),
        beliefs=inputs.beliefs | {job.id: believed},
    )
    return [run_forward(changed, partial(time_left, n), _STEPS, job.id) for n in range(_DRAWS)]
