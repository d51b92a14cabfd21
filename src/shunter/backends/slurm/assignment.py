"""Slurm's counts of what each node has in use, as the engine's numbered devices."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from shunter.backends.site import NodeState, SiteRun
from shunter.backends.slurm.nodes import SlurmNodes, names_in
from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.runs import SlurmRun
from shunter.backends.slurm.shapes import needs_of
from shunter.model.cluster import Node, Slot
from shunter.model.events import HeldOutside
from shunter.model.job import ANY_NODE, NO_DEVICE, Config

_CPUS, _MEMORY = " cpus", " memory"
"""No kind has such a name."""


def why_not_started(run: SlurmRun, entry: SlurmJob, polled: SlurmState, timeout_s: float) -> str:
    """For a released job that still waits. Empty for as long as it may yet start."""
    assert run.start
    run.released_s = run.released_s or time.monotonic()
    waited_s, kind = time.monotonic() - run.released_s, run.start.config.kind
    if entry.reason == "BadConstraints" or entry.is_limited or waited_s > timeout_s:
        return f"Slurm did not start it on {','.join(run.seats)} ({entry.reason})"
    for name, devices in run.seats.items():
        if (index := polled.fleet.index.get(name)) is None:
            return f"{name} has left the cluster"
        load, node = polled.loads[index], polled.fleet.cluster.nodes[index]
        if load.closure and not load.is_unheard:
            return f"{name} is {load.closure}"
        # The nodes are read after the jobs, so at first the GPUs in use may be its own.
        if entry.reason == "Resources" and load.gpus.get(kind, 0) + devices > node.devices.count(
            kind
        ):
            return f"another job has taken the GPUs of {name}"
    return ""


class Seating:
    """Works out each run's part of what the nodes have in use. The rest is held outside."""

    def __init__(self, polled: SlurmState) -> None:
        self._fleet, self._loads = polled.fleet, polled.loads
        self._booked: dict[int, Counter[str]] = defaultdict(Counter)

    def keep(self, run: SlurmRun) -> SiteRun:
        """Where the engine has put it."""
        assert run.start
        config, index = run.start.config._replace(eligible=ANY_NODE), self._fleet.index
        counts = {index[name]: count for name, count in run.seats.items() if name in index}
        return self._seat(run, config, counts)

    def find(self, run: SlurmRun, entry: SlurmJob | None) -> SiteRun:
        """squeue gives only totals, so they are dealt evenly, within what each node has in use."""
        fleet, began_s = self._fleet, run.began_s or time.time()
        names = names_in(entry.node_list) if entry else []
        if not (entry and (nodes := [fleet.index[name] for name in names if name in fleet.index])):
            return SiteRun(Config(NO_DEVICE, (0,)), {}, began_s)
        needs, counts, rest = needs_of(entry.request), {}, Counter[str]()
        for node in nodes:
            kinds = set(fleet.cluster.nodes[node].devices)
            rest.update({kind: self._unbooked(node, kind) for kind in sorted(kinds)})
        kind = max(rest, key=lambda each: (each == needs.gpus.kind, rest[each]), default=NO_DEVICE)
        left = needs.gpus.total
        for at, node in enumerate(nodes if entry.is_active else ()):
            if count := min(-(-left // (len(nodes) - at)), self._unbooked(node, kind)):
                counts[node], left = count, left - count
        if not counts:
            config = Config(kind, (left,)) if left and rest else Config(NO_DEVICE, (0,))
            return SiteRun(config, {}, began_s)
        cpu_milli, memory_mib = needs.cpu_milli, needs.memory_mib
        for node in counts:
            load, booked = self._loads[node], self._booked[node]
            cpu_milli = max(min(cpu_milli, load.cpu_milli - booked[_CPUS]), 0)
            memory_mib = max(min(memory_mib, load.memory_mib - booked[_MEMORY]), 0)
        config = Config(kind, cpu_milli=cpu_milli, memory_mib=memory_mib)
        return self._seat(run, config, counts)

    def _unbooked(self, node: int, kind: str) -> int:
        return max(self._loads[node].gpus.get(kind, 0) - self._booked[node][kind], 0)

    def _seat(self, run: SlurmRun, config: Config, counts: dict[int, int]) -> SiteRun:
        for node, count in counts.items() if run.began_s or not run.seats else ():
            self._booked[node].update(_amounts(config, count))
        return SiteRun(config, counts, run.began_s or time.time())


def node_states(polled: SlurmState, runs: Iterable[SlurmRun]) -> Iterator[NodeState]:
    """For each node, all that is in use there, less what the engine has booked for these runs."""
    given: dict[int, set[int]] = defaultdict(set)
    booked: dict[int, Counter[str]] = defaultdict(Counter)
    for run in runs:
        assert run.start
        for index, devices in run.start.placement:
            given[index].update(devices)
            if run.began_s:
                booked[index].update(_amounts(run.start.config, len(devices)))
    for index, (node, load) in enumerate(
        zip(polled.fleet.cluster.nodes, polled.loads, strict=True)
    ):
        ours, taken = booked[index], list[int]()
        for kind, count in load.gpus.items():
            # Slurm chooses the GPUs, so any will do that the engine has not given out.
            taken += [*_devices(node, kind, given[index])][::-1][: max(count - ours[kind], 0)]
        rest = max(load.cpu_milli - ours[_CPUS], 0), max(load.memory_mib - ours[_MEMORY], 0)
        yield NodeState(HeldOutside(index, frozenset(taken), *rest), load.closure)


def seats_of(placement: Iterable[Slot], fleet: SlurmNodes) -> dict[str, int]:
    return {fleet.cluster.nodes[node].name: len(devices) for node, devices in placement}


def _amounts(config: Config, devices: int) -> dict[str, int]:
    return {config.kind: devices, _CPUS: config.cpu_milli, _MEMORY: config.memory_mib}


def _devices(node: Node, kind: str, but: set[int]) -> Iterator[int]:
    return (at for at, each in enumerate(node.devices) if each == kind and at not in but)
