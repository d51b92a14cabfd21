"""What a log shows of its site's rules, for those that the cluster does not state."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

from shunter.model.cluster import Cluster
from shunter.model.errors import quoted
from shunter.model.gpu_names import accepts
from shunter.model.host_lists import compress_host_list, nodes_named
from shunter.model.masks import mask_of, members, union
from shunter.model.site_rules import FAIR_SHARE, Partition, SchedulerRules
from shunter.model.trace import Trace, TraceRow

_LEAST_PAIRS = 20
_MOST_OVERTAKEN = 0.05
_NAMED = 8


def with_inferred_rules(cluster: Cluster, trace: Trace) -> Cluster:
    """It changes nothing a second time, so a part of the log gets the rules of the whole."""
    rules, notes = cluster.rules, list[str]()
    unknown = [row for row in trace.rows if row.partition and row.partition not in rules.partitions]
    inferred = {name: Partition(nodes) for name, nodes in _where_jobs_ran(cluster, unknown).items()}
    partitions = {**rules.partitions, **inferred}
    if strays := partitions and ~union(it.nodes for it in partitions.values()):
        partitions = _joined(cluster, partitions, strays)
    # A partition of which the log shows nothing, such as one on another cluster, bars nothing.
    whole = {name for name, each in partitions.items() if not each.nodes and name in inferred}
    partitions |= {name: Partition(cluster.every_node) for name in whole}
    if inferred:
        notes.append(_described(cluster, {name: partitions[name] for name in inferred}))
        rules = replace(rules, inferred=(*rules.inferred, "partitions"))
    if not rules.scheduler and trace.format == "sacct":
        by_age = _serves_by_age(trace.rows)
        scheduler = SchedulerRules() if by_age else FAIR_SHARE
        rules = replace(rules, scheduler=scheduler, inferred=(*rules.inferred, "scheduler"))
        order = "by age, as like jobs started in that order" if by_age else "by fair share"
        notes.append(f"the site's priority weights are not given, so `slurm` ranks {order}")
    rules = replace(rules, partitions=partitions)
    return replace(cluster, rules=rules, notes=(*cluster.notes, *notes))


def _where_jobs_ran(cluster: Cluster, rows: list[TraceRow]) -> dict[str, int]:
    """By their nodes' names or, if the cluster has none of those, by their kinds of device."""
    hosts, kinds = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    needs_devices = set[str]()
    for row in rows:
        hosts[row.partition].add(row.recorded_nodes)
        kinds[row.partition].update((row.recorded_kind,) if row.recorded_kind else row.kinds)
        if row.devices:
            needs_devices.add(row.partition)
    index, found = {node.name: at for at, node in enumerate(cluster.nodes)}, {}
    for name, lists in hosts.items():
        named = kinds[name] or {name}
        having = (mask for it, mask in cluster.nodes_with.items() if _is_among(it, named, cluster))
        plain = mask_of({*map(str.lower, node.devices)} <= {"cpu"} for node in cluster.nodes)
        by_name = union(nodes_named(each, index) for each in lists if each)
        found[name] = by_name or union(having) or (0 if name in needs_devices else plain)
    return found


def _is_among(kind: str, names: set[str], cluster: Cluster) -> bool:
    """To Slurm a type is no family, unless the cluster has none of just that name."""
    own = set(map(str.lower, cluster.devices))
    return any(
        it.lower() == kind.lower() if it.lower() in own else accepts(it, kind) for it in names
    )


def _joined(
    cluster: Cluster, partitions: Mapping[str, Partition], strays: int
) -> dict[str, Partition]:
    """A node in no partition joins those that have a node with its kinds of device."""
    builds = [(set(build.devices), nodes) for build, nodes in cluster.builds.items()]

    def like(inside: int) -> int:
        having = [kinds for kinds, nodes in builds if nodes & inside]
        return union(
            nodes
            for kinds, nodes in builds
            if any(kinds <= it and bool(kinds) == bool(it) for it in having)
        )

    return {
        name: it._replace(nodes=it.nodes | strays & like(it.nodes))
        for name, it in partitions.items()
    }


def _described(cluster: Cluster, partitions: Mapping[str, Partition]) -> str:
    def where(nodes: int) -> str:
        if nodes.bit_count() == len(cluster.nodes):
            return "every node"
        return quoted(compress_host_list(cluster.nodes[at].name for at in members(nodes)))

    listed = [f"{quoted(name)} has {where(each.nodes)}" for name, each in partitions.items()]
    more = f", and {len(listed) - _NAMED:,} more" if listed[_NAMED:] else ""
    return f"partitions are inferred from where jobs ran: {', '.join(listed[:_NAMED])}{more}"


def _serves_by_age(rows: Iterable[TraceRow]) -> bool:
    """Whether two users' like jobs that waited together nearly always started in their order."""
    overtaken = list(_overtakings(rows))
    return len(overtaken) >= _LEAST_PAIRS and sum(overtaken) <= _MOST_OVERTAKEN * len(overtaken)


def _overtakings(rows: Iterable[TraceRow]) -> Iterator[bool]:
    like = attrgetter("partition", "qos", "devices", "nodes", "kinds", "cpu_milli", "time_limit_s")
    lines = defaultdict[object, list[TraceRow]](list)
    for row in rows:
        if row.recorded_wait_s:
            lines[like(row)].append(row)
    for line in lines.values():
        for first, second in pairwise(sorted(line, key=attrgetter("submit_s"))):
            first_s, second_s = (it.submit_s + (it.recorded_wait_s or 0) for it in (first, second))
            if first.user != second.user and first.submit_s < second.submit_s < first_s:
                yield second_s < first_s
