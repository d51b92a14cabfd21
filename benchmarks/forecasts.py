"""Duration forecasts on AAIC, each made from the jobs that had ended when the job was submitted."""

from heapq import heappop, heappush
from math import exp, log
from statistics import median

from benchmarks.harness import DATA, table
from shunter.estimate.history import DurationHistory
from shunter.formats.traces.reader import read_trace
from shunter.model.job import Config, Job


def measure(quarter: str) -> list[object]:
    rows = read_trace(DATA / f"aaic/aaicwl-{quarter}.csv.gz").rows
    history, running = DurationHistory(), []
    ours, limits, covered = [], [], 0
    for order, row in enumerate(sorted(rows, key=lambda row: row.submit_s)):
        while running and running[0][0] <= row.submit_s:
            history.record(*heappop(running)[2:])
        configs = (Config("gpu", (row.devices,)),)
        job = Job(row.id, row.submit_s, configs, row.user, time_limit_s=row.time_limit_s)
        forecast, true_s = history.forecast(job), max(row.duration_s, 1.0)
        ours.append(abs(log(max(forecast.value, 1.0) / true_s)))
        limits.append(abs(log((row.time_limit_s or 1.0) / true_s)))
        covered += ours[-1] <= forecast.spread
        heappush(running, (row.submit_s + true_s, order, job, true_s))
    factors = (f"{exp(median(errors)):.1f}x" for errors in (limits, ours))
    return [quarter, *factors, f"{covered / len(rows):.0%}"]


def report() -> str:
    header = ["AAIC", "Time limit alone", "Forecast", "Within one spread"]
    return table(header, map(measure, ("2017Q3", "2017Q4", "2018Q1", "2018Q3")))
