import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from math import ceil, inf
from typing import NamedTuple

from shunter.model.cluster import Cluster, Node
from shunter.model.errors import quoted
from shunter.model.gpu_names import closest_name
from shunter.model.host_lists import expand_host_list
from shunter.model.job import NO_DEVICE, Config
from shunter.model.trace import TraceRow

_CORE = "cpu"
"""Devices of this kind stand for cores, in any letter case."""
_FEATURE = re.compile(r"[^\s&|,()\[\]*]+")

_RESPREAD = "were spread over another number of nodes, to fit this cluster"
_CUT_DOWN = "held more cores or memory than this cluster's nodes have, and get a node's worth"
_UNCOUNTED = (
    "need no GPU and never wait for cores, which this cluster does not count; add cpu=NODESxCORES"
)
_ON_GPU_NODES = "have no GPU on record, but ran on nodes that have some"
_BY_CONSTRAINT = "are bound to the GPU types that their constraints name"
_INFERRED = "have their GPU type inferred from their nodes"


class _Request(NamedTuple):
    """What one row asks for. Cores and memory are on each node."""

    devices: int
    kinds: tuple[str, ...]
    nodes: int
    cpu_milli: int
    memory_mib: int

    def over(self, nodes: int) -> "_Request":
        """The same cores and memory in all."""
        cpu_milli, memory_mib = (each * self.nodes // nodes for each in self[3:])
        return self._replace(nodes=nodes, cpu_milli=cpu_milli, memory_mib=memory_mib)

    def cut_to(self, build: Node) -> tuple[float, "_Request"]:
        """With the larger of the shares that it loses, of its cores and of its memory."""
        cpu_milli = int(min(self.cpu_milli, build.cpu_milli))
        memory_mib = int(min(self.memory_mib, build.memory_mib))
        cut = max(
            (self.cpu_milli - cpu_milli) / (self.cpu_milli or 1),
            (self.memory_mib - memory_mib) / (self.memory_mib or 1),
        )
        return cut, self._replace(cpu_milli=cpu_milli, memory_mib=memory_mib)


class AllocationFitter:
    """Fits what a site's nodes granted to the nodes of the cluster that replays it.

    A type that a job asked for binds it. The type, and the node size, that it got do not.
    """

    def __init__(self, cluster: Cluster, notes: Counter[str]) -> None:
        self._cluster, self._notes = cluster, notes
        self._cores = tuple(kind for kind in cluster.devices if kind.lower() == _CORE)
        self._gpus = {kind.lower(): kind for kind in cluster.devices if kind not in self._cores}
        self._kinds_on = {node.name: set(node.devices) - {*self._cores} for node in cluster.nodes}
        self._fitted = cache(self._fit)
        self._kinds_among = lru_cache(maxsize=2**16)(self._find_kinds_among)

    def fit(self, row: TraceRow) -> TraceRow:
        asked = _Request(row.devices, row.kinds, row.nodes or 1, row.cpu_milli, row.memory_mib)
        request, notes = self._fitted(asked, row.constraint)
        for note in notes:
            self._notes[note] += 1
        got = row.recorded_kind
        if not got and (kinds := self._kinds_among(row.recorded_nodes)):
            if not row.devices:
                self._notes[_ON_GPU_NODES] += 1
            elif len(kinds) == 1:
                [got] = kinds
                self._notes[_INFERRED] += 1
        is_free = not (row.kinds or row.partition or _BY_CONSTRAINT in notes)
        if got and is_free and len(self._gpus) > 1:
            self._notes[f"got {quoted(got)} without asking for it, so may run on any type"] += 1
        if request == asked and got == row.recorded_kind:
            return row
        return row._replace(recorded_kind=got, **request._asdict())

    def largest_part(self, row: TraceRow) -> int:
        """For a job that ran here on several types: the most devices that any of them has."""
        kinds = self._kinds_among(row.recorded_nodes)
        return max(map(self._cluster.devices.__getitem__, kinds)) if len(kinds) > 1 else 0

    def _find_kinds_among(self, host_list: str) -> frozenset[str]:
        with suppress(ValueError):  # The list only informs a guess.
            names = expand_host_list(host_list) if self._gpus else ()
            return frozenset(kind for name in names for kind in self._kinds_on.get(name, ()))
        return frozenset()

    def _fit(self, asked: _Request, constraint: str) -> tuple[_Request, list[str]]:
        notes: list[str] = []
        if asked.devices:
            request = asked._replace(kinds=self._allowed_gpus(asked.kinds, constraint, notes))
        elif self._cores:
            cores = max(1, round(asked.cpu_milli * asked.nodes / 1000))
            request = asked._replace(devices=cores, kinds=self._cores, cpu_milli=0)
        else:
            request = asked
            if any(build.cpu_milli == inf for build in self._cluster.builds):
                notes.append(_UNCOUNTED)
        if 0 < request.devices < request.nodes:
            # Its nodes without a GPU are left out.
            request = request._replace(nodes=request.devices)
        if fits := list(self._fits(request)):
            # The least change: first to what it holds in all, then to its number of nodes.
            cut, _, request = min(fits, key=lambda fit: fit[:2])
            notes += [_CUT_DOWN] * (cut > 0) + [_RESPREAD] * (request.nodes != asked.nodes)
        elif not request.devices:
            request = request.over(1)  # Too large, and it must stay so if its nodes are dropped.
        return request, notes

    def _allowed_gpus(
        self, asked: tuple[str, ...], constraint: str, notes: list[str]
    ) -> tuple[str, ...]:
        if asked:
            if not any(closest_name(asked, kind) for kind in self._gpus):
                notes.append(f"asked for the GPU type {quoted(asked[0])}, which this cluster lacks")
            return asked
        features = set(_FEATURE.findall(constraint.lower()))
        if named := tuple(kind for name, kind in self._gpus.items() if name in features):
            notes.append(_BY_CONSTRAINT)
            return named
        # Where there are only cores, the name of any GPU keeps the job off them.
        return (tuple(self._gpus.values()) or ("gpu",)) if self._cores else ()

    def _fits(self, request: _Request) -> Iterator[tuple[float, int, _Request]]:
        """Ways to host it, each after the share that is cut off and the change in its nodes."""
        for build in self._cluster.builds:
            if request.devices:
                fewest = {
                    kind: ceil(request.devices / count)
                    for kind, count in Counter(build.devices).items()
                    if not request.kinds or closest_name(request.kinds, kind)
                }
            else:
                cpu_milli = request.nodes * request.cpu_milli
                fewest = {NO_DEVICE: ceil(cpu_milli / (build.cpu_milli or 1)) or 1}
            for kind, least in fewest.items():
                for nodes in (max(least, request.nodes), least):
                    cut, fitted = request.over(nodes).cut_to(build)
                    config = Config(kind, cpu_milli=fitted.cpu_milli, memory_mib=fitted.memory_mib)
                    hosts = self._cluster.hosts(config, ceil(request.devices / nodes))
                    if hosts.bit_count() >= nodes:
                        yield cut, abs(nodes - request.nodes), fitted
                        break
