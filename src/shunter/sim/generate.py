"""Seeded synthetic workloads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil, exp, log
from random import Random

from shunter.model.trace import TraceRow
from shunter.model.traffic import Collective, Phase, Traffic


@dataclass(frozen=True, slots=True)
class Preset:
    """A kind of workload, and the cluster that it is made for."""

    nodes: Mapping[str, tuple[int, int]]
    """For each kind, its nodes and the devices on each."""
    jobs: int
    users: int
    draw: Callable[[Random, int], TraceRow]
    """One job of the numbered user, with its time on each kind."""

    @property
    def cluster(self) -> str:
        return ",".join(f"{kind}={n}x{each}" for kind, (n, each) in self.nodes.items())


def generate(preset: Preset, jobs: int, users: int, load: float, seed: int) -> list[TraceRow]:
    """Poisson arrivals. At load 1, work arrives as fast as type-blind placement could finish it."""
    chance = Random(seed)
    rows = [preset.draw(chance, chance.randrange(users)) for _ in range(jobs)]
    jobs_per_s = sum(
        nodes * each * jobs / sum(row.devices * _duration_s(row, kind) for row in rows)
        for kind, (nodes, each) in preset.nodes.items()
    )
    submit_s = 0.0
    for index, row in enumerate(rows):
        rows[index] = row._replace(id=str(index + 1), submit_s=round(submit_s, 1))
        submit_s += chance.expovariate(load * jobs_per_s)
    return rows


def _duration_s(row: TraceRow, kind: str) -> float:
    return row.durations_s[kind] if row.durations_s else row.duration_s or 0.0


def log_uniform(chance: Random, low: float, high: float) -> float:
    return exp(chance.uniform(log(low), log(high)))


def _allox_job(chance: Random, user: int) -> TraceRow:
    # The speed-ups are the paper's. Its durations are not to hand, so these are our choice.
    gpu_s = log_uniform(chance, 120, 3 * 3600)
    durations_s = {"gpu": round(gpu_s), "cpu": round(gpu_s * chance.uniform(1.8, 10))}
    return TraceRow("", 0.0, 1, durations_s=durations_s, user=f"user-{user + 1}")


def _example_job(chance: Random, user: int) -> TraceRow:
    """Mostly small jobs. Some gain little from a newer GPU, others several times."""
    a100_s, appetite = log_uniform(chance, 300, 8 * 3600), chance.random()
    slowdowns = {"a100": 1.0, "v100": 1.1 + 1.4 * appetite, "t4": 1.3 + 5.7 * appetite}
    return TraceRow(
        "",
        0.0,
        chance.choices((1, 2, 4), weights=(85, 10, 5))[0],
        durations_s={kind: round(a100_s * slowdown) for kind, slowdown in slowdowns.items()},
        user=f"user-{user + 1}",
        team=("vision", "speech", "language")[user % 3],
        time_limit_s=3600 * ceil(a100_s * slowdowns["t4"] * chance.uniform(1, 2) / 3600),
        preemptible=chance.random() < 0.5,
    )


def _vclos_job(chance: Random, user: int) -> TraceRow:
    """Half the jobs span 4-GPU servers. The clamp and the mix of collectives are the paper's."""
    sizes = {1: 25, 2: 12, 4: 13, 8: 15, 16: 12, 32: 10, 64: 7, 96: 3, 128: 3}
    devices = chance.choices(list(sizes), list(sizes.values()))[0]
    collectives = Collective.HALVING_DOUBLING, Collective.RING, Collective.ALL_TO_ALL
    collective = chance.choices(collectives, (50 * (devices.bit_count() == 1), 20, 30))[0]
    iteration_ms = round(log_uniform(chance, 100, 2000))
    up_ms = round(iteration_ms * chance.uniform(0.05, 0.35))
    traffic = Traffic(iteration_ms, (Phase(iteration_ms - up_ms, up_ms, collective=collective),))
    duration_s = round(log_uniform(chance, 1000, 100_000))
    row = TraceRow("", 0.0, devices, duration_s, user=f"user-{user + 1}")
    return row._replace(traffic=traffic) if devices > 4 else row


PRESETS = {
    "example": Preset({"a100": (2, 4), "v100": (2, 4), "t4": (4, 4)}, 1000, 9, _example_job),
    "allox": Preset({"gpu": (20, 1), "cpu": (20, 1)}, 10_000, 10, _allox_job),
    "vclos": Preset({"gpu": (128, 4)}, 5000, 10, _vclos_job),
}
