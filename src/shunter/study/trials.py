"""One replay of a study: what is asked of a worker, and what comes back."""

from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shunter.formats.traces.results import write_replay
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.trace import Trace
from shunter.model.traffic import Traffic
from shunter.report.metrics import Summary, summarise
from shunter.report.tables import row_account
from shunter.sim.replay import Progress, Simulation
from shunter.study.inputs import Inputs
from shunter.study.options import Options

if TYPE_CHECKING:
    from shunter.study.details import Details


class Trial(NamedTuple):
    policy: str
    cluster: Cluster
    options: Options
    detailed: bool = False
    """Whether to bring back every job and stay."""
    out: Path | None = None
    window: range | None = None
    """Only these rows, counted in submit order."""
    traffic: Traffic | None = None
    """Given to every job."""
    record_links: bool = False


class Result(NamedTuple):
    summary: Summary
    account: list[str]
    """How many rows were used and skipped, and what was guessed."""
    by_chance: bool
    """Whether another seed could give other figures."""
    details: "Details | None"


class PolicyFailure(NamedTuple):
    """A policy's own fault, which spoils no other replay."""

    message: str


def run_trial(
    inputs: Inputs, trial: Trial, progress: Progress | None = None
) -> Result | PolicyFailure:
    scenario = replace(inputs.scenario(trial.options), record_links=trial.record_links)
    try:
        simulation = Simulation(
            _trace_for(inputs.trace, trial), trial.cluster, trial.policy, scenario
        )
        replay = simulation.run(progress)
    except InputError:
        raise
    except Exception as error:
        return PolicyFailure(f"{type(error).__name__}: {error}")
    if trial.out:
        write_replay(replay, trial.out)
    details = None
    if trial.detailed:
        from shunter.study.details import details_of

        details = details_of(replay)
    return Result(summarise(replay), row_account(replay), replay.by_chance, details)


def _trace_for(trace: Trace, trial: Trial) -> Trace:
    if trial.window:
        rows = sorted(trace.rows, key=attrgetter("submit_s"))
        trace = replace(trace, rows=rows[trial.window.start : trial.window.stop], skipped=[])
    if trial.traffic:
        trace = replace(trace, rows=[row._replace(traffic=trial.traffic) for row in trace.rows])
    return trace
