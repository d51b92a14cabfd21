"""The replays of a study, run side by side, one to a core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from shunter.formats.traces.results import write_replay
from shunter.model.cluster import Cluster
from shunter.model.declaration import check_range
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

Watcher = Callable[[str, float], None]
"""Told what is being replayed, and the fraction of it that is done."""

_MOST_WORKERS = 1024
_WATCH_EVERY_S = 0.25
_BYTES_A_ROW = 3000
"""What a replay holds for each job, with a margin."""

_inputs: Inputs
_done: Any
"""In a worker: the study's inputs, and each trial's progress in shared memory."""


class Trial(NamedTuple):
    """One replay that is asked of a worker."""

    policy: str
    cluster: Cluster
    options: Options
    detailed: bool = False
    """Whether to bring back every job and run."""
    out: Path | None = None
    window: range | None = None
    """Only these rows, counted in submit order."""
    traffic: Traffic | None = None
    """Given to every job."""
    record_links: bool = False
    today: Mapping[str, int] | None = None
    """The devices of the site's own cluster, if this is another."""


class Result(NamedTuple):
    """What comes back from a trial that ran to its end."""

    summary: Summary
    account: list[str]
    """How many rows were used and skipped, and what was guessed."""
    by_chance: bool
    """Whether another seed could give other figures."""
    details: "Details | None"
    estimated: Mapping[tuple[str, str], float | None]
    node_failures: int
    unusable: list[str]
    """A sentence for each kind that today's cluster lacks, and that no job could use."""


class PolicyFailure(NamedTuple):
    """A policy's own fault, which spoils no other replay."""

    message: str


def _run_trial(inputs: Inputs, trial: Trial, progress: Progress) -> Result | PolicyFailure:
    scenario = replace(
        inputs.scenario(trial.options), record_links=trial.record_links, today=trial.today
    )
    try:
        trace = _trace_for(inputs.trace, trial)
        replay = Simulation(trace, trial.cluster, trial.policy, scenario).run(progress)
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
    new = trial.cluster.devices.keys() - (trial.today or trial.cluster.devices).keys()
    used = {it.kind for each in replay.jobs for it in each.job.configs} if new else set()
    unusable = [
        f"No job could use {kind}, which is new; say which may, as in --move all={kind}."
        for kind in sorted(new - used)
    ]
    return Result(
        summarise(replay),
        [*row_account(replay), *(f"  {each}" for each in unusable)],
        replay.by_chance,
        details,
        replay.estimated,
        replay.node_failures,
        unusable,
    )


def _trace_for(trace: Trace, trial: Trial) -> Trace:
    if trial.window:
        rows = sorted(trace.rows, key=attrgetter("submit_s"))
        trace = replace(trace, rows=rows[trial.window.start : trial.window.stop], skipped=[])
    if trial.traffic:
        trace = replace(trace, rows=[row._replace(traffic=trial.traffic) for row in trace.rows])
    return trace


class TrialPool:
    """Runs trials of one study's inputs, in worker processes where there are several."""

    def __init__(
        self, inputs: Inputs, workers: int | None = None, watcher: Watcher | None = None
    ) -> None:
        check_range("--workers", workers, 1, _MOST_WORKERS)
        self.inputs = inputs
        self.workers = workers or _affordable_workers(len(inputs.trace.rows))
        self._watcher = watcher or (lambda label, done: None)

    def run(self, trials: Sequence[Trial], label: str) -> list[Result | PolicyFailure]:
        """The results are in the trials' order, and do not depend on the number of workers."""
        if min(self.workers, len(trials)) > 1:
            return self._run_side_by_side(trials, label)

        def progress(before: int, ended: int, jobs: int) -> None:
            self._watcher(label, (before + ended / jobs) / len(trials))

        return [_run_trial(self.inputs, one, partial(progress, n)) for n, one in enumerate(trials)]

    def _run_side_by_side(
        self, trials: Sequence[Trial], label: str
    ) -> list[Result | PolicyFailure]:
        # A fork shares the log with the workers, and needs no main guard in the caller's script.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        done, others = context.RawArray("d", len(trials)), multiprocessing.active_children()
        count = min(self.workers, len(trials))
        with ProcessPoolExecutor(count, context, _begin_worker, (self.inputs, done)) as executor:
            try:
                futures = [executor.submit(_work, *numbered) for numbered in enumerate(trials)]
                while (state := wait(futures, _WATCH_EVERY_S, FIRST_EXCEPTION)).not_done:
                    for future in state.done:
                        future.result()
                    self._watcher(label, sum(done) / len(trials))
                return [future.result() for future in futures]
            except BrokenProcessPool:
                cause = "a replay's process was killed, perhaps for want of memory"
                raise InputError(f"{cause}; try fewer --workers") from None
            except BaseException:
                for worker in set(multiprocessing.active_children()).difference(others):
                    worker.kill()
                raise


def _affordable_workers(rows: int) -> int:
    process = psutil.Process()
    has_affinity = hasattr(process, "cpu_affinity")
    cores = len(process.cpu_affinity() or ()) if has_affinity else psutil.cpu_count()
    return max(min(cores or 1, psutil.virtual_memory().available // (_BYTES_A_ROW * rows + 1)), 1)


def _begin_worker(inputs: Inputs, done: Any) -> None:
    global _inputs, _done
    _inputs, _done = inputs, done
    # An interrupt is for the parent, which ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(number: int, trial: Trial) -> Result | PolicyFailure:
    def progress(ended: int, jobs: int) -> None:
        _done[number] = ended / jobs

    result = _run_trial(_inputs, trial, progress)
    _done[number] = 1.0
    return result
