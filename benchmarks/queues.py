"""The default policy on real logs, beside a plain queue and, with preemption, `tiresias`."""

from benchmarks.harness import AAIC, DATA, PHILLY, in_parallel, table
from benchmarks.workloads import Workload
from shunter.report.metrics import Summary

ITP = {
    f"ITP {number}": (DATA / f"itp/cluster{number}.csv.gz", f"gpu={nodes}x8")
    for number, nodes in {"01": 8, "02": 16, "03": 25, "05": 2, "07": 46}.items()
}
ITP_COLUMNS = "id=job_id,submit=submission_time,gpus=num_gpu"
LOGS = {
    "AAIC 2017Q3": (DATA / "aaic/aaicwl-2017Q3.csv.gz", "gpu=40x8"),
    "AAIC 2017Q4": (DATA / "aaic/aaicwl-2017Q4.csv.gz", "gpu=40x8"),
    "AAIC 2018Q1": (AAIC, "gpu=40x8"),
    "AAIC 2018Q3": (DATA / "aaic/aaicwl-2018Q3.csv.gz", "gpu=32x8"),
    "Philly": (PHILLY, "gpu=80x8"),
    **ITP,
}


def peer(log: str, preemptible: str) -> str:
    """The ITP logs name no users, so they have no fair share."""
    return "tiresias" if preemptible == "all" else "backfill" if log in ITP else "fairshare"


def measure(case: tuple[str, str, str]) -> Summary:
    log, preemptible, policy = case
    columns = ITP_COLUMNS if log in ITP else ""
    return Workload(*LOGS[log], None).replay(policy, preemptible=preemptible, columns=columns)


def report() -> str:
    rows = [(log, preemptible) for preemptible in ("none", "all") for log in LOGS]
    runs = in_parallel(measure, [(*row, each) for row in rows for each in (peer(*row), "shunter")])

    def cell(row: tuple[str, str], key: str) -> str:
        own, other = (getattr(runs[*row, policy], key) for policy in ("shunter", peer(*row)))
        return f"{own:,.0f}" + (f" ({own / other:.2f})" if other else "")

    keys = ("mean_wait_s", "max_wait_s", "preemptions")
    header = ["Log", "Preemptible", "Peer", "Mean wait s", "Longest wait s", "Preemptions"]
    return table(header, ([*r, f"`{peer(*r)}`", *(cell(r, key) for key in keys)] for r in rows))
