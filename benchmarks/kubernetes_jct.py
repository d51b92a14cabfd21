"""Unchanged pods on mixed GPUs, under Shunter and under kube-scheduler. See `kubernetes`."""

import math
import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import mean
from typing import NamedTuple

from benchmarks.harness import DATA, table
from benchmarks.kubernetes import SCHEDULERS, await_count, new_site
from shunter.formats.references.profiles import read_profiles
from tests.engines.kubernetes.cluster import Site
from tests.engines.kubernetes.objects import GPU

PRODUCTS = {"k80": "Tesla-K80", "p100": "Tesla-P100-PCIE-16GB", "v100": "Tesla-V100-SXM2-16GB"}
"""From slow to fast."""
NODES_A_KIND, GPUS_A_NODE = 2, 4
SLOWEST_S = (10, 100)
SEEDS, SIDE_BY_SIDE = (0, 1, 2), 5
LOADS = {"A queue": (1.25, 150), "No queue": (0.4, 60)}
"""The share of the GPUs that jobs would keep busy on kinds drawn at random, and how many come."""

IN_CONFIG_MAPS, _, UNDER_ONE_NAME = IN_FILES = (
    "A queue, settings in ConfigMaps",
    "A queue, on a volume",
    "A queue, on a volume, under one name",
)

_TRAIN = """\
[ "$1" != --config ] || set -- $(tr -d : <"$2")
step=0
while [ $((step += 1)) -le 10 ]; do
    sleep "$(cat "speeds/$HOSTNAME-${NODE%-*}")"
    echo "step $((step * $6 / 10))/$6"
done
"""


class Job(NamedTuple):
    arrival_s: float
    arguments: list[str]
    seconds: dict[str, float]
    """On each kind."""


def jobs_of(seed: int, load: float, count: int) -> Iterator[Job]:
    speeds = read_profiles([DATA / "gavel/simulation_throughputs.json.gz"])[0].alone
    by_model: dict[tuple[str, int], dict[str, float]] = {}
    for setup, speed in speeds.items():
        if setup.devices == 1 and setup.batch_size:
            by_model.setdefault((setup.model, setup.batch_size), {})[setup.kind] = speed
    draw, drawn, arrival_s = random.Random(seed), [], 0.0
    for _ in range(count):
        (model, batch_size), speed = draw.choice(sorted(by_model.items()))
        steps = math.ceil(math.exp(draw.uniform(*map(math.log, SLOWEST_S))) * min(speed.values()))
        arguments = ["--model", model, "--batch-size", str(batch_size), "--steps", str(steps)]
        drawn.append((arguments, {kind: steps / speed[kind] for kind in PRODUCTS}))
    # A GPU of each kind together finish this many jobs a second.
    rate = sum(1 / mean(seconds[kind] for _, seconds in drawn) for kind in PRODUCTS)
    for arguments, seconds in drawn:
        arrival_s += draw.expovariate(load * rate * NODES_A_KIND * GPUS_A_NODE)
        yield Job(arrival_s, arguments, seconds)


def shape_of(arguments: list[str]) -> dict:
    """It prefers the faster kinds, which only kube-scheduler reads, and says nothing to Shunter."""
    preferred = [
        {
            "weight": 50 * rank,
            "preference": {
                "matchExpressions": [{"key": f"{GPU}.product", "operator": "In", "values": [name]}]
            },
        }
        for rank, name in enumerate(PRODUCTS.values())
        if rank
    ]
    fields = {"NODE": "spec.nodeName", "HOSTNAME": "metadata.name"}
    return {
        "command": ["sh", "train.sh", *arguments],
        "env": [
            {"name": key, "valueFrom": {"fieldRef": {"fieldPath": it}}}
            for key, it in fields.items()
        ],
        "affinity": {
            "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        },
    }


def in_a_file(site: Site, number: int, job: Job, load: str) -> dict:
    pairs = zip(job.arguments[::2], job.arguments[1::2], strict=True)
    text = "".join(f"{name[2:]}: {value}\n" for name, value in pairs)
    name = f"run-{number}/configs/train.yaml" if load == UNDER_ONE_NAME else f"config-{number}.yaml"
    (config := site.folder / name).parent.mkdir(parents=True, exist_ok=True)
    config.write_text(text)
    shape = shape_of(["--config", str(config)])
    if load == IN_CONFIG_MAPS:
        shape |= site.add_config_map(f"job-{number}", str(site.folder), {config.name: text})
    return shape


def play(scheduler: str, load: str, seed: int) -> tuple[float, float, float]:
    """Mean JCT, mean wait and longest wait."""
    jobs, created_at = list(jobs_of(seed, *LOADS[load.partition(",")[0]])), {}
    with new_site(runs_pods=True) as site:
        (site.folder / "train.sh").write_text(_TRAIN)
        (site.folder / "speeds").mkdir()
        for kind, product in PRODUCTS.items():
            for n in range(NODES_A_KIND):
                site.add_node(f"{kind}-{n}", gpus=GPUS_A_NODE, product=product)
            for n, job in enumerate(jobs):
                (site.folder / f"speeds/job-{n}-{kind}").write_text(f"{job.seconds[kind] / 10:.3f}")
        process, ended_at = SCHEDULERS[scheduler](site), site.auditor.ended_at
        site.add_pod("is-it-up")
        await_count(ended_at, 1, process)
        began_s = time.monotonic()
        for n, job in enumerate(jobs):
            time.sleep(max(began_s + job.arrival_s - time.monotonic(), 0))
            shape = in_a_file(site, n, job, load) if load in IN_FILES else shape_of(job.arguments)
            created_s = time.monotonic()
            created_at[site.add_pod(f"job-{n}", **shape)["metadata"]["uid"]] = created_s
        await_count(ended_at, len(jobs) + 1, process)
        if len(site.pods("job", "Succeeded")) != len(jobs):
            sys.exit("some pods did not succeed")
        waits = [site.auditor.bound_at[uid] - at_s for uid, at_s in created_at.items()]
        return (
            mean(ended_at[uid] - at_s for uid, at_s in created_at.items()),
            mean(waits),
            max(waits),
        )


def report() -> str:
    runs = [(scheduler, load, seed) for load in LOADS for seed in SEEDS for scheduler in SCHEDULERS]
    runs += [("Shunter", load, seed) for load in IN_FILES for seed in SEEDS]
    with ProcessPoolExecutor(SIDE_BY_SIDE) as pool:
        results = dict(zip(runs, pool.map(play, *zip(*runs, strict=True)), strict=True))
    # kube-scheduler reads no command.
    results |= {
        ("kube-scheduler", load, it): results["kube-scheduler", "A queue", it]
        for load in IN_FILES
        for it in SEEDS
    }
    rows = []
    for load in (*LOADS, *IN_FILES):
        by_seed = {
            it: [results[name, load, it] for name in ("kube-scheduler", "Shunter")] for it in SEEDS
        }
        means = [
            tuple(map(mean, zip(*side, strict=True)))
            for side in zip(*by_seed.values(), strict=True)
        ]
        for seed, (theirs, ours) in (by_seed | {"Mean": means}).items():
            ratio = f"{ours[0]:.1f} ({ours[0] / theirs[0]:.2f})"
            rows.append(
                [load, seed, f"{theirs[0]:.1f}", theirs[1], theirs[2], ratio, ours[1], ours[2]]
            )
    waits = ["Mean wait", "Longest wait"]
    return table(
        ["Load", "Seed", "kube-scheduler: mean JCT, s", *waits, "Shunter: mean JCT", *waits], rows
    )


if __name__ == "__main__":
    print(report())
