"""Shunter beside the real kube-scheduler, each on a new, real control plane. It needs root.

`make test-engines` installs the programs. `python -m benchmarks.kubernetes 0.1` is a tenth as big.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import table
from tests.engines.kubernetes import devices
from tests.engines.kubernetes.cluster import LIVE, Site, chart_kubeconfig, install_chart
from tests.engines.kubernetes.control_plane import control_plane

BACKLOGS = ((1000, 100, 10, False), (5000, 1000, 8, False), (1000, 125, 8, True))
"""Pods, nodes, GPUs on each, and whether they are claimed."""
ROUNDS = 3
REQUESTS_A_SECOND = 5000
PATIENCE_S = 150

Scheduler = Callable[[Site], subprocess.Popen]


def shunter(site: Site) -> subprocess.Popen:
    rate = f"--api-rate={REQUESTS_A_SECOND}"
    return site.start_shunter(chart_kubeconfig(site.plane), rate).process


def kube_scheduler(site: Site) -> subprocess.Popen:
    """It answers to Shunter's name, so that both get the very same pods."""
    return site.plane.start_scheduler("shunter", leaderElection={"leaderElect": True})


SCHEDULERS = {"Shunter": shunter, "kube-scheduler": kube_scheduler}


@contextmanager
def new_site(*, runs_pods: bool) -> Iterator[Site]:
    with control_plane() as plane, Site(plane, plane.folder, runs_pods=runs_pods) as site:
        install_chart(plane, LIVE)
        yield site
        if faults := site.auditor.overcommitted() + site.auditor.given_twice:
            sys.exit(f"overcommitted: {faults[0]}")


def await_count(things: dict, wanted: int, scheduler: subprocess.Popen) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    while len(things) < wanted:
        if scheduler.poll() is not None or time.monotonic() > deadline_s:
            sys.exit(f"{scheduler.args} got to only {len(things)} of {wanted} pods")
        time.sleep(0.1)


def backlog(
    scheduler: Scheduler, pods: int, nodes: int, gpus: int, has_claims: bool
) -> list[float]:
    with new_site(runs_pods=False) as site:
        add_node, asks = site.add_node, {}
        if has_claims:
            devices.install_driver(site)
            add_node = partial(devices.add_gpu_node, site)
            asks = devices.add_template(site, "gpu", devices.claim_spec(devices.asking()))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: add_node(f"n{n}", gpus=gpus), range(nodes)))
            list(pool.map(lambda n: site.add_pod(f"p{n}", **asks), range(pods)))
        while has_claims and not all("resourceClaimStatuses" in it["status"] for it in site.pods()):
            time.sleep(1)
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


def report(scale: float = 1.0) -> str:
    rows = []
    for pods, nodes, gpus, has_claims in BACKLOGS:
        size = round(pods * scale), round(nodes * scale)
        runs = [
            {name: backlog(it, *size, gpus, has_claims) for name, it in SCHEDULERS.items()}
            for _ in range(ROUNDS)
        ]
        for name in SCHEDULERS:
            figures = [median(each) for each in zip(*(run[name] for run in runs), strict=True)]
            rows.append([*size, "Claims" if has_claims else "Device plugin", name, *figures])
    names = ["Pods/s from launch", "Pods/s binding", "CPU s", "Peak MiB"]
    return table(["Pods", "Nodes", "GPUs by", "Scheduler", *names], rows)


if __name__ == "__main__":
    print(report(*map(float, sys.argv[1:])))
