"""A job's traffic, as it is believed to be and as its model's size and its collective imply."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shunter.estimate.news import News, Subject
from shunter.model.job import Config, Job
from shunter.model.traffic import Collective, Phase, Traffic

_UNKNOWN_DUTY = 0.2
_DUTY_MEMORY = 0.05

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
    _usual_duty: float = _UNKNOWN_DUTY

    def of(self, job: Job, config: Config) -> Traffic | None:
        alike = self.by_model.get((job.user, job.model, job.batch_size, config.devices))
        if known := self._by_job.get(job.id) or job.traffic or alike:
            return known
        if job.model and job.steps and (parameters := self.parameters(job.model)):
            iteration_ms = 1000 * self.total_s(job, config.kind) / job.steps
            return derived_traffic(parameters, config.devices, iteration_ms, self.nic_gbps)
        return None

    def duty(self, job: Job, config: Config) -> float:
        traffic = self.of(job, config)
        return traffic.duty if traffic else self._usual_duty

    def observed(self, job: Job, config: Config, traffic: Traffic) -> None:
        self._by_job[job.id] = traffic
        if job.model:
            self.by_model[key := (job.user, job.model, job.batch_size, config.devices)] = traffic
            self.news.note("traffic", key)
        self._usual_duty += _DUTY_MEMORY * (traffic.duty - self._usual_duty)

    def forget(self, job: Job) -> None:
        self._by_job.pop(job.id, None)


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
