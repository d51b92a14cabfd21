"""A job's traffic, as it is believed to be and as its model's size and its collective imply."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shunter.estimate.news import News, Subject
from shunter.model.job import Config, Job
from shunter.model.traffic import Collective, Phase, Traffic

Pattern = tuple[tuple[float, Phase], ...]
"""Who sends to whom in a job's phases, whenever they are, each with its share of the Up time."""

_UNKNOWN_DUTY = 0.2
_UNKNOWN_DENSE = 0.1
"""Most scripts use DDP or FSDP, which send around a ring."""
_MEMORY = 0.05
_RING, _ALL_TO_ALL = (Phase(0, 1, 1, it) for it in (Collective.RING, Collective.ALL_TO_ALL))

_GRADIENT_BYTES = 4
"""Frameworks reduce gradients in single precision unless told otherwise."""


@dataclass(eq=False)
class TrafficBeliefs:
    """What each job is believed to send: declared, derived from its size, or observed."""

    nic_gbps: float
    parameters: Callable[[str], float | None]
    total_s: Callable[[Job, str], float]
    news: News = field(default_factory=News)
    _by_job: dict[str, Traffic] = field(default_factory=dict)
    by_model: dict[Subject, Traffic] = field(default_factory=dict)
    usual_duty: float = _UNKNOWN_DUTY
    _usual_dense: float = _UNKNOWN_DENSE
    """The share of jobs in which every rank sends to other leaves, and not just a ring's ends."""

    def of(self, job: Job, config: Config) -> Traffic | None:
        alike = self.by_model.get(_key(job, config))
        if known := self.own(job) or alike:
            return known
        if job.model and job.steps and (parameters := self.parameters(job.model)):
            iteration_ms = 1000 * self.total_s(job, config.kind) / job.steps
            return derived_traffic(parameters, config.devices, iteration_ms, self.nic_gbps)
        return None

    def own(self, job: Job) -> Traffic | None:
        """As it was last observed, or else declared."""
        return self._by_job.get(job.id) or job.traffic

    def duty(self, traffic: Traffic | None) -> float:
        """For what `of` has given."""
        return traffic.duty if traffic else self.usual_duty

    def pattern(self, traffic: Traffic | None) -> Pattern:
        if not (traffic and traffic.phases):
            return (1 - self._usual_dense, _RING), (self._usual_dense, _ALL_TO_ALL)
        up_ms = sum(phase.length_ms for phase in traffic.phases)
        return tuple((it.length_ms / up_ms, Phase(0, 1, 1, *it[3:])) for it in traffic.phases)

    def observed(self, job: Job, config: Config, traffic: Traffic) -> None:
        self._by_job[job.id] = traffic
        if job.model or job.name:
            self.by_model[key := _key(job, config)] = traffic
            self.news.note("traffic", key)
        is_dense = any(phase.collective is Collective.ALL_TO_ALL for phase in traffic.phases)
        self.usual_duty += _MEMORY * (traffic.duty - self.usual_duty)
        self._usual_dense += _MEMORY * (is_dense - self._usual_dense)

    def forget(self, job: Job) -> None:
        self._by_job.pop(job.id, None)


def _key(job: Job, config: Config) -> Subject:
    """Without a model, it is the script that says which jobs are alike."""
    return job.user, job.model or (job.name, job.variant), job.batch_size, config.devices


def derived_traffic(
    parameters: float,
    devices: int,
    iteration_ms: float,
    nic_gbps: float,
    collective: Collective = Collective.RING,
) -> Traffic:
    """One phase at the end of the iteration, or none if there is nothing to send."""
    sent_bytes = parameters * _GRADIENT_BYTES * copies_sent(collective, devices)
    length_ms = min(sending_ms(sent_bytes, nic_gbps), iteration_ms)
    phase = Phase(iteration_ms - length_ms, length_ms, collective=collective)
    return Traffic(iteration_ms, (phase,) if length_ms else ())


def sending_ms(sent_bytes: float, gbps: float) -> float:
    return sent_bytes * 8 / (gbps * 1e6)


def copies_sent(collective: Collective, ranks: int) -> float:
    """What the busiest rank of each step sends, summed over the steps, in copies of the data."""
    if ranks < 2:
        return 0.0
    match collective:
        case Collective.RING:
            return 2 * (ranks - 1) / ranks
        case Collective.HALVING_DOUBLING:
            # Ranks beyond a power of two hand a whole copy in, and get one back.
            core = 1 << ranks.bit_length() - 1
            return 2 * (core - 1) / core + (2 if core < ranks else 0)
        case Collective.TREE:
            # Half a copy to each neighbour: up to three in one tree, and one in the other.
            return min(ranks, 4) / 2
        case Collective.ALL_TO_ALL:
            return (ranks - 1) / ranks
        case Collective.PIPELINE:
            # A size does not tell the activations. Take a stage's share, forward and back.
            return 2 / ranks
