"""Shunter beside the real kube-scheduler, each on a new, real control plane. It needs root.

`make test-engines` installs the programs. `python -m benchmarks.kubernetes 0.1` is a tenth as big.
"""

import json
import math
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import psutil

from benchmarks.harness import DATA, table
from shunter.formats.references.profiles import read_profiles
from tests.engines.kubernetes.cluster import LIVE, Site, chart_kubeconfig, install_chart
from tests.engines.kubernetes.control_plane import control_plane
from tests.engines.kubernetes.objects import GPU

BACKLOGS = ((1000, 100, 10), (5000, 1000, 8))
"""Pods, nodes, and GPUs on each."""
REQUESTS_A_SECOND = 5000
PATIENCE_S = 150
PRODUCTS = {"k80": "Tesla-K80", "p100": "Tesla-P100-PCIE-16GB", "v100": "Tesla-V100-SXM2-16GB"}
"""From slow to fast."""
JOBS, ARRIVALS_A_SECOND, SLOWEST_S = 100, 4, (3, 30)

Scheduler = Callable[[Site], subprocess.Popen]


def shunter(site: Site) -> subprocess.Popen:
    rate = f"--api-rate={REQUESTS_A_SECOND}"
    return site.start_shunter(chart_kubeconfig(site.plane), rate).process


def kube_scheduler(site: Site) -> subprocess.Popen:
    """It answers to Shunter's name, so that both get the very same pods."""
    limits = {"qps": REQUESTS_A_SECOND, "burst": REQUESTS_A_SECOND}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(site.plane.kubeconfig), **limits},
        "profiles": [{"schedulerName": "shunter"}],
    }
    path = site.folder / "scheduler.json"
    path.write_text(json.dumps(config))
    return site.plane.spawn("kube-scheduler", f"--config={path}", "--secure-port=0")


SCHEDULERS = {"Shunter": shunter, "kube-scheduler": kube_scheduler}


@contextmanager
def new_site(*, runs_pods: bool) -> Iterator[Site]:
    with control_plane() as plane, Site(plane, plane.folder, runs_pods=runs_pods) as site:
        install_chart(plane, LIVE)
        yield site
        if faults := site.auditor.overcommitted():
            sys.exit(f"overcommitted: {faults[0]}")


def await_count(things: dict, wanted: int, scheduler: subprocess.Popen) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while len(things) < wanted:
        if scheduler.poll() is not None or time.monotonic() > deadline_s:
            sys.exit(f"{scheduler.args} got to only {len(things)} of {wanted} pods")
        time.sleep(0.1)


def backlog(scheduler: Scheduler, pods: int, nodes: int, gpus: int) -> list[float]:
    with new_site(runs_pods=False) as site:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: site.add_node(f"n{n}", gpus=gpus), range(nodes)))
            list(pool.map(lambda n: site.add_pod(f"p{n}"), range(pods)))
        site.auditor.catch_up()
        began_s, process = time.monotonic(), scheduler(site)
        await_count(site.auditor.bound_at, pods, process)
        first_s, *_, last_s = sorted(site.auditor.bound_at.values())
        own = psutil.Process(process.pid)
        family = [own, *own.children(recursive=True)]
        return [
            pods / (last_s - began_s),
            (pods - 1) / (last_s - first_s),
            sum(sum(each.cpu_times()[:2]) for each in family),
            sum(map(peak_mib, family)),
        ]


def peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def mixed_jobs(count: int) -> Iterator[tuple[float, dict]]:
    """Arrival times and pods. Each sleeps for as long as its steps take on the GPU that it got."""
    speeds = read_profiles([DATA / "gavel/simulation_throughputs.json.gz"])[0].alone
    by_model: dict[tuple[str, int], dict[str, float]] = {}
    for setup, speed in speeds.items():
        if setup.devices == 1 and setup.batch_size:
            by_model.setdefault((setup.model, setup.batch_size), {})[setup.kind] = speed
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
    draw, arrival_s = random.Random(0), 0.0
    for _ in range(count):
        (model, batch_size), speed = draw.choice(sorted(by_model.items()))
        slowest_s = math.exp(draw.uniform(*map(math.log, SLOWEST_S)))
        steps = math.ceil(slowest_s * min(speed.values()))
        sleeps = " ".join(f"{kind}*) sleep {steps / speed[kind]:.2f};;" for kind in PRODUCTS)
        declared = {"model": model, "batch-size": batch_size, "steps": steps}
        arrival_s += draw.expovariate(ARRIVALS_A_SECOND)
        shape = {
            "command": ["sh", "-c", f"case $NODE in {sleeps} esac"],
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "annotations": {f"shunter/{name}": str(value) for name, value in declared.items()},
            "affinity": {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
            },
        }
        yield arrival_s, shape


def mixed(scheduler: Scheduler, count: int) -> list[str]:
    with new_site(runs_pods=True) as site:
        for kind, product in PRODUCTS.items():
            for n in range(2):
                site.add_node(f"{kind}-{n}", gpus=4, product=product)
        process, ended_at = scheduler(site), site.auditor.ended_at
        site.add_pod("is-it-up")
        await_count(ended_at, 1, process)
        jobs, created_at = list(mixed_jobs(count)), {}
        began_s = time.monotonic()
        for n, (arrival_s, shape) in enumerate(jobs):
            time.sleep(max(began_s + arrival_s - time.monotonic(), 0))
            created_s = time.monotonic()
            created_at[site.add_pod(f"job-{n}", **shape)["metadata"]["uid"]] = created_s
        await_count(ended_at, count + 1, process)
        if len(site.pods("job", "Succeeded")) != count:
            sys.exit("some pods did not succeed")
        jcts = [ended_at[uid] - at_s for uid, at_s in created_at.items()]
        waits = [site.auditor.bound_at[uid] - at_s for uid, at_s in created_at.items()]
        return [f"{figure:.2f}" for figure in (mean(jcts), mean(waits), max(jcts))]


def report(scale: float = 1.0) -> str:
    sizes = [(round(pods * scale), round(nodes * scale), gpus) for pods, nodes, gpus in BACKLOGS]
    speed = table(
        ["Pods", "Nodes", "Scheduler", "Pods/s from launch", "Pods/s binding", "CPU s", "Peak MiB"],
        [
            [pods, nodes, name, *backlog(scheduler, pods, nodes, gpus)]
            for pods, nodes, gpus in sizes
            for name, scheduler in SCHEDULERS.items()
        ],
    )
    jct = table(
        ["Mixed GPUs", "Mean JCT, s", "Mean wait, s", "Longest JCT, s"],
        [[name, *mixed(scheduler, round(JOBS * scale))] for name, scheduler in SCHEDULERS.items()],
    )
    return f"{speed}\n\n{jct}"


if __name__ == "__main__":
    print(report(*map(float, sys.argv[1:])))
