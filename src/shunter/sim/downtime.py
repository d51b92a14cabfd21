"""A site's outages and reservations, on the clock of a replay."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import inf

from shunter.model.masks import members
from shunter.model.site_rules import Downtime, SiteRules
from shunter.model.trace import Trace
from shunter.sim.workload import Workload


def on_replays_clock(rules: SiteRules, trace: Trace, origin_s: float, load: float) -> SiteRules:
    """They keep their places among the arrivals. One without an end is over when the log is."""
    if not (rules.outages or rules.reservations):
        return replace(rules, origin_s=origin_s)
    last_s = max(
        row.submit_s + (row.recorded_wait_s or 0) + (row.duration_s or 0) for row in trace.rows
    )

    def moved(each: Downtime) -> Downtime:
        times_s = each.start_s, last_s if each.end_s == inf else each.end_s
        start_s, end_s = (origin_s + (it - origin_s) / load for it in times_s)
        return Downtime(each.nodes * (start_s < end_s), start_s, end_s)

    outages, reservations = (tuple(map(moved, it)) for it in (rules.outages, rules.reservations))
    return replace(rules, outages=outages, reservations=reservations, origin_s=origin_s)


def closed_spans(rules: SiteRules, workload: Workload) -> Iterator[tuple[int, float, float]]:
    """Each node's times without any job, joined where they overlap."""
    used = {each.job.standing.reservation for each in workload.jobs}
    unused = (each for place, each in enumerate(rules.reservations) if place not in used)
    spans = defaultdict[int, list[list[float]]](list)
    for nodes, start_s, end_s in sorted((*rules.outages, *unused), key=lambda it: it.start_s):
        for own in map(spans.__getitem__, members(nodes) if end_s > rules.origin_s else ()):
            if own and start_s <= own[-1][1]:
                own[-1][1] = max(own[-1][1], end_s)
            else:
                own.append([start_s, end_s])
    for node, own in spans.items():
        yield from (
            (node, start_s - rules.origin_s, end_s - rules.origin_s) for start_s, end_s in own
        )
