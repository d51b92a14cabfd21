"""GPU capacity left unallocated when Alibaba's pods arrive, never leave, and ask for all of it."""

from collections.abc import Callable, Iterator
from functools import cache
from random import Random
from statistics import fmean

import numpy as np

from benchmarks.harness import DATA, in_parallel, table
from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.built_in import built_in_references
from shunter.formats.text.table import Column, Table, number_column
from shunter.formats.text.text_file import read_rows_text
from shunter.formats.text.values import parse_count, parse_kinds
from shunter.model.cluster import Cluster, Placement
from shunter.model.events import JobSubmitted
from shunter.model.job import NO_DEVICE, WHOLE, Config, Job
from shunter.model.settings import Settings
from shunter.policy.default import Shunter
from shunter.state.capacity import Capacity

FOLDER = DATA / "alibaba-gpu-2023"
LISTS = {
    "default": "openb_pod_list_default.csv.gz",
    "gpuspec33": "openb_pod_list_gpuspec33.csv.gz",
    "cpu250": "openb_pod_list_cpu250.csv.gz",
    "multigpu50": "openb_pod_list_multigpu50.csv",
}
SEEDS = range(3)

Kinds = tuple[str, ...]
Pod = tuple[Config, ...]
"""One configuration for each kind that it accepts."""


@cache
def cluster() -> Cluster:
    return read_cluster(str(FOLDER / "openb_node_list_all_node.csv"))


def read_pods(name: str) -> list[Pod]:
    """Every pod, with or without times: the replay's reader keeps only those that ran."""

    @cache
    def pod(gpus: int, gpu_milli: int, cpu_milli: int, memory_mib: int, only: Kinds) -> Pod:
        kinds = [kind for kind in cluster().devices if not only or kind in only]
        share = gpu_milli if gpus == 1 else WHOLE
        return tuple(
            Config(kind, (gpus,), share, cpu_milli, memory_mib)
            for kind in (kinds if gpus else [NO_DEVICE])
        )

    path = FOLDER / LISTS[name]
    numbers = ("num_gpu", "gpu_milli", "cpu_milli", "memory_mib")
    columns = (
        *(number_column(n, parse_count) for n in numbers),
        Column("gpu_spec", parse_kinds, ()),
    )
    return [pod(*values) for _, values in Table(read_rows_text(path), path, 1).rows(columns)]


def arrivals(name: str, seed: int) -> Iterator[Pod]:
    pods, chance, asked = read_pods(name), Random(seed), 0.0
    while asked < sum(cluster().devices.values()):
        yield (pod := chance.choice(pods))
        asked += pod[0].size


def under_shunter(pods: Iterator[Pod]) -> float:
    """The real engine and policy, one pod a second."""
    engine = Engine(cluster(), Shunter, Estimator(cluster(), Settings(), built_in_references))
    ledger = engine.ledger
    for second, pod in enumerate(pods):
        engine.step(second, [JobSubmitted(Job(str(second), second, pod))])
        # As in the paper and under the baselines, a pod that does not start at once is withdrawn.
        if str(second) in ledger.waiting:
            ledger.dequeue(ledger.jobs.pop(str(second)))
    return sum(run.config.size for run in ledger.runs.values())


def under_tightest_device(pods: Iterator[Pod]) -> float:
    """The baselines' placement, given the choice of every kind that the pod accepts."""
    capacity, allocated = Capacity(cluster()), 0.0

    def room(config: Config, placement: Placement) -> tuple[int, int]:
        [(node, devices)] = placement
        load = capacity.load[node][devices[0]] if devices else 0
        return -load, capacity.free_on(node, config.kind)

    for pod in pods:
        if fits := [(config, found) for config in pod if (found := capacity.find(config))]:
            config, placement = min(fits, key=lambda fit: room(*fit))
            capacity.take(config, placement)
            allocated += config.size
    return allocated


def under_cpus_and_gpus(pods: Iterator[Pod]) -> float:
    """Weng et al.'s best fit: of all nodes, the least CPUs and GPUs left, weighed equally."""
    nodes = cluster().nodes
    cpus = np.array([node.cpu_milli for node in nodes], float)
    memory = np.array([node.memory_mib for node in nodes], float)
    most_cpus, most_gpus = cpus.max(), max(len(node.devices) for node in nodes)
    free = WHOLE * (np.arange(most_gpus) < np.array([[len(node.devices)] for node in nodes]))
    total, largest, whole = free.sum(axis=1), free.max(axis=1), (free == WHOLE).sum(axis=1)

    @cache
    def accepted(pod: Pod) -> np.ndarray:
        kinds = {config.kind for config in pod}
        return np.array([NO_DEVICE in kinds or not kinds.isdisjoint(n.devices) for n in nodes])

    for pod in pods:
        want = pod[0]
        fits = largest >= want.share if want.share < WHOLE else whole >= want.devices
        fits &= accepted(pod) & (cpus >= want.cpu_milli) & (memory >= want.memory_mib)
        if fits.any():
            node = np.where(fits, cpus / most_cpus + total / WHOLE / most_gpus, np.inf).argmin()
            cpus[node] -= want.cpu_milli
            memory[node] -= want.memory_mib
            own = free[node]
            own[np.where(own >= want.share, own, np.inf).argsort()[: want.devices]] -= want.share
            total[node], largest[node], whole[node] = own.sum(), own.max(), (own == WHOLE).sum()
    return float(sum(cluster().devices.values()) - total.sum() / WHOLE)


PLACERS: dict[str, Callable[[Iterator[Pod]], float]] = {
    "Best fit by GPUs": under_tightest_device,
    "Best fit by CPUs and GPUs": under_cpus_and_gpus,
    "`shunter`": under_shunter,
}


def unallocated_percent(case: tuple[str, str, int]) -> float:
    name, placer, seed = case
    return 100 * (1 - PLACERS[placer](arrivals(name, seed)) / sum(cluster().devices.values()))


def report() -> str:
    cases = [(name, placer, seed) for name in LISTS for placer in PLACERS for seed in SEEDS]
    results = in_parallel(unallocated_percent, cases)

    def cell(name: str, placer: str) -> str:
        percents = [results[name, placer, seed] for seed in SEEDS]
        return f"{fmean(percents):.1f}% ({min(percents):.1f} to {max(percents):.1f})"

    rows = [[f"`{name}`", *(cell(name, placer) for placer in PLACERS)] for name in LISTS]
    return table(["Pod list", *PLACERS], rows)
