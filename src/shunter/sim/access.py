"""Where a site's rules let each job of a log run, and under which caps."""

import re
from collections import Counter
from functools import cache, lru_cache, reduce
from math import inf
from operator import and_
from typing import NamedTuple

from shunter.model.cluster import Cluster
from shunter.model.gpu_names import accepts, closest_name, parse_gpu_name
from shunter.model.host_lists import nodes_named
from shunter.model.job import ANY_NODE, Eligibility, Standing
from shunter.model.masks import union
from shunter.model.site_rules import Partition
from shunter.model.trace import TraceRow
from shunter.sim.scenario import EVERY_JOB, Scenario


class Access(NamedTuple):
    """What one job may use."""

    nodes: Eligibility
    kinds: tuple[str, ...]
    """Those that it may use on those nodes, as the cluster spells them."""
    moves: tuple[str, ...] = ()
    """Further kinds, on any node, that it could not use at the site as it is."""
    source: str = ""
    """The kind on which its time is known, if it has moves."""


class _Asked(NamedTuple):
    """The parts of a row that bear on its access."""

    partition: str
    constraint: str
    kinds: tuple[str, ...]
    timed_kinds: tuple[str, ...] | None
    """Unless it has a time for any kind."""
    recorded_kind: str
    reservation: int | None
    has_devices: bool


class SiteAccess:
    """Applies one cluster's rules, and the user's moves, to rows."""

    def __init__(
        self, cluster: Cluster, scenario: Scenario, types_are_exact: bool, notes: Counter[str]
    ) -> None:
        self._cluster, self._rules, self._scenario = cluster, cluster.rules, scenario
        self._types_are_exact, self._notes = types_are_exact, notes
        self._index = {node.name: at for at, node in enumerate(cluster.nodes)}
        partitions = self._rules.partitions.items()
        self._default = next((name for name, each in partitions if each.is_default), "")
        self._today = scenario.today or cluster.devices
        self._commonest = max(self._today, key=self._today.__getitem__, default="")
        self._access, self._standings = cache(self._find_access), cache(Standing)
        self._ran_on = lru_cache(maxsize=2**16)(lambda hosts: nodes_named(hosts, self._index))
        self.caps = cache(self._rules.caps)

    def standing(self, row: TraceRow) -> Standing:
        reservation = self._reservation(row) if self._rules.reservations else None
        partition = row.partition or self._default
        if not (partition or row.qos or self._rules.accounts or self._types_are_exact):
            return self._standings(reservation=reservation)
        return self._standings(partition, row.qos, row.team, reservation)

    def time_limit_s(self, row: TraceRow, standing: Standing) -> float | None:
        if row.time_limit_s or not (partition := self._rules.partitions.get(standing.partition)):
            return row.time_limit_s
        return partition.default_time_s or partition.max_time_s

    def is_too_long(self, row: TraceRow, standing: Standing) -> bool:
        partition = self._rules.partitions.get(standing.partition)
        return bool(
            partition and partition.max_time_s and (row.time_limit_s or 0) > partition.max_time_s
        )

    def access(self, row: TraceRow, standing: Standing) -> Access:
        is_timed_by_kind = row.durations_s and row.duration_s is None and row.steps is None
        timed = tuple(it for it, s in (row.durations_s or {}).items() if s != inf)
        return self._access(
            _Asked(
                standing.partition,
                row.constraint,
                row.kinds,
                timed if is_timed_by_kind else None,
                row.recorded_kind,
                standing.reservation,
                bool(row.devices),
            )
        )

    def _reservation(self, row: TraceRow) -> int | None:
        """One that held its nodes when it started, as no other job could have started there."""
        start_s = row.submit_s + (row.recorded_wait_s or 0)
        for place, (nodes, from_s, until_s) in enumerate(self._rules.reservations):
            if from_s <= start_s < until_s and self._ran_on(row.recorded_nodes) & nodes:
                self._notes["ran in a reservation, and keep to its nodes"] += 1
                return place
        return None

    def _find_access(self, asked: _Asked) -> Access:
        partition = self._rules.partitions.get(asked.partition, Partition(-1))
        featuring = self._featuring(asked.constraint)
        nodes = partition.nodes & featuring or partition.nodes
        if asked.reservation is not None:
            nodes = self._rules.reservations[asked.reservation].nodes
        is_everywhere = not ~nodes & self._cluster.every_node
        cause = (
            f"only partition {asked.partition} takes it" if asked.partition else "its constraint"
        )
        eligible = ANY_NODE if is_everywhere else Eligibility(nodes, cause)
        if not asked.has_devices:
            return Access(eligible, ())
        allowed = self._allowed(asked)
        own = [kind for kind in allowed if self._cluster.nodes_with[kind] & nodes]
        if self._scenario.pool and asked.reservation is None:
            eligible = ANY_NODE if featuring == -1 else Eligibility(featuring, "its constraint")
        else:
            allowed = own
        # With a time for each kind, a log says itself where a job can run, and how fast.
        is_timed = asked.timed_kinds is not None
        known = [it for it in own if it in self._today or is_timed]
        known = [it for it in known if closest_name(asked.timed_kinds or (it,), it)]
        moves = [kind for kind in allowed if kind not in known and not is_timed]
        moves += [kind for kind in self._moves(asked, known) if kind not in (*known, *moves)]
        got = (kind for kind in known if kind.lower() == asked.recorded_kind.lower())
        source = next(got, max(known, key=self._cluster.devices.__getitem__, default=""))
        kinds = tuple(kind for kind in allowed if kind not in moves)
        return Access(
            eligible, kinds, tuple(moves), source or asked.recorded_kind or self._commonest
        )

    def _allowed(self, asked: _Asked) -> list[str]:
        """A job gets a slice of a GPU only if it asked for one, or got one."""
        devices = self._cluster.devices
        if not asked.kinds:
            slices = {kind for kind in devices if parse_gpu_name(kind).mig}
            had = asked.timed_kinds or (asked.recorded_kind,)
            whole = [kind for kind in devices if kind not in slices or closest_name(had, kind)]
            return whole or ([] if asked.recorded_kind else list(devices))
        kinds = [kind for kind in devices if closest_name(asked.kinds, kind)]
        if self._types_are_exact:
            # To Slurm a type is no family.
            return [it for it in kinds if it.lower() in map(str.lower, asked.kinds)] or kinds
        return kinds

    def _moves(self, asked: _Asked, known: list[str]) -> list[str]:
        had = (asked.recorded_kind,) if asked.recorded_kind else (*known, *asked.kinds)
        return [
            kind
            for source, target in self._scenario.moves
            if source in (EVERY_JOB, asked.partition) or any(accepts(source, it) for it in had)
            for kind in self._cluster.devices
            if accepts(target, kind)
        ]

    def _featuring(self, constraint: str) -> int:
        """Of an OR of ANDs. Other forms, and features that no node has, bind nothing."""
        if not constraint or "(" in constraint:
            return -1
        features, plain = self._rules.features, re.sub(r"\*[0-9]+|[\[\] ]", "", constraint)
        terms = (re.split("[&,]", each) for each in plain.split("|"))
        masks = ([features[name] for name in term if name in features] for term in terms)
        return union(reduce(and_, each) for each in masks if each) or -1
