"""What a replay must assume because a log does not say, and how each could be wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.site_rules import SiteRules
from shunter.model.speeds import SpeedTable
from shunter.model.trace import TraceRow
from shunter.model.traffic import Phase, Traffic
from shunter.report.tables import readable_time
from shunter.sim.scenario import Estimates, WhichJobs
from shunter.sim.true_traffic import traffic_of
from shunter.study.options import Options
from shunter.study.trials import Trial

_SPEED_SPAN = 2.0
_SOME_TRAFFIC = Traffic(200.0, (Phase(140.0, 60.0),))
_MONTH_S = 30 * 86400.0


class Doubt(NamedTuple):
    """One way in which an assumption could be wrong."""

    what_if: str
    options: Options
    traffic: Traffic | None = None
    link_share: float = 1.0

    def applied_to(self, trial: Trial, window: range | None) -> Trial:
        cluster = trial.cluster
        if fabric := cluster.fabric:
            slower = replace(fabric, link_gbps=fabric.link_gbps * self.link_share)
            cluster = replace(cluster, fabric=slower)
        options = replace(self.options, limit=None) if window else self.options
        return Trial(
            trial.policy, cluster, options, window=window, traffic=self.traffic, today=trial.today
        )


class Assumption(NamedTuple):
    """Something that a replay takes to be true, with the doubts that test it."""

    topic: str
    statement: str
    doubts: tuple[Doubt, ...] = ()


def assumptions_of(
    rows: Sequence[TraceRow], speeds: SpeedTable, clusters: Sequence[Cluster], options: Options
) -> list[Assumption]:
    kinds = list({kind.lower(): None for cluster in clusters for kind in cluster.devices})
    return [
        *_speeds(rows, kinds, options),
        _traffic(rows, speeds, clusters, options),
        *_visibility(rows, options),
        *_preemption(rows, options),
        _demand(options),
        _failures(options),
        Assumption("Site rules", _site_rules(clusters[0].rules)),
    ]


def _site_rules(rules: SiteRules) -> str:
    inferred = " (inferred from where jobs ran)" * ("partitions" in rules.inferred)
    parts = {
        f"partitions{inferred}": rules.partitions,
        "caps on users and accounts": rules.has_caps,
        "priority weights": rules.scheduler and "scheduler" not in rules.inferred,
        "outages and reservations": rules.outages or rules.reservations,
    }
    known = [name for name, given in parts.items() if given]
    unknown = [*(name for name, given in parts.items() if not given), *rules.not_replayed]
    return " ".join(
        [
            "The cluster is empty when the log begins, and keeps its nodes and its rules.",
            *[f"Replayed: {'; '.join(known)}."] * bool(known),
            *[f"Not replayed, or not given: {'; '.join(unknown)}."] * bool(unknown),
        ]
    )


def _visibility(rows: Sequence[TraceRow], options: Options) -> Iterator[Assumption]:
    """What a policy learns of a job, beside its duration once it has ended."""
    countable = 0 if options.silent else sum(row.is_countable for row in rows)
    showing = {WhichJobs.ALL: 0 if options.silent else len(rows), WhichJobs.NONE: 0}.get(
        options.progress, countable
    )
    doubts = []
    if showing:
        doubts.append(_doubt("No job shows its progress", options, progress=WhichJobs.NONE))
    if showing < len(rows):
        changes = {
            "progress": WhichJobs.ALL,
            "silent": False,
            "sampling": options.sampling and not options.silent,
        }
        doubts.append(_doubt("Every job shows its progress", options, **changes))
    some = f"{showing:,} of {len(rows):,} jobs show" if showing else "No job shows"
    yield Assumption("Progress", f"{some} progress while running.", tuple(doubts))
    if countable and options.sampling:
        yield Assumption(
            "Samples",
            f"{countable:,} of {len(rows):,} jobs can be run in part to time them, which live takes"
            " a command for that.",
            (_doubt("No job can be sampled", options, sampling=False),),
        )
    else:
        yield Assumption(
            "Samples", "No job can be run in part to time it, as for an unchanged script."
        )


def _doubt(what_if: str, options: Options, **changes: Any) -> Doubt:
    return Doubt(what_if, replace(options, **changes))


def _speeds(rows: Sequence[TraceRow], kinds: list[str], options: Options) -> Iterator[Assumption]:
    if any(row.duration_s is not None and row.devices for row in rows):
        given = {kind.lower(): speed for kind, speed in options.speeds.items()}
        listed = ", ".join(f"{kind} {given.get(kind, 1):g}" for kind in kinds)
        statement = "A job runs for its recorded time" + (
            f", divided by its kind's speed: {listed}."
            if given
            else " on every kind that it may use today, as a log holds no speeds."
        )
        orders = (kinds, kinds[::-1]) if len(kinds) > 1 else ()
        doubts = tuple(_tilted(order, given, options) for order in orders)
        yield Assumption("Speeds", statement, doubts)
    if any(row.durations_s or row.steps or row.resizable for row in rows):
        statement = "Speeds given for each kind, or in a speed table, are true. "
        if options.estimates == Estimates.ORACLE:
            yield Assumption("Measurements", statement + "Every policy is told them.")
            return
        error = options.measurement_error
        worse = min(max(0.3, 2 * error), 2.0)
        yield Assumption(
            "Measurements",
            statement + f"A policy learns them from measurements that are {error:.0%} off.",
            (_doubt(f"Measurements are {worse:.0%} off", options, measurement_error=worse),),
        )


def _tilted(kinds: list[str], given: dict[str, float], options: Options) -> Doubt:
    """Even steps around the given speeds, so that the cluster as a whole is about as fast."""
    tilts = {kind: _SPEED_SPAN ** (0.5 - at / (len(kinds) - 1)) for at, kind in enumerate(kinds)}
    speeds = {kind: min(max(given.get(kind, 1) * tilts[kind], 0.001), 1000) for kind in kinds}
    return _doubt(f"{kinds[0]} gains twofold in speed on {kinds[-1]}", options, speeds=speeds)


def _traffic(
    rows: Sequence[TraceRow], speeds: SpeedTable, clusters: Sequence[Cluster], options: Options
) -> Assumption:
    fabric = next((cluster.fabric for cluster in clusters if cluster.fabric), None)
    if not fabric:
        return Assumption(
            "Network",
            "Jobs never slow each other on the network. To test that, give the cluster a fabric.",
        )
    if any(row.resizable or traffic_of(row, speeds, fabric.nic_gbps) for row in rows):
        return Assumption(
            "Network",
            "Jobs send as the log or their profiles say, and nothing else uses the links.",
            (Doubt("Links between switches carry half as much", options, link_share=0.5),),
        )
    return Assumption(
        "Network",
        "Jobs send nothing, as the log holds no traffic.",
        (Doubt(f"Jobs send for {_SOME_TRAFFIC.duty:.0%} of their time", options, _SOME_TRAFFIC),),
    )


def _preemption(rows: Sequence[TraceRow], options: Options) -> Iterator[Assumption]:
    declared = sum(row.preemptible for row in rows)
    count = {WhichJobs.ALL.value: len(rows), WhichJobs.NONE.value: 0}.get(
        options.preemptible, declared
    )
    if not count:
        doubt = _doubt("Every job can stop and resume", options, preemptible=WhichJobs.ALL)
        yield Assumption("Preemption", "No job can be stopped and resumed.", (doubt,))
        return
    cost_s = max(10 * options.restart_cost, 300)
    yield Assumption(
        "Preemption",
        f"{count:,} of {len(rows):,} jobs can be stopped and resumed, and lose only"
        f" {readable_time(options.restart_cost)} each time.",
        (
            _doubt(f"Resuming takes {readable_time(cost_s)}", options, restart_cost=cost_s),
            _doubt("No job can stop and resume", options, preemptible=WhichJobs.NONE),
        ),
    )


def _demand(options: Options) -> Assumption:
    pace = "at the same times" if options.load == 1 else f"{options.load:g} times as often"
    return Assumption(
        "Demand",
        f"People submit the same jobs {pace}, however long they wait.",
        (
            _doubt("Demand is 20% lower", options, load=max(0.8 * options.load, 0.001)),
            _doubt("Demand is 20% higher", options, load=min(1.2 * options.load, 1000)),
        ),
    )


def _failures(options: Options) -> Assumption:
    if mtbf_s := options.node_mtbf:
        return Assumption(
            "Failures",
            f"Each node fails every {readable_time(mtbf_s)} on average, and is back after"
            f" {readable_time(options.node_repair)}.",
            (_doubt("Nodes never fail", options, node_mtbf=None),),
        )
    doubt = _doubt("Each node fails once a month", options, node_mtbf=_MONTH_S)
    return Assumption("Failures", "Nodes never fail.", (doubt,))
