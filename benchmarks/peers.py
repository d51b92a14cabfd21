"""The default policy beside the figures of Gavel's and Pollux's own simulators."""

from benchmarks.harness import in_parallel, table
from benchmarks.workloads import GAVEL, GAVEL_SMALL, POLLUX
from shunter.report.metrics import Summary

PEERS = {
    ("Gavel A", False): "438,557 (4.6)",
    ("Gavel A", True): "380,750 (8.7)",
    ("Gavel B", False): "337,935 (5.0)",
    ("Gavel C", False): "192,735 (6.6)",
    ("Gavel D", False): "85,872 (6.2)",
    ("Gavel E", False): "62,460 (4.2)",
    ("Gavel F", False): "37,793 (10.1)",
    ("Gavel G", False): "6,252,404 (183.4)",
    ("Gavel H", False): "70,880 (7.5)",
    ("Gavel I", False): "74,946 (20.4)",
    ("Pollux 1", False): "2,089",
    ("Pollux 2", False): "3,323",
    ("Pollux 3", False): "2,188",
    ("Pollux 4", False): "2,721",
    ("Pollux 6", False): "2,446",
}


def measure(case: tuple[str, bool]) -> Summary:
    return (GAVEL | GAVEL_SMALL | POLLUX)[case[0]].replay("shunter", packing=case[1])


def report() -> str:
    rows = (
        [name + ", packing" * packing, PEERS[name, packing], cell]
        for (name, packing), own in in_parallel(measure, list(PEERS)).items()
        for cell in [f"{own.mean_jct_s:,.0f} ({own.worst_slowdown:.1f})"]
    )
    return table(["Workload", "The peer", "`shunter`"], rows)
