"""Tells the service how things stand in Slurm: its jobs, where they run, and what else is held."""

import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from shunter.backends.site import NodeState, SiteReport, SiteRun
from shunter.backends.slurm.descriptions import SlurmDescriber
from shunter.backends.slurm.nodes import SlurmNodes, names_in
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import SlurmRun, SlurmRuns, began_s_of
from shunter.backends.slurm.shapes import asks_for_gpus, needs_of
from shunter.backends.slurm.standbys import Departure
from shunter.backends.slurm.submitted import SubmittedJobs
from shunter.model.events import HeldOutside
from shunter.model.job import ANY_NODE, NO_DEVICE, Config

_CPUS, _MEMORY = " cpus", " memory"
"""No kind has such a name."""


@dataclass
class SlurmReporter:
    """Makes a report of each read of Slurm."""

    _runs: SlurmRuns
    _describer: SlurmDescriber
    _submitted: SubmittedJobs
    _steers: bool
    fleet: SlurmNodes
    """That of the last report, which the engine's indexes refer to."""
    _listed: Container[str] | None = None
    _bound_by: object = None
    """What the jobs of `shunter submit` were last bound by, besides the fleet."""

    def report(
        self,
        polled: SlurmState,
        enlisted: set[str],
        protected: Container[str],
        departed: Mapping[str, Departure],
    ) -> SiteReport:
        runs, fleet = self._runs, polled.fleet
        ended, runs.ended = runs.ended - self._submitted.origins, set()
        followed, self._listed = self._followed(polled, enlisted - ended), polled.entries
        report = SiteReport(has_all_jobs=True, retries=list(ended))
        report.jobs = {key: self._describer.describe(each) for key, each in followed.items()}
        departed = {key: each for key, each in departed.items() if key not in runs.live}
        report.jobs |= {key: None for key, each in departed.items() if each.is_cancelled}
        begun = {key: each for key, each in departed.items() if not each.is_cancelled}
        new = [each for each in followed.values() if not (each.is_pending or each.id in runs.live)]
        bound_by = polled.rules, self._describer.admission.use.used, dict(self._submitted.standing)
        if fleet is not self.fleet or bound_by != self._bound_by:
            self.fleet, self._bound_by, report.cluster = fleet, bound_by, fleet.cluster
        if not (new or begun or runs.have_changed or report.cluster):
            return report
        assignment, entries = _Assignment(polled), followed | self._submitted.entries
        report.runs, runs.have_changed = {}, False
        for run in sorted(runs.live.values(), key=lambda run: not run.assigned):
            where = assignment.of_run(run, entries.get(run.origin))
            report.runs[run.origin] = where._replace(
                is_stopping=run.was_told, is_protected=run.origin in protected
            )
        for entry in new:
            where = assignment.guess(entry, began_s_of(entry))
            report.runs[entry.id] = where._replace(is_protected=entry.id in protected)
        for origin, standby in begun.items():
            report.runs[origin] = assignment.guess(standby.entry, standby.began_s)
        return report

    def _followed(self, polled: SlurmState, waiting: Container[str]) -> dict[str, SlurmJob]:
        """Jobs that hold GPUs are followed even if they are Slurm's, as forecasts need their ends.

        All the others only count as holding what they do.
        """
        followed, own = {}, self._submitted.slurm_ids
        for origin, entry in polled.entries.items():
            # One that has started and ended between two reads is adopted, to end as it did.
            has_run = entry.ending and entry.node_list and entry.state != "CANCELLED"
            is_new = self._listed is not None and origin not in self._listed and not entry.submitted
            is_missed = has_run and (origin in waiting or (is_new and asks_for_gpus(entry.request)))
            if origin in self._runs.live or is_missed:
                followed[origin] = entry
            elif not (entry.ending or origin in own):
                counts = entry.is_active or not self._steers
                if entry.comment or (counts and asks_for_gpus(entry.request)):
                    followed[origin] = entry
        return followed


