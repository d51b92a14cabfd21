"""Splits each row of a trace into what its user declared and what stays hidden."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from shunter.formats.slurm.sacct.names import recognise_logged_name
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.gpu_names import closest_name
from shunter.model.job import (
    ANY_NODE,
    NO_DEVICE,
    NO_STANDING,
    WHOLE,
    Cap,
    Config,
    Elastic,
    Job,
    RunOption,
)
from shunter.model.speeds import TrainingSetup
from shunter.model.trace import SkippedRow, Trace, TraceRow
from shunter.sim.access import Access, SiteAccess
from shunter.sim.allocations import AllocationFitter
from shunter.sim.scenario import Scenario, WhichJobs
from shunter.sim.speed_ratios import SpeedRatios
from shunter.sim.truth import Truth

NO_SPEED = "no entry in the speed table"


class SimulatedJob(NamedTuple):
    """A job as declared, together with its truth."""

    job: Job
    truth: Truth
    alone_s: float
    """On its best kind."""
    reports: bool = False
    """Whether it tells its progress itself."""
    logs: bool = False
    """Whether that can be read from its log instead."""


@dataclass(slots=True)
class Workload:
    """The jobs of one replay, and the rows that gave none."""

    jobs: list[SimulatedJob] = field(default_factory=list)
    """In submit order, with times from the first submission."""
    skipped: list[SkippedRow] = field(default_factory=list)
    past_limit: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    """How many jobs each guess applied to."""
    trace_notes: list[str] = field(default_factory=list)
    estimated: Mapping[tuple[str, str], float | None] = field(default_factory=dict)
    origin_s: float = 0.0
    """The first submission, on the log's clock."""


def build_workload(trace: Trace, cluster: Cluster, scenario: Scenario) -> Workload:
    splitter = _Splitter(trace, cluster, scenario)
    workload, rows = splitter.workload, sorted(trace.rows, key=attrgetter("submit_s"))
    skipped, origin_s, last_s = list(trace.skipped), None, inf
    for read, row in enumerate(map(splitter.as_in_tables, rows), 1):
        if not splitter.has_speed(row):
            skipped.append(SkippedRow(row.id, NO_SPEED, row.user, row.submit_s))
            continue
        origin_s = row.submit_s if origin_s is None else origin_s
        splitter.add(row, (row.submit_s - origin_s) / scenario.load)
        if len(workload.jobs) == scenario.limit:
            workload.past_limit, last_s = len(rows) - read, row.submit_s
            break
    if origin_s is None:
        raise InputError(_nothing_usable(skipped, scenario), trace.source)
    workload.origin_s = origin_s
    for skip in skipped:
        if skip.submit_s is None:
            workload.skipped.append(skip)
        elif skip.submit_s <= last_s:
            submit_s = (skip.submit_s - origin_s) / scenario.load
            workload.skipped.append(skip._replace(submit_s=submit_s))
        else:
            workload.past_limit += 1
    return workload


def _nothing_usable(skipped: list[SkippedRow], scenario: Scenario) -> str:
    causes = Counter(row.cause for row in skipped)
    if NO_SPEED in causes and not scenario.speeds.alone and not scenario.speeds.curves:
        return "its jobs give no durations, so name a speed table with --profiles"
    listed = ", ".join(f"{count} skipped: {cause}" for cause, count in causes.items())
    return f"it holds no usable job ({listed})" if listed else "it holds no jobs"


