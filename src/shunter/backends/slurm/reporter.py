"""Tells the service how things stand in Slurm."""

from collections.abc import Container

from shunter.backends.site import SiteReport, SiteRun
from shunter.backends.slurm.assignment import Seating
from shunter.backends.slurm.descriptions import SlurmDescriber
from shunter.backends.slurm.nodes import SlurmNodes, names_in
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import SlurmRun, SlurmRuns
from shunter.backends.slurm.shapes import asks_for_gpus
from shunter.backends.slurm.submitted import Submitted


class SlurmReporter:
    """Makes a report of each read of Slurm."""

    def __init__(
        self, runs: SlurmRuns, offers: SlurmDescriber, submitted: Submitted, steers: bool
    ) -> None:
        self.fleet: SlurmNodes | None = None
        """That of the last report, which the engine's indexes refer to."""
        self._runs, self._offers, self._submitted, self._steers = runs, offers, submitted, steers
        self._listed: Container[str] | None = None

    def report(
        self, polled: SlurmState, enlisted: set[str], protected: Container[str]
    ) -> SiteReport:
        runs, fleet = self._runs, polled.fleet
        over, runs.over = runs.over - self._submitted.origins, set()
        followed, self._listed = self._followed(polled, enlisted - over), polled.entries
        jobs = {origin: self._offers.describe(entry, fleet) for origin, entry in followed.items()}
        report = SiteReport({**jobs}, has_all_jobs=True, retries=list(over))
        for origin, entry in followed.items():
            if not (entry.is_pending or origin in runs.live):
                runs.open(run := SlurmRun(origin, slurm_id=origin))
                runs.note_running(run, entry, names_in(entry.node_list))
                runs.needs_survey = True
        if fleet is not self.fleet:
            self.fleet, report.cluster = fleet, fleet.cluster
        if runs.needs_survey or report.cluster:
            report.runs = self._survey(polled, followed | self._submitted.entries, protected)
        return report

    def _followed(self, polled: SlurmState, waiting: Container[str]) -> dict[str, SlurmJob]:
        """Jobs that hold GPUs are followed even if they are Slurm's, as forecasts need their ends.

        All the others only count as holding what they do.
        """
        followed, own = {}, {entry.id for entry in self._submitted.entries.values()}
        for origin, entry in polled.entries.items():
            # One that has started and ended between two reads is adopted, to end as it did.
            has_run = entry.ending and entry.node_list and entry.state != "CANCELLED"
            is_new = self._listed is not None and origin not in self._listed and not entry.run_name
            is_missed = has_run and (origin in waiting or (is_new and asks_for_gpus(entry.request)))
            if origin in self._runs.live or is_missed:
                followed[origin] = entry
            elif not (entry.ending or origin in own):
                counts = entry.is_active or not self._steers
                if entry.comment or (counts and asks_for_gpus(entry.request)):
                    followed[origin] = entry
        return followed

    def _survey(
        self, polled: SlurmState, entries: dict[str, SlurmJob], protected: Container[str]
    ) -> dict[str, SiteRun]:
        seating, found, self._runs.needs_survey = Seating(polled), {}, False
        for run in sorted(self._runs.live.values(), key=lambda run: not run.seats):
            where = seating.keep(run) if run.seats else seating.find(run, entries.get(run.origin))
            found[run.origin] = where._replace(
                is_stopping=run.was_told, is_protected=run.origin in protected
            )
        return found
