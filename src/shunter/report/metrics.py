"""The figures of a replay."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from math import ceil, fsum

from shunter.model.cluster import Placement
from shunter.model.job import NO_DEVICE, WHOLE
from shunter.model.metrics import SHORTEST_FOR_SLOWDOWN_S
from shunter.model.replay import JobOutcome, NetworkFigures, Replay


@dataclass(frozen=True, slots=True)
class Summary:
    """A replay's figures, named as in `--json`. They are zero where no job finished."""

    policy: str
    estimates: str
    jobs_finished: int
    jobs_skipped: int
    jobs_unrunnable: int
    jobs_past_limit: int
    mean_jct_s: float
    p99_jct_s: float
    mean_wait_s: float
    max_wait_s: float
    makespan_s: float
    worst_slowdown: float
    preemptions: int
    utilisation: float
    skipped_because: dict[str, int]
    mean_run_s: float
    cost: float | None
    """Of the device time held. None unless every kind that was used has a price."""
    network: NetworkFigures | None

    def as_json(self) -> dict[str, object]:
        """The network's figures are keys like the others, on a cluster with a fabric."""
        keys = asdict(self)
        del keys["network"]
        return keys | (self.network._asdict() if self.network else {})


def jct_s(outcome: JobOutcome) -> float:
    assert outcome.end_s is not None
    return outcome.end_s - outcome.job.submit_s


def wait_s(outcome: JobOutcome) -> float:
    # Rounded, so that a job that never waited shows 0 and not the error of a subtraction.
    return max(0.0, round(jct_s(outcome) - outcome.on_devices_s, 6))


def slowdown(outcome: JobOutcome) -> float:
    return jct_s(outcome) / max(outcome.alone_s, SHORTEST_FOR_SLOWDOWN_S)


def mean(values: list[float]) -> float:
    return fsum(values) / len(values) if values else 0.0


def percentile(values: list[float], share: float) -> float:
    """By nearest rank."""
    return sorted(values)[ceil(share * len(values)) - 1] if values else 0.0


def held_from_s(replay: Replay) -> Iterator[float]:
    """For each run. Two jobs packed on a device hold it once, the second from the first's end."""
    held_until_s: dict[Placement, float] = {}
    for run in replay.runs:
        from_s = run.start_s
        if run.config.parts == (1,) and run.config.share == WHOLE:
            from_s = max(from_s, held_until_s.get(run.placement, 0.0))
            held_until_s[run.placement] = max(from_s, run.end_s)
        yield min(from_s, run.end_s)


def _held_device_s(replay: Replay) -> dict[str, float]:
    held_s = defaultdict[str, list[float]](list)
    for run, from_s in zip(replay.runs, held_from_s(replay), strict=True):
        held_s[run.config.kind].append(run.config.size * (run.end_s - from_s))
    return {kind: fsum(spans_s) for kind, spans_s in held_s.items() if kind != NO_DEVICE}


def _cost(held_s: Mapping[str, float], prices: Mapping[str, float]) -> float | None:
    if not prices or not held_s.keys() <= prices.keys():
        return None
    return fsum(prices[kind] * device_s / 3600 for kind, device_s in held_s.items())


def summarise(replay: Replay) -> Summary:
    finished = [outcome for outcome in replay.jobs if outcome.end_s is not None]
    jcts_s, waits_s = list(map(jct_s, finished)), list(map(wait_s, finished))
    makespan_s = max((outcome.end_s or 0.0 for outcome in finished), default=0.0)
    held_s = _held_device_s(replay)
    offered_s = makespan_s * sum(replay.cluster.devices.values())
    return Summary(
        policy=replay.policy,
        estimates="oracle" if replay.oracle else "learned",
        jobs_finished=len(finished),
        jobs_skipped=len(replay.skipped),
        jobs_unrunnable=len(replay.jobs) - len(finished),
        jobs_past_limit=replay.past_limit,
        mean_jct_s=mean(jcts_s),
        p99_jct_s=percentile(jcts_s, 0.99),
        mean_wait_s=mean(waits_s),
        max_wait_s=max(waits_s, default=0.0),
        makespan_s=makespan_s,
        worst_slowdown=max(map(slowdown, finished), default=0.0),
        preemptions=replay.preemptions,
        utilisation=fsum(held_s.values()) / offered_s if offered_s else 0.0,
        skipped_because=dict(Counter(row.cause for row in replay.skipped)),
        mean_run_s=mean([outcome.on_devices_s for outcome in finished]),
        cost=_cost(held_s, replay.cluster.prices),
        network=replay.network,
    )
