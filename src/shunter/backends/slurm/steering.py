"""Follows the jobs that arrive by sbatch, and brings those that opt in to where the engine says.

Each step is chosen from the latest read alone, so it does not matter which was the last to work.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from shunter.backends.slurm import changes
from shunter.backends.slurm.comments import CommentOptions
from shunter.backends.slurm.descriptions import SlurmDescriber, has_own_begin
from shunter.backends.slurm.nodes import names_in
from shunter.backends.slurm.poller import PendingChanges, SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import FORGOTTEN, SlurmRun, SlurmRuns, verdict
from shunter.backends.slurm.shapes import needs_of, retyped
from shunter.model.events import Outcome

_TRIES = 3
_TRIES_TO_STOP = 6
"""More, as giving up is for good, and a restart of the controller can fail several."""


@dataclass
class Steering:
    """Chooses the next change to each job that arrived by sbatch, and notes when its runs end."""

    _runs: SlurmRuns
    _describer: SlurmDescriber
    _pending: PendingChanges
    _steers: bool
    _start_timeout_s: float
    refusals: set[str] = field(default_factory=set)
    """The origins of the jobs that turned out not to be preemptible."""

    def review(self, run: SlurmRun, polled: SlurmState) -> None:
        entry, runs = polled.entries.get(run.origin), self._runs
        ending = entry.ending if entry else polled.endings.get(run.origin)
        was_warned = entry.is_signalled if entry else run.was_told
        if entry and self._is_to_be_requeued(entry):
            run.was_told = True
            self._pending.want(entry.id, changes.requeue(entry))
        elif ending and was_warned and ending.state in changes.EXITS:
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

    def review_without_run(self, entry: SlurmJob, polled: SlurmState) -> None:
        """For a job that has opted in, and has no run."""
        if self._is_to_be_requeued(entry):
            self._pending.want(entry.id, changes.requeue(entry))
        elif not entry.is_pending:
            self._describer.forget_setbacks(entry.id)
        elif cause := self._describer.shape(entry).cause:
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
        self._runs.note_running(run, entry)
        self._describer.forget_setbacks(entry.id)
        is_to_stop = run.was_told or (entry.is_signalled and entry.id not in self.refusals)
        if not (self._steers and is_to_stop) or entry.state == "COMPLETING":
            return
        # The engine knows a running job only as it was when the runs were last reported.
        shape = self._describer.shape(entry)
        may_stop = entry.is_signalled or self._describer.is_preemptible(entry, shape)
        series = self._next_to_stop(run, entry, shape.options, polled) if may_stop else None
        if series is None or self._pending.tries(entry.id, series) >= _TRIES_TO_STOP:
            run.was_told, run.signalled_s, self._runs.have_changed = False, None, True
            run.warning = []
            self.refusals.add(entry.id)
        else:
            self._pending.want(entry.id, series)

    def _next_to_stop(
        self, run: SlurmRun, entry: SlurmJob, options: CommentOptions, polled: SlurmState
    ) -> changes.Series:
        assert entry.comment
        if options.signal and run.signalled_s is None:
            # The note does not prove the signal, and a second one does less harm than none.
            if entry.id not in polled.has_steps:
                return []
            warning = changes.warn(entry, options.signal, has_steps=polled.has_steps[entry.id])
            # Its steps may have ended on the signal, which must not then go to its shell.
            if not self._pending.has_worked(entry.id, run.warning or warning):
                run.warning = warning
                return warning
        is_due = run.has_had_grace(options.grace) or not options.signal
        return changes.requeue(entry) if is_due else []

    def _review_starting(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> None:
        run.restarts, config = entry.restarts, run.start.config
        shape = self._describer.shape(entry)
        same = (each._replace(eligible=config.eligible) == config for each in shape.configs)
        if not entry.is_steered or shape.cause or not any(same) or self._describer.obstacle(entry):
            self._runs.finish(run, Outcome.NOT_STARTED, "it has changed in Slurm")
            return
        nodes = polled.fleet.mask(",".join(run.assigned))
        if cause := self._describer.admission.admit(entry, config, nodes):
            self._runs.finish(run, Outcome.NOT_STARTED, cause)
            return
        try:
            self._pending.want(entry.id, self._next_to_start(run, entry, polled))
        except ValueError as error:
            # Having no run, it is parked again in this same round.
            self._describer.note_setback(entry.id, str(error))
            self._runs.finish(run, Outcome.NOT_STARTED, str(error))

    def _partitions(self, entry: SlurmJob, nodes: list[str]) -> dict[str, tuple[str, str]]:
        """One that lacks the nodes would keep the job waiting until Slurm next backfills."""
        fleet, named = self._describer.admission.fleet, entry.original_request.partitions
        chosen = fleet.mask(",".join(nodes))
        kept = ",".join(it for it in named.split(",") if fleet.partitions.get(it, 0) & chosen)
        return {"Partition": (named, kept)} if kept not in ("", named) else {}

    def _next_to_start(self, run: SlurmRun, entry: SlurmJob, polled: SlurmState) -> changes.Series:
        """Raises ValueError with the cause if the job is to be taken back."""
        assert entry.comment
        nodes, kind, pending = list(run.assigned), run.start.config.kind, self._pending
        is_mixed = polled.fleet.is_mixed(kind, polled.fleet.mask(",".join(nodes)))
        types = retyped(entry.original_request, kind, is_mixed)
        if not (run.is_prepared and entry.comment.stage):
            series = changes.park(entry)
            run.is_prepared = not series
            series = series or changes.place(entry, nodes, types | self._partitions(entry, nodes))
        elif not _is_placed(entry, nodes, kind if types else None):
            raise ValueError(pending.failure(entry.id) or "Slurm does not show its placement")
        elif entry.is_parked:
            series = changes.release(entry)
        elif cause := run.why_not_started(entry, polled, self._start_timeout_s):
            raise ValueError(cause)
        else:
            return []
        if pending.tries(entry.id, series) >= _TRIES:
            raise ValueError(pending.failure(entry.id) or "Slurm does not show the update")
        return series


def _is_placed(entry: SlurmJob, nodes: list[str], kind: str | None) -> bool:
    with suppress(ValueError):
        before, now = needs_of(entry.original_request), needs_of(entry.request)
        has_gpus = (now.gpus, now.kind) == (before.gpus, kind or before.kind)
        return has_gpus and set(names_in(entry.request.required)) == set(nodes)
    return False
