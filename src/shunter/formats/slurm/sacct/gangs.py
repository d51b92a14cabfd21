"""The components of a heterogeneous job as one gang."""

from collections.abc import Sequence

from shunter.model.trace import SkippedRow, TraceRow


def gang_id(component_id: str) -> str:
    """`71+1#2` belongs to `71#2`."""
    leader, _, rest = component_id.rpartition("+")
    return leader + rest.lstrip("0123456789")


def as_one_gang(id: str, components: Sequence[TraceRow | SkippedRow]) -> TraceRow | SkippedRow:
    """A gang's nodes are alike, so all cores and memory are spread over the nodes with GPUs."""
    ran = [row for row in components if isinstance(row, TraceRow)]
    if not ran:
        return components[0]._replace(id=id)
    hosts = [row for row in ran if row.devices] or ran
    nodes = sum(row.nodes or 1 for row in hosts)
    last = max(ran, key=lambda row: row.submit_s)
    limits_s = [row.time_limit_s for row in ran]
    return max(hosts, key=lambda row: row.devices)._replace(
        id=id,
        submit_s=last.submit_s,
        recorded_wait_s=last.recorded_wait_s,
        devices=sum(row.devices for row in ran),
        duration_s=max(row.duration_s or 0.0 for row in ran),
        kinds=tuple(dict.fromkeys(kind for row in ran for kind in row.kinds)),
        nodes=nodes,
        cpu_milli=sum(row.cpu_milli * (row.nodes or 1) for row in ran) // nodes,
        memory_mib=sum(row.memory_mib * (row.nodes or 1) for row in ran) // nodes,
        time_limit_s=max(filter(None, limits_s)) if all(limits_s) else None,
    )