class _Splitter:
    """Turns rows into jobs that suit one cluster."""

    def __init__(self, trace: Trace, cluster: Cluster, scenario: Scenario) -> None:
        self._cluster = cluster
        self._scenario = scenario
        self._nodes_are_advice = trace.nodes_are_advice
        self._measured = {(s.model, s.batch_size, s.devices) for s in scenario.speeds.alone}
        paired = scenario.speeds.paired if scenario.settings.packing else {}
        self._paired = {own for own, _ in paired} & set(scenario.speeds.alone)
        kinds = {setup.kind for setup in scenario.speeds.alone}
        kinds |= {kind for curves in scenario.speeds.curves.values() for kind in curves}
        known = f" (--profiles has {', '.join(sorted(kinds))})" if kinds else ""
        self._no_speed_here = f"have no speed on any kind in this cluster{known}"
        models = [*(setup.model for setup in scenario.speeds.alone), *scenario.speeds.curves]
        self._spellings = {model.casefold(): model for model in models}
        self._spellings |= {model: model for model in models}
        self._configs = cache(self._find_configs)
        self._elastic = cache(self._find_elastic)
        self._kind_sets = cache(frozenset[str])
        self.workload = Workload(trace_notes=trace.notes)
        notes = self.workload.notes
        self._fitter = AllocationFitter(cluster, notes) if trace.holds_allocations else None
        self._site = SiteAccess(cluster, scenario, trace.holds_allocations, notes)
        self._has_caps, self._capped = cluster.rules.has_caps, cache(_capped)
        self._is_smaller = sum(cluster.devices.values()) < sum((scenario.today or {}).values())
        self._teams = {team.name for team in scenario.settings.teams}
        self._ratios = SpeedRatios(scenario, scenario.today or cluster.devices)
        self.workload.estimated = self._ratios.estimated
        self._moved = cache(self._find_moved)

    def as_in_tables(self, row: TraceRow) -> TraceRow:
        if not row.model:
            return row
        spelling = self._spellings.get(row.model) or self._spellings.get(row.model.casefold())
        return row._replace(model=spelling or row.model)

    def has_speed(self, row: TraceRow) -> bool:
        if row.resizable:
            return row.model in self._scenario.speeds.curves
        timed = row.duration_s is not None or row.durations_s
        return bool(timed) or (row.model, row.batch_size, row.devices) in self._measured

    def add(self, row: TraceRow, submit_s: float) -> None:
        row, notes = self._fitter.fit(row) if self._fitter else row, self.workload.notes
        standing = self._site.standing(row)
        access = self._site.access(row, standing)
        has_run = bool(self._fitter) or row.recorded_wait_s is not None
        configs = self._hostable(row, access)
        if not configs and has_run and not self._is_smaller:
            configs = self._wherever_it_fits(row)
        if not has_run and self._site.is_too_long(row, standing):
            configs = ()
            notes["ask for more time than their partition allows"] += 1
        if self._has_caps:
            caps = self._site.caps(row.user, standing.account, standing.qos, standing.partition)
            configs, is_exempt = self._capped(configs, caps, has_run)
            notes["ran though a cap is below their size, and are exempt from it"] += is_exempt
        speeds, choice = self._scenario.speeds, self._scenario.preemptible
        truth = Truth(row, speeds, self._scenario.kind_speeds, self._moved(access))
        durations_s = {
            config.kind: pace.times_s[-1]
            for config in configs
            if (pace := truth.pace(RunOption(config, row.batch_size)))
        }
        if len(durations_s) < len(configs):
            configs = tuple(config for config in configs if config.kind in durations_s)
            self.workload.notes[self._no_speed_here] += not configs
            if row.resizable and configs:
                curves = speeds.curves[row.model or ""]
                lacking = ", ".join(
                    it for it in self._cluster.devices if not closest_name(curves, it)
                )
                self.workload.notes[f"have no table for {lacking}, and never run there"] += 1
        countable, progress = (
            row.is_countable and not self._scenario.silent,
            self._scenario.progress,
        )
        reports = countable and progress is not WhichJobs.NONE
        logs = progress is WhichJobs.ALL and not (reports or self._scenario.silent)
        countable = countable and self._scenario.sampling
        recognised = recognise_logged_name(row.name) if self._fitter and row.name else None
        job = Job(
            row.id,
            submit_s,
            configs,
            row.user,
            self._team(row),
            row.priority,
            self._site.time_limit_s(row, standing),
            row.preemptible if choice is WhichJobs.DECLARED else choice is WhichJobs.ALL,
            row.model,
            row.batch_size,
            row.steps,
            self._kind_sets(tuple(durations_s) if countable else ()),
            self._elastic(row.model) if row.resizable and row.model else None,
            self._kind_sets(self._pack_kinds(row, configs) if self._paired else ()),
            name=recognised.script if recognised else row.name,
            likely_model=recognised.model if recognised else "",
            standing=standing,
        )
        alone_s = min(durations_s.values(), default=inf)
        self.workload.jobs.append(SimulatedJob(job, truth, alone_s, reports, logs))

    def _team(self, row: TraceRow) -> str:
        """Every job of Slurm's has an account, so a teams file's word on a user comes first."""
        teams = self._scenario.settings.teams
        if not (self._fitter and teams):
            return row.team
        return teams.team_of_user.get(row.user) or (
            row.user if row.user in self._teams else row.team
        )

    def _hostable(self, row: TraceRow, access: Access) -> tuple[Config, ...]:
        request = access, row.share, row.cpu_milli, row.memory_mib
        configs = self._configs(row.nodes, row.devices, *request)
        if (
            not configs
            and self._nodes_are_advice
            and (configs := self._configs(None, row.devices, *request))
        ):
            self.workload.notes["were placed on another number of nodes than the log's"] += 1
        if not configs and row.resizable and self._scenario.settings.resize:
            most = max(self._cluster.devices.values(), default=0)
            configs = self._configs(None, most, *request) if most else ()
            self.workload.notes["were cut down to the size of this cluster"] += bool(configs)
        return configs

    def _wherever_it_fits(self, row: TraceRow) -> tuple[Config, ...]:
        """For a job that really ran, though the rules of today would not let it."""
        access = self._site.access(row._replace(constraint=""), NO_STANDING)
        if configs := self._hostable(row, access):
            self.workload.notes["ran though their partition lacks the room, and may use any"] += 1
        elif self._fitter and (most := self._fitter.largest_part(row)):
            configs = self._hostable(row._replace(devices=most, nodes=None), access)
            self.workload.notes["ran on GPUs of several types, and get only one's"] += bool(configs)
        return configs

    def _find_moved(self, access: Access) -> Mapping[str, tuple[str, float]]:
        return {
            kind: (access.source, self._ratios.of(kind, access.source)) for kind in access.moves
        }

    def _find_elastic(self, model: str) -> Elastic:
        curves = self._scenario.speeds.curves[model]
        names = {kind: closest_name(curves, kind.lower()) for kind in self._cluster.devices}
        own = {kind: curves[name].elastic for kind, name in names.items() if name}
        usual = max(
            (own or {"": next(iter(curves.values())).elastic}).values(),
            key=attrgetter("min_device_batch"),
        )
        others = ((kind, it.max_device_batch or 0) for kind, it in own.items() if it != usual)
        return usual._replace(device_batches=tuple(others))

    def _pack_kinds(self, row: TraceRow, configs: tuple[Config, ...]) -> tuple[str, ...]:
        """Whole-device jobs pack only where pair speeds were measured."""
        if row.devices != 1 or row.share != WHOLE or row.resizable or row.steps is None:
            return ()
        setups = {
            c.kind: TrainingSetup(
                row.model or "", row.batch_size, self._scenario.speeds.name_of(c.kind)
            )
            for c in configs
        }
        return tuple(kind for kind, setup in setups.items() if setup in self._paired)

    def _find_configs(
        self,
        nodes: int | None,
        devices: int,
        access: Access,
        share: int,
        cpu_milli: int,
        memory_mib: int,
    ) -> tuple[Config, ...]:
        cluster, host = self._cluster, (share, cpu_milli, memory_mib)
        if not devices:
            configs = [Config(NO_DEVICE, (0,) * (nodes or 1), *host, access.nodes)]
        else:
            places = dict.fromkeys(access.kinds, access.nodes) | dict.fromkeys(
                access.moves, ANY_NODE
            )
            configs = [
                Config(kind, cluster.spread(kind, devices, nodes, where.nodes), *host, where)
                for kind in cluster.devices
                if (where := places.get(kind))
            ]
        return tuple(filter(cluster.can_host, configs))


def _capped(
    configs: tuple[Config, ...], caps: tuple[Cap, ...], has_run: bool
) -> tuple[tuple[Config, ...], bool]:
    """With whether a cap was left out, as the job really ran though it alone would pass it."""
    capped, is_exempt = [], False
    for config in configs:
        own = [cap for cap in caps if config.amount(cap.resource)]
        kept = [cap for cap in own if not has_run or config.amount(cap.resource) <= cap.most]
        capped.append(config._replace(caps=tuple(kept)))
        is_exempt |= kept != own
    return tuple(capped), is_exempt
