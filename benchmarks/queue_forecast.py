"""Forecasts of start and finish during a replay of AAIC, against those from time limits."""

from collections import Counter
from math import ceil, inf
from random import Random
from statistics import mean, median
from typing import NamedTuple

from benchmarks.harness import DATA, in_parallel, table
from shunter.engine.snapshot import PastUse
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from shunter.model.events import JobSubmitted
from shunter.policy.default import Shunter
from shunter.service.forecast.draws import by_limit
from shunter.service.forecast.figures import Span
from shunter.service.forecast.forward import run_forward
from shunter.service.forecast.inputs import ForecastInput, capture
from shunter.service.forecast.spans import STEPS, forecast_all
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario
from shunter.state.ledger import Listener

QUARTERS = {"2017Q4": "2017Q4 (tuned on)", "2018Q1": "2018Q1 (held out)"}
CLUSTER = "gpu=40x8"
JOBS = 40_000
SAMPLE = 50
DAY_S = 86400
REMEMBERED_DAYS = 21


class Case(NamedTuple):
    job_id: str
    scene: ForecastInput
    start_s: float
    end_s: float


class DailyUse(Listener):
    """Stands in for the service's history, which tells fair shares what each owner has had."""

    def __init__(self, ledger):
        self._ledger, self._device_s = ledger, Counter()
        ledger.listeners.append(self)

    def run_closed(self, run):
        job, now_s = run.state.job, self._ledger.now_s
        day = (run.start_s + now_s) / 2 // DAY_S
        self._device_s[job.user, job.team, day] += run.config.devices * (now_s - run.start_s)

    def past(self) -> tuple[PastUse, ...]:
        found, today = [], self._ledger.now_s // DAY_S
        for (user, team, day), device_s in self._device_s.items():
            if device_s and day > today - REMEMBERED_DAYS:
                start_s = day * DAY_S
                devices = ceil(device_s / min(DAY_S, self._ledger.now_s - start_s))
                end_s = start_s + device_s / devices
                found.append(PastUse(user, team, "gpu", devices, start_s, end_s))
        return tuple(found)


def sample(quarter: str) -> list[Case]:
    """A uniform sample of the submissions that had to wait, each with what was known then."""
    trace = read_trace(DATA / f"aaic/aaicwl-{quarter}.csv.gz")
    simulation = Simulation(trace, read_cluster(CLUSTER), "shunter", Scenario(limit=JOBS))
    engine, chance, step = simulation.engine, Random(0), simulation.engine.step
    use, reservoir, waited = DailyUse(engine.ledger), [], 0

    def watched_step(now_s, events):
        nonlocal waited
        result = step(now_s, events)
        for event in events:
            if isinstance(event, JobSubmitted) and event.job.id in engine.ledger.waiting:
                place = chance.randint(0, waited) if waited >= SAMPLE else waited
                waited += 1
                if place < SAMPLE:
                    snapshot = engine.snapshot()._replace(past_use=use.past())
                    scene = capture(engine.ledger, simulation.estimator, Shunter, snapshot)
                    reservoir[place : place + 1] = [(event.job.id, scene)]
        return result

    engine.step = watched_step
    outcomes = {each.job.id: (each.start_s, each.end_s) for each in simulation.run().jobs}
    return [Case(job_id, scene, *outcomes[job_id]) for job_id, scene in reservoir]


def forecasts(case: Case) -> list[tuple[Span | None, float, float]]:
    """For the start and the finish: the forecast, the one from time limits, and the truth."""
    job_id, scene = case.job_id, case.scene
    ours, limits = forecast_all(scene, job_id)[job_id], run_forward(scene, by_limit, STEPS, job_id)
    return [
        (ours.start, limits.starts_s.get(job_id, inf), case.start_s),
        (ours.finish, limits.ends_s.get(job_id, inf), case.end_s),
    ]


def figures(results: list[tuple[Span | None, float, float]]) -> list[object]:
    both = [each for each in results if each[0] and each[1] < inf]
    ours = [abs(span.likely_s - true_s) / 60 for span, _, true_s in both]
    limits = [abs(limit_s - true_s) / 60 for _, limit_s, true_s in both]
    ranges = [(span, true_s) for span, _, true_s in both if span.late_s is not None]
    held = mean(span.early_s - 1 <= true_s <= span.late_s + 1 for span, true_s in ranges)
    kept = mean(true_s <= span.bound_s + 1 for span, _, true_s in both if span.bound_s is not None)
    errors = median(ours), median(limits), mean(ours), mean(limits)
    return [f"{len(both)} of {len(results)}", *errors, f"{held:.0%}", f"{kept:.0%}"]


def measure(quarter: str) -> list[list[object]]:
    starts, finishes = zip(*map(forecasts, sample(quarter)), strict=True)
    label = QUARTERS[quarter]
    return [[label, "start", *figures(starts)], [label, "finish", *figures(finishes)]]


def report() -> str:
    header = (
        "AAIC|Of|Forecast|Median error, min|By limits|Mean error, min|By limits|In range|In bound"
    )
    rows = in_parallel(measure, list(QUARTERS)).values()
    return table(header.split("|"), [row for quarter in rows for row in quarter])
