"""Devices in use, and jobs that wait, over time."""

import numpy as np

from shunter.model.cluster import Cluster
from shunter.study.details import Floats, PastRuns
from shunter.study.pages.charts import SLICES, Spec, axis, over_time, pen, pens
from shunter.study.replays import Case
from shunter.study.study import Study


def end_of(study: Study) -> float:
    """Of the longest replay, so that all charts share one scale."""
    return max(study.summary(case).makespan_s for case in study.cases) or 1.0


def use_chart(study: Study, case: Case) -> Spec:
    end_s, cluster = end_of(study), study.replays.trials[case].cluster
    shares = shares_in_use(study.details(case).runs, cluster, end_s)
    series = {
        f"{kind} ({cluster.devices[kind]:,})": (share, pen(number) | {"width": 1.8})
        for number, (kind, share) in enumerate(shares.items())
    }
    return over_time(series, end_s, axis("devices in use", tickformat=".0%", range=[0, 1.04]))


def queue_chart(study: Study) -> Spec:
    end_s, series = end_of(study), {}
    for case, look in pens(study).items():
        details = study.details(case)
        done, runs = details.finished, details.runs
        present = _mean_sums(details.submit_s[done], details.end_s[done], 1.0, end_s)
        running = _mean_sums(runs.start_s, runs.end_s, 1.0, end_s)
        series[study.name(case)] = (present - running).clip(0).round(2), look
    return over_time(series, end_s, axis("jobs waiting", hoverformat=",.1f"))


def shares_in_use(runs: PastRuns, cluster: Cluster, end_s: float) -> dict[str, Floats]:
    kinds, starts_s, shares = np.array(runs.kind), _first_held_s(runs), {}
    for kind, devices in cluster.devices.items():
        own = kinds == kind
        held = _mean_sums(starts_s[own], runs.end_s[own], runs.size[own], end_s)
        shares[kind] = (held / devices).round(4)
    return shares


def _first_held_s(runs: PastRuns) -> Floats:
    """Two jobs packed on one device hold it once, so the second counts from the first's end."""
    starts_s, held_until_s = runs.start_s.copy(), dict[int, float]()
    whole = np.flatnonzero((runs.counts == 1) & (runs.size == 1))
    devices = runs.devices[runs.counts.cumsum()[whole] - 1]
    columns = (each.tolist() for each in (whole, devices, starts_s[whole], runs.end_s[whole]))
    for at, device, start_s, end_s in zip(*columns, strict=True):
        if (until_s := held_until_s.get(device, 0.0)) > start_s:
            starts_s[at] = min(until_s, end_s)
        held_until_s[device] = max(until_s, end_s)
    return starts_s


def _mean_sums(from_s: Floats, to_s: Floats, weights: Floats | float, end_s: float) -> Floats:
    """In each slice of time, the mean sum of the weights of the spans that are open."""
    sums = np.zeros(SLICES)
    for times_s, sign in ((from_s, 1.0), (to_s, -1.0)):
        places = times_s * SLICES / end_s
        slices = np.minimum(places.astype(int), SLICES - 1)
        steps = sign * np.broadcast_to(weights, places.shape)
        sums += np.bincount(slices, steps, SLICES).cumsum()
        sums -= np.bincount(slices, steps * (places - slices), SLICES)
    return sums