class _Assignment:
    """Works out each run's part of what the nodes have in use. The rest is held outside."""

    def __init__(self, polled: SlurmState) -> None:
        self._fleet, self._loads = polled.fleet, polled.loads
        self._booked: dict[int, Counter[str]] = defaultdict(Counter)

    def of_run(self, run: SlurmRun, entry: SlurmJob | None) -> SiteRun:
        """Where the engine has put it, if it has."""
        if not run.assigned:
            return self.guess(entry, run.began_s or time.time())
        config, index = run.start.config._replace(eligible=ANY_NODE), self._fleet.index
        counts = {index[name]: count for name, count in run.assigned.items() if name in index}
        if run.began_s:
            self._book(config, counts)
        return SiteRun(config, counts, run.began_s or time.time())

    def guess(self, entry: SlurmJob | None, began_s: float) -> SiteRun:
        """squeue gives only totals, so they are dealt evenly, within what each node has in use."""
        fleet, names = self._fleet, names_in(entry.node_list) if entry else []
        if not (entry and (nodes := [fleet.index[name] for name in names if name in fleet.index])):
            return SiteRun(Config(NO_DEVICE, (0,)), {}, began_s)
        needs, counts, rest = needs_of(entry.request), {}, Counter[str]()
        for node in nodes:
            kinds = set(fleet.cluster.nodes[node].devices)
            rest.update({kind: self._unbooked(node, kind) for kind in sorted(kinds)})
        kind = max(rest, key=lambda each: (each == needs.kind, rest[each]), default=NO_DEVICE)
        left = needs.gpus
        for at, node in enumerate(nodes if entry.is_active else ()):
            if count := min(-(-left // (len(nodes) - at)), self._unbooked(node, kind)):
                counts[node], left = count, left - count
        if not counts:
            config = Config(kind, (left,)) if left and rest else Config(NO_DEVICE, (0,))
            return SiteRun(config, {}, began_s)
        cpu_milli, memory_mib = needs.cpu_milli, needs.memory_mib
        for node in counts:
            load, booked = self._loads[node], self._booked[node]
            cpu_milli = max(min(cpu_milli, load.cpu_milli - booked[_CPUS]), 0)
            memory_mib = max(min(memory_mib, load.memory_mib - booked[_MEMORY]), 0)
        config = Config(kind, cpu_milli=cpu_milli, memory_mib=memory_mib)
        self._book(config, counts)
        return SiteRun(config, counts, began_s)

    def _unbooked(self, node: int, kind: str) -> int:
        return max(self._loads[node].gpus.get(kind, 0) - self._booked[node][kind], 0)

    def _book(self, config: Config, counts: dict[int, int]) -> None:
        for node, count in counts.items():
            self._booked[node].update(_amounts(config, count))


def node_states(polled: SlurmState, runs: Iterable[SlurmRun]) -> Iterator[NodeState]:
    """For each node, all that is in use there, less what the engine has booked for these runs."""
    given: dict[int, set[int]] = defaultdict(set)
    booked: dict[int, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for index, devices in run.start.placement:
            given[index].update(devices)
            if run.began_s:
                booked[index].update(_amounts(run.start.config, len(devices)))
    for index, load in enumerate(polled.loads):
        kinds, ours, taken = polled.fleet.cluster.nodes[index].devices, booked[index], list[int]()
        for kind, count in load.gpus.items():
            # Slurm chooses the GPUs, so any will do that the engine has not given out.
            free = [at for at, each in enumerate(kinds) if each == kind and at not in given[index]]
            taken += free[::-1][: max(count - ours[kind], 0)]
        rest = max(load.cpu_milli - ours[_CPUS], 0), max(load.memory_mib - ours[_MEMORY], 0)
        yield NodeState(HeldOutside(index, frozenset(taken), *rest), load.closure)


def _amounts(config: Config, devices: int) -> dict[str, int]:
    return {config.kind: devices, _CPUS: config.cpu_milli, _MEMORY: config.memory_mib}
