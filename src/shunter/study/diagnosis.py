"""What a replay most likely lacks, by what the record shows of the times at which jobs waited."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from shunter.formats.traces.holds import held_s
from shunter.model.cluster import Cluster
from shunter.model.errors import quoted
from shunter.model.host_lists import nodes_named
from shunter.model.masks import members
from shunter.model.trace import Trace
from shunter.study.check import Check
from shunter.study.details import Floats, Mask, floats
from shunter.study.facts import Facts

_MOST = 0.5
"""A cause must account for this part of the waiting."""
_MANY_HOLDS = 0.25
_MOMENTS = 1000
_OWNERS_TRIED = 50
_IMPORT = "`shunter import slurm` gathers"


def likely_missing(check: Check, facts: Facts, trace: Trace, cluster: Cluster) -> str:
    """It follows the words "Most likely". Empty if there is nothing to explain."""
    if not (gap := check.to_explain):
        return ""
    if check.lacks_jobs:
        return "the cluster lacks some of the site's nodes or kinds"
    if holds := likely_holds(facts, trace):
        return holds
    record = _Record(facts, cluster, gap.partition)
    causes = _why_longer if gap.error_s > 0 else _why_shorter
    return next(causes(record, trace, cluster), None) or _order(check, cluster)


def likely_holds(facts: Facts, trace: Trace) -> str:
    """Slurm's own log says when a job became eligible."""
    waited_s = float(np.nansum(facts.recorded_wait_s))
    if trace.format == "sacct" or (part := sum(held_s(facts.rows)) / (waited_s or 1)) < _MANY_HOLDS:
        return ""
    return (
        f"the log counts holds or dependencies as waiting: for {part:.0%} of it, later jobs of the"
        " same size started at once; --infer-holds leaves that out"
    )


class _Record:
    """The jobs that the log shows on one partition's nodes, or on all."""

    def __init__(self, facts: Facts, cluster: Cluster, partition: str | None) -> None:
        rows, own = facts.rows, cluster.rules.partitions.get(partition or "")
        inside = own.nodes if own else cluster.every_node
        index = {node.name: at for at, node in enumerate(cluster.nodes)}
        ran_on = cache(lambda hosts: nodes_named(hosts, index))
        self.rows = rows
        self.devices = sum(len(cluster.nodes[at].devices) for at in members(inside))
        self.where = f"partition {quoted(partition)}" if own and partition else "the cluster"
        self.is_own = np.array([not own or row.partition == partition for row in rows])
        self.is_there = self.is_own | [bool(ran_on(row.recorded_nodes) & inside) for row in rows]
        self.size, self.wait_s = facts.size, np.nan_to_num(facts.recorded_wait_s)
        self.start_s = floats(row.submit_s for row in rows) + self.wait_s
        self.end_s = self.start_s + np.nan_to_num(floats(row.duration_s for row in rows))
        self.amid_wait_s = self.start_s - self.wait_s / 2

    def held(self, jobs: Mask, times_s: Floats) -> Floats:
        """The devices of these jobs at each time."""
        held = np.zeros(len(times_s))
        for edges_s, sign in ((self.start_s[jobs], 1), (self.end_s[jobs], -1)):
            order = np.argsort(edges_s)
            sums = np.concatenate(([0.0], self.size[jobs][order].cumsum()))
            held += sign * sums[np.searchsorted(edges_s[order], times_s, "right")]
        return held

    def peak(self, jobs: Mask) -> float:
        return float(self.held(jobs, self.start_s[jobs]).max(initial=0))

    def part_of_waiting(self, jobs: Mask) -> float:
        return float(self.wait_s[jobs & self.is_own].sum() / (self.wait_s[self.is_own].sum() or 1))


def _why_longer(record: _Record, trace: Trace, cluster: Cluster) -> Iterator[str]:
    times_s = np.linspace(record.start_s.min(), record.end_s.max(), _MOMENTS)
    # Not the very peak, which a few wrong records can make.
    if (busy := np.percentile(record.held(record.is_there, times_s), 99)) > record.devices:
        has = f"{record.where} has {record.devices:,}"
        yield f"nodes are missing: the log shows {busy:,.0f} devices in use, and {has}"
    if trace.preempted or "preemption" in cluster.rules.not_replayed:
        yield "the site preempts jobs, so that others start at once, which a replay does not"
    if cluster.rules.has_caps:
        yield "a cap was looser for part of the time than it is now"


def _why_shorter(record: _Record, trace: Trace, cluster: Cluster) -> Iterator[str]:
    wanted = record.held(record.is_there, record.amid_wait_s) + record.size
    had_room = (wanted <= record.devices) & (record.wait_s > 0)
    if record.part_of_waiting(had_room) < _MOST:
        return
    peak = record.peak(record.is_there)
    for field, word in (("user", "user"), ("team", "account")):
        part, name, most = _capped(record, field, had_room)
        if part >= _MOST and most < peak:
            yield (
                f"a cap on each {word} is missing: {quoted(name)} waited beside idle devices while"
                f" holding up to {most:,.0f}; {_IMPORT} caps, and a cluster file can state them"
            )
    if record.part_of_waiting(had_room & (wanted > peak)) >= _MOST:
        yield (
            f"{record.where} has fewer devices than {record.devices:,}, or a cap on them all:"
            f" jobs waited whenever {peak:,.0f} were in use"
        )
    causes = " or ".join(
        (*cluster.rules.not_replayed, "outages, reservations or jobs that the log lacks")
    )
    yield f"{causes} are missing: jobs waited in {record.where} while the log shows idle devices"


def _capped(record: _Record, field: str, had_room: Mask) -> tuple[float, str, float]:
    """The part of the waiting for which owners were at their peaks, and who waited most so."""
    names, owners = np.unique([getattr(row, field) for row in record.rows], return_inverse=True)
    waited_s, found = np.bincount(owners, record.wait_s * (had_room & record.is_own)), []
    for owner in np.argsort(-waited_s)[:_OWNERS_TRIED]:
        own = (owners == owner) & record.is_there
        peak, is_full = record.peak(own), np.zeros(len(own), dtype=bool)
        is_full[own] = record.held(own, record.amid_wait_s[own]) + record.size[own] > peak
        found.append((record.part_of_waiting(is_full & had_room), str(names[owner]), peak))
    return sum(part for part, *_ in found), *max(found)[1:]


def _order(check: Check, cluster: Cluster) -> str:
    if not_replayed := cluster.rules.not_replayed:
        return f"the cause is among the settings that no replay follows: {', '.join(not_replayed)}"
    if "scheduler" in cluster.rules.inferred:
        return f"the site's priority weights and limits are missing; {_IMPORT} them"
    return f"the site orders its jobs otherwise than {check.policy}; --site-policy names another"
