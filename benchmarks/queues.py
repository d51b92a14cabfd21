"""The default policy on real logs, beside `fairshare` without preemption and `tiresias` with it."""

from benchmarks.harness import AAIC, DATA, PHILLY, Timed, in_parallel, simulate, table

LOGS = {
    "AAIC 2018Q1": (AAIC, "gpu=40x8"),
    "Philly": (PHILLY, "gpu=80x8"),
    "AAIC 2017Q3, held out": (DATA / "aaic/aaicwl-2017Q3.csv.gz", "gpu=40x8"),
    "AAIC 2018Q3, held out": (DATA / "aaic/aaicwl-2018Q3.csv.gz", "gpu=32x8"),
}
PEERS = {"none": "fairshare", "all": "tiresias"}


def measure(case: tuple[str, str, str]) -> Timed:
    log, preemptible, policy = case
    return simulate(*LOGS[log], policy, "--preemptible", preemptible)


def report() -> str:
    cases = [
        (log, preemptible, policy)
        for preemptible, peer in PEERS.items()
        for log in LOGS
        for policy in (peer, "shunter")
    ]
    runs = in_parallel(measure, cases)

    def cell(log: str, preemptible: str, policy: str, key: str) -> str:
        own = runs[log, preemptible, policy].figures[key]
        peer = runs[log, preemptible, PEERS[preemptible]].figures[key]
        return f"{own:,.0f}" + (f" ({own / peer:.2f})" if policy == "shunter" and peer else "")

    keys = ("mean_wait_s", "max_wait_s", "mean_jct_s", "preemptions")
    header = "Log|Preemptible|Policy|Mean wait s|Longest wait s|Mean JCT s|Preemptions"
    rows = ([*case[:2], f"`{case[2]}`", *(cell(*case, key) for key in keys)] for case in cases)
    return table(header.split("|"), rows)
