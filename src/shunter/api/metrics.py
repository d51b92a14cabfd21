"""The service's figures for Prometheus. No label grows with the number of jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from shunter.model.teams import Teams
from shunter.service.answers import Counters, DeviceView, JobPhase, Metrics, NodeView

Labels = tuple[str, ...]

_IDLE_AFTER_S = 60.0
DEVICE_STATES = ("free", "busy", "idle", "outside", "closed")


def exposition(metrics: Metrics, teams: Teams) -> bytes:
    class Figures(Collector):
        def collect(self) -> Iterator[Metric]:
            yield from _counters(metrics.counters)
            yield from _queue(metrics)
            yield from _devices(metrics.nodes)
            yield from _teams(metrics, teams)

    return generate_latest(Figures())


def _counters(counts: Counters) -> Iterator[Metric]:
    for name, text, value in (
        ("jobs_submitted", "Jobs accepted, each task of an array counted.", counts.submitted),
        ("runs_started", "Starts, resumes and samples.", counts.started),
        ("preemptions", "Runs stopped to be resumed later.", counts.preemptions),
        ("retries", "Failed jobs queued again.", counts.retries),
        ("plans_rejected", "Passes that the checker refused.", counts.plans_rejected),
        ("store_failures", "Writes that the store refused.", counts.store_failures),
    ):
        yield CounterMetricFamily(f"shunter_{name}", text, value)
    ended = {(each.value,): counts.ended.get(each, 0) for each in JobPhase if each.has_ended}
    yield _family("jobs_ended", "Jobs that have ended.", ("state",), ended, CounterMetricFamily)
    lost = {(kind,): lost_s for kind, lost_s in counts.lost_device_s.items()}
    text = "Work that has to be done again."
    yield _family("lost_device_seconds", text, ("kind",), lost, CounterMetricFamily)
    for name, text, count, total in (
        ("admission_wait_seconds", "From eligible to started.", counts.first_starts, counts.wait_s),
        ("cycle_duration_seconds", "The scheduler's passes.", counts.passes, counts.pass_s),
        ("estimate_error_ratio", "Of run times; 0 to 1.", counts.estimates, counts.estimate_error),
    ):
        yield SummaryMetricFamily(f"shunter_{name}", text, count, total)


def _queue(metrics: Metrics) -> Iterator[Metric]:
    jobs = {(each.value,): metrics.jobs.get(each, 0) for each in JobPhase if not each.has_ended}
    yield _family("jobs", "Jobs that have not ended.", ("state",), jobs)
    waiting = {(reason,): count for reason, count in metrics.waiting.items()}
    yield _family("jobs_pending", "Jobs that wait, by the recorded reason.", ("reason",), waiting)


def _devices(nodes: list[NodeView]) -> Iterator[Metric]:
    states = [
        (node.name, each.kind, device_state(node, each)) for node in nodes for each in node.devices
    ]
    kinds = dict.fromkeys(kind for _, kind, _ in states)
    counts = Counter((kind, state) for _, kind, state in states)
    devices = {(kind, state): counts[kind, state] for kind in kinds for state in DEVICE_STATES}
    yield _family("devices", "An idle one is held but unused.", ("kind", "state"), devices)
    partly_held = {(node, kind) for node, kind, state in states if state != "free"}
    scattered = Counter(
        kind for node, kind, state in states if state == "free" and (node, kind) in partly_held
    )
    shares = {(kind,): scattered[kind] / (counts[kind, "free"] or 1) for kind in kinds}
    text = "The share of free devices that are on partly used nodes."
    yield _family("fragmentation_ratio", text, ("kind",), shares)


def device_state(node: NodeView, device: DeviceView) -> str:
    if device.jobs:
        return "idle" if (device.idle_s or 0) >= _IDLE_AFTER_S else "busy"
    if device.held_outside:
        return "outside"
    return "free" if node.state == "up" and not device.fault else "closed"


def _teams(metrics: Metrics, teams: Teams) -> Iterator[Metric]:
    """A team's figures count the teams below it, as its quotas do."""
    labels = ("team", "kind")
    held: dict[Labels, float] = defaultdict(float)
    shares: dict[Labels, float] = defaultdict(float)
    for use in metrics.usage:
        for team in teams.path(use.team):
            held[team.name, use.kind] += use.holding
    yield _family("team_usage_devices", "Devices held now.", labels, held)
    present = Counter(device.kind for node in metrics.nodes for device in node.devices)
    for (name, kind), devices in held.items():
        share = devices / (present[kind] or 1) / teams.path(name)[-1].weight
        shares[name,] = max(shares[name,], share)
    text = "Its largest share of any kind, over its weight."
    yield _family("team_weighted_share", text, ("team",), shares)
    for quota in ("guarantee", "limit"):
        amounts = {(t.name, kind): n for t in teams for kind, n in getattr(t, quota).items()}
        yield _family(f"team_{quota}_devices", "An empty kind is all together.", labels, amounts)


def _family(
    name: str, text: str, labels: Labels, values: Mapping[Any, float], kind: Any = GaugeMetricFamily
) -> Any:
    family = kind(f"shunter_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
