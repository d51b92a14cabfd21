"""Follows the jobs that arrive by sbatch, and brings those that opt in to where the engine says.

Each step is chosen from the latest read alone, so it does not matter which was the last to work.
"""

import time
from contextlib import suppress

from shunter.backends.slurm import changes
from shunter.backends.slurm.assignment import why_not_started
from shunter.backends.slurm.descriptions import SlurmDescriber, has_own_begin
from shunter.backends.slurm.nodes import names_in
from shunter.backends.slurm.pending_changes import PendingChanges
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import FORGOTTEN, SlurmRun, SlurmRuns, verdict
from shunter.backends.slurm.shapes import as_submitted, needs_of, retyped
from shunter.model.events import Outcome

_TRIES = 3
_TRIES_TO_STOP = 6
"""More, as giving up is for good, and a restart of the controller can fail several."""


class Steering:
    def __init__(
        self,
        runs: SlurmRuns,
        offers: SlurmDescriber,
        pending: PendingChanges,
        steers: bool,
        start_timeout_s: float,
    ) -> None:
        self.refusals: set[str] = set()
        """The origins of the jobs that turned out not to be preemptible."""
        self._runs, self._offers, self._pending = runs, offers, pending
        self._steers, self._start_timeout_s = steers, start_timeout_s

    def review(self, run: SlurmRun, polled: SlurmState) -> None:
        entry, runs = polled.entries.get(run.origin), self._runs
        ending = entry.ending if entry else polled.endings.get(run.origin)
        if entry and self._is_to_be_requeued(entry):
            run.was_told = True
            self._pending.want(entry.id, changes.requeue(entry))
        elif (
            ending
            and (entry.is_signalled if entry else run.was_told)
            and ending.state in changes.EXITS
        ):
            runs.finish(run, Outcome.FAILED, "it exited when told to stop, and was not requeued")
        elif ending:
            outcome, error = verdict(ending)
            # Slurm has chosen not to requeue it, so it will not run again.
            runs.finish(run, Outcome.FAILED if error else outcome, error, ending)
        elif not entry:
            runs.finish(run, Outcome.FAILED, FORGOTTEN)
        elif entry.is_active:
            self._review_active(run, entry, polled)
        elif run.was_told or run.began_s or run.restarts not in (None, entry.restarts):
            runs.finish(run, Outcome.STOPPED)
        elif run.is_recovered:
            runs.finish(run, Outcome.NOT_STARTED, "the service was restarted")
        else:
            self._review_starting(run, entry, polled)

    def tend(self, entry: SlurmJob, polled: SlurmState) -> None:
        """For a job that has opted in, and has no run."""
        if self._is_to_be_requeued(entry):
            self._pending.want(entry.id, changes.requeue(entry))
        elif not entry.is_pending:
            self._offers.forgive(entry.id)
        elif cause := self._offers.shape(entry, polled.fleet).cause:
            self._pending.want(entry.row, changes.leave(entry, cause))
        elif not has_own_begin(entry):
            self._pending.want(entry.row, changes.park(entry))

    def _is_to_be_requeued(self, entry: SlurmJob) -> bool:
        if not (self._steers and changes.awaits_requeue(entry)):
            return False
        return self._pending.tries(entry.id, changes.requeue(entry)) < _TRIES_TO_STOP

    def _review_active(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> None:
        if run.began_s and entry.state == "RUNNING" and entry.restarts != run.restarts:
            # It was requeued, and has started again, between two reads.
            self._runs.finish(run, Outcome.STOPPED)
            return
        self._runs.note_running(run, entry, names_in(entry.node_list))
        self._offers.forgive(entry.id)
        is_to_stop = run.was_told or (entry.is_signalled and entry.id not in self.refusals)
        if not (self._steers and is_to_stop) or entry.state == "COMPLETING":
            return
        # The engine knows a running job only as it was at the last survey.
        may_stop = entry.is_signalled or self._offers.is_preemptible(entry, polled.fleet)
        series = self._next_to_stop(run, entry, polled) if may_stop else None
        if series is None or self._pending.tries(entry.id, series) >= _TRIES_TO_STOP:
            run.was_told, run.signalled_s, self._runs.needs_survey = False, None, True
            self.refusals.add(entry.id)
        else:
            self._pending.want(entry.id, series)

    def _next_to_stop(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> changes.Series:
        assert entry.comment
        options = self._offers.shape(entry, polled.fleet).options
        if options.signal and run.signalled_s is None:
            # The note does not prove the signal, and a second one does less harm than none.
            warning = changes.warn(entry, options.signal)
            if not self._pending.has_worked(entry.id, warning):
                return warning
        run.signalled_s = run.signalled_s or time.monotonic()
        is_due = not options.signal or time.monotonic() >= run.signalled_s + options.grace
        return changes.requeue(entry) if is_due else []

    def _review_starting(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> None:
        assert run.start
        run.restarts, config = entry.restarts, run.start.config
        shape = self._offers.shape(entry, polled.fleet)
        same = (each._replace(eligible=config.eligible) == config for each in shape.configs)
        if not entry.is_steered or shape.cause or not any(same) or self._offers.obstacle(entry):
            self._runs.finish(run, Outcome.NOT_STARTED, "it has changed in Slurm")
            return
        try:
            self._pending.want(entry.id, self._next_to_start(run, entry, polled))
        except ValueError as error:
            # Having no run, it is parked again in this same round.
            self._offers.note_setback(entry.id, str(error))
            self._runs.finish(run, Outcome.NOT_STARTED, str(error))

    def _next_to_start(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> changes.Series:
        """Raises ValueError with the cause if the job is to be taken back."""
        assert run.start and entry.comment
        nodes, kind, pending = list(run.seats), run.start.config.kind, self._pending
        request = as_submitted(entry.request, entry.comment)
        is_mixed = polled.fleet.is_mixed(kind, polled.fleet.mask(",".join(nodes)))
        types = retyped(request, kind, is_mixed)
        if not (run.is_prepared and entry.comment.stage):
            series = changes.park(entry)
            run.is_prepared = not series
            series = series or changes.place(entry, nodes, types)
        elif not _is_placed(entry, nodes, kind if types else None):
            raise ValueError(pending.failure(entry.id) or "Slurm does not show its placement")
        elif entry.is_parked:
            series = changes.release(entry)
        elif cause := why_not_started(run, entry, polled, self._start_timeout_s):
            raise ValueError(cause)
        else:
            return []
        if pending.tries(entry.id, series) >= _TRIES:
            raise ValueError(pending.failure(entry.id) or "Slurm does not show the update")
        return series


def _is_placed(entry: SlurmJob, nodes: list[str], kind: str | None) -> bool:
    with suppress(ValueError):
        before = needs_of(as_submitted(entry.request, entry.comment)).gpus
        has_gpus = needs_of(entry.request).gpus == before._replace(kind=kind or before.kind)
        return has_gpus and set(names_in(entry.request.required)) == set(nodes)
    return False
