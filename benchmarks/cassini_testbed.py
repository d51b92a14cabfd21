"""CASSINI's 24 servers behind 2:1 oversubscribed leaves, with measured traffic profiles."""

from collections.abc import Callable
from functools import cache
from itertools import product
from random import Random
from statistics import fmean

from benchmarks.harness import DATA, in_parallel, leaf_spine, table
from benchmarks.shared_leaves import heavy_traffic
from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.reader import read_trace
from shunter.model.fabric import Placing, Routing
from shunter.model.replay import NetworkFigures
from shunter.model.settings import Settings
from shunter.model.speeds import SpeedTable
from shunter.model.trace import Trace, TraceRow
from shunter.sim.generate import Preset, generate
from shunter.sim.pollux import curve_pace
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario, WhichJobs

SERVERS, LEAVES, GBPS, JOBS, LOAD, SEEDS = 24, 12, 50, 150, 0.9, range(8)
Host = tuple[str, Placing]
HOSTS = list(product(("tiresias", "fairshare"), (Placing.BLIND, Placing.LEAVES)))
NETWORKS = {
    "plain": (Routing.ECMP, False),
    "shifted": (Routing.ECMP, True),
    "ideal": (Routing.IDEAL, False),
}


@cache
def tables() -> SpeedTable:
    return read_profiles([DATA / "pollux", DATA / "aicb"])[0]


@cache
def muri_rows() -> list[TraceRow]:
    return [row for row in read_trace(DATA / "muri/trace1.csv").rows if row.traffic]


def data_parallel(chance: Random, each: int) -> TraceRow:
    """One of Pollux's six models at its largest batch a GPU, or a profile from Muri's trace."""
    servers = chance.randint(1, 12)
    if chance.random() < 0.5:
        traffic = chance.choice(muri_rows()).traffic
    else:
        curve = chance.choice(list(tables().curves.values()))["t4"]
        batch = min(curve.elastic.max_device_batch * servers * each, curve.elastic.max_batch_size)
        traffic = curve_pace(curve, (each,) * servers, batch).traffic
    return TraceRow("", 0.0, servers * each, traffic=traffic)


def heavy(chance: Random, each: int) -> TraceRow:
    """As the paper's: on 1 to 12 GPUs, and Up for about two fifths of the time."""
    return TraceRow("", 0.0, chance.randint(1, 12), traffic=heavy_traffic(chance))


def model_parallel(chance: Random, each: int) -> TraceRow:
    """Half are AICB's tensor-, expert- and ZeRO-parallel jobs, on whole tensor groups."""
    if chance.random() < 0.5:
        return data_parallel(chance, each)
    return TraceRow(
        "", 0.0, chance.choice((8, 16, 24)), model=chance.choice(sorted(tables().traffic))
    )


SETUPS: dict[str, tuple[int, Callable[[Random, int], TraceRow]]] = {
    "The paper's": (1, heavy),
    "1 GPU a server": (1, data_parallel),
    "4 GPUs a server": (4, data_parallel),
    "2 GPUs, model-parallel": (2, model_parallel),
}


def measure(case: tuple[str, Host, str, int]) -> NetworkFigures:
    setup, (host, placing), network, seed = case
    (each, job), (routing, interleave) = SETUPS[setup], NETWORKS[network]

    def draw(chance: Random, user: int) -> TraceRow:
        return job(chance, each)._replace(duration_s=chance.uniform(600, 3600), user=str(user))

    rows = generate(Preset({"gpu": (SERVERS, each)}, JOBS, 5, draw), JOBS, 5, LOAD, seed)
    settings = Settings(routing=routing, interleave=interleave, placement=placing)
    scenario = Scenario(settings, tables(), preemptible=WhichJobs.ALL, seed=seed)
    cluster = leaf_spine(SERVERS, each, LEAVES, each, GBPS)
    return Simulation(Trace("generated", "native", rows, []), cluster, host, scenario).run().network


def report() -> str:
    results = in_parallel(measure, list(product(SETUPS, HOSTS, NETWORKS, SEEDS)))

    def gain(setup: str, host: Host, network: str, figure: str) -> str:
        plain, other = (
            fmean(getattr(results[setup, host, each, seed], figure) for seed in SEEDS)
            for each in ("plain", network)
        )
        return f"{plain / other:.2f}x" if other else "none left"

    figures = ("mean_iteration_ms", "p99_iteration_ms", "modelled_over_capacity_s")
    header = "Set-up|Host|Mean iteration|p99 iteration|Time over capacity|Mean, ideal|p99, ideal"
    rows = [
        [
            setup,
            f"`{host[0]}`" + ", blind" * (host[1] is Placing.BLIND),
            *(gain(setup, host, "shifted", figure) for figure in figures),
            *(gain(setup, host, "ideal", figure) for figure in figures[:2]),
        ]
        for setup, host in product(SETUPS, HOSTS)
    ]
    return table(
        header.split("|"),
        [*rows, ["Published", "Themis, Pollux", "1.6x", "1.8x, 2.5x", "33x", "", ""]],
    )
