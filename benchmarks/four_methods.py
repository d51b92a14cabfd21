"""All four methods at once: Gavel's jobs on three kinds of GPU, behind oversubscribed leaves."""

from dataclasses import replace
from itertools import product
from random import Random
from statistics import fmean
from typing import Any

from benchmarks.harness import in_parallel, leaf_spine, table
from benchmarks.shared_leaves import GBPS, heavy_traffic
from benchmarks.workloads import GAVEL
from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Routing
from shunter.report.metrics import Summary, summarise
from shunter.sim.replay import Simulation
from shunter.sim.scenario import WhichJobs
from shunter.study.inputs import read_inputs
from shunter.study.options import Options

GPUS_A_SERVER, SPINES, SEEDS = 2, 2, range(3)
SETUPS = list(product(("Gavel B", "Gavel C"), (2, 3)))
"""A trace, and the servers on a leaf. Its gangs fill leaves of two exactly, but not of three."""

_PLAIN = {"routing": Routing.ECMP, "interleave": False, "rounds": False, "packing": False}
_UNCHANGED = {"silent": True, "preemptible": WhichJobs.NONE}
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "`fairshare`, ECMP": ("fairshare", _PLAIN),
    "The default's order and preemption": ("shunter", _PLAIN | {"choose_kind": False}),
    "+ kinds by learned speeds (AlloX, similar models)": ("shunter", _PLAIN),
    "+ rounds and packing": ("shunter", _PLAIN | {"rounds": True, "packing": True}),
    "+ places and routes by their links (vClos)": ("shunter", {"interleave": False}),
    "+ turns (CASSINI): the default": ("shunter", {}),
    "*The default on an ideal fabric*": ("shunter", {"routing": Routing.IDEAL}),
    "Unchanged scripts: `fairshare`, ECMP": ("fairshare", _PLAIN | _UNCHANGED),
    "Unchanged scripts: the default": ("shunter", _UNCHANGED),
}


def wired(flat: Cluster, servers_a_leaf: int) -> Cluster:
    kinds = [kind for kind, count in flat.devices.items() for _ in range(count // GPUS_A_SERVER)]
    nodes = tuple(Node(f"n{n}", (kind,) * GPUS_A_SERVER) for n, kind in enumerate(kinds))
    leaves = len(nodes) // servers_a_leaf
    return Cluster(nodes, fabric=leaf_spine(len(nodes), 1, leaves, SPINES, GBPS).fabric)


def measure(case: tuple[tuple[str, int], str, int]) -> Summary:
    (name, servers_a_leaf), row, seed = case
    workload, (policy, changes), chance = GAVEL[name], ROWS[row], Random(seed)
    assert workload.profiles
    options = Options(profiles=[workload.profiles], limit=workload.limit, seed=seed, **changes)
    inputs = read_inputs(workload.trace, options)
    rows = [
        each._replace(traffic=heavy_traffic(chance)) if each.devices > GPUS_A_SERVER else each
        for each in inputs.trace.rows
    ]
    trace = replace(inputs.trace, rows=rows)
    cluster = wired(read_cluster(workload.cluster), servers_a_leaf)
    return summarise(Simulation(trace, cluster, policy, inputs.scenario(options)).run())


def report() -> str:
    results = in_parallel(measure, list(product(SETUPS, ROWS, SEEDS)))

    def cell(setup: tuple[str, int], row: str) -> str:
        runs = [results[setup, row, seed] for seed in SEEDS]
        hours = fmean(run.mean_jct_s for run in runs) / 3600
        return f"{hours:.1f} / {fmean(run.network.mean_iteration_ms for run in runs):.0f}"

    header = ["", *(f"{name}, {servers} servers a leaf" for name, servers in SETUPS)]
    return table(header, ([row, *(cell(it, row) for it in SETUPS)] for row in ROWS))
