"""What a trace's job really sends: declared, from a profile, or derived from its size."""

from functools import lru_cache

from shunter.estimate.traffic import derived_traffic, sending_ms
from shunter.model.speeds import Parallelism, SpeedTable, Stage, TrafficProfile
from shunter.model.trace import TraceRow
from shunter.model.traffic import Phase, Traffic

_COMPUTE_BEFORE = {Stage.FORWARD: 1 / 3, Stage.BACKWARD: 1.0, Stage.STEP: 1.0}
"""The backward pass takes twice the operations of the forward one."""


def traffic_of(row: TraceRow, speeds: SpeedTable, nic_gbps: float) -> Traffic | None:
    """None for a job that sends nothing."""
    traffic = row.traffic
    if traffic is None and not row.sends_nothing:
        if profile := speeds.traffic.get(row.model or ""):
            traffic = _laid_out(profile, row.devices, nic_gbps, row.iteration_ms)
        elif row.iteration_ms and row.parameters:
            traffic = derived_traffic(
                row.parameters, row.devices, row.iteration_ms, nic_gbps, row.collective
            )
    return traffic if traffic and traffic.phases else None


@lru_cache(maxsize=1024)
def _laid_out(
    profile: TrafficProfile, devices: int, nic_gbps: float, iteration_ms: float | None
) -> Traffic:
    lengths_ms = [
        exchange.measured_ms or sending_ms(exchange.sent_bytes, nic_gbps)
        for exchange in profile.exchanges
    ]
    up_ms = sum(lengths_ms)
    iteration_ms = iteration_ms or profile.compute_ms + up_ms
    compute_ms, shrink = max(iteration_ms - up_ms, 0.0), iteration_ms / max(up_ms, iteration_ms)
    groups, phases, sent_ms = _groups(profile, devices), [], 0.0
    for exchange, length_ms in zip(profile.exchanges, lengths_ms, strict=True):
        start_ms = compute_ms * _COMPUTE_BEFORE[exchange.stage] + sent_ms
        stride, group = groups[exchange.parallelism]
        if stride < devices and group != 1:
            phase = Phase(start_ms, length_ms * shrink, 1.0, exchange.collective, stride, group)
            phases.append(phase)
        sent_ms += length_ms * shrink
    return Traffic(iteration_ms, tuple(phases))


def _groups(profile: TrafficProfile, devices: int) -> dict[Parallelism, tuple[int, int | None]]:
    """Strides and groups in Megatron's rank order. Data parallelism takes the ranks left over."""
    tensor = profile.tensor_ranks
    replicas = max(devices // (tensor * profile.pipeline_ranks), 1)
    data = replicas if profile.pipeline_ranks > 1 else None
    return {
        Parallelism.TENSOR: (1, tensor),
        Parallelism.DATA: (tensor, data),
        Parallelism.EXPERT: (tensor, min(profile.expert_ranks or 0, replicas) or data),
        Parallelism.PIPELINE: (tensor * replicas, None),
        Parallelism.ALL: (1, None),
    }
