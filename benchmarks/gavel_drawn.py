"""The default policy beside Gavel's own simulator, on stretches of its traces drawn at random."""

from typing import NamedTuple

from benchmarks.harness import in_parallel, table
from benchmarks.workloads import gavel


class Case(NamedTuple):
    trace: str
    gpus_a_kind: int
    first_job: int


PEER = {
    Case("ed69ec.trace", 16, 494): ("24,934 (134.3)", "11,104 (2.6)"),
    Case("103959.trace", 24, 554): ("39,615 (5.0)", "39,030 (2.7)"),
    Case("ed69ec.trace", 8, 60): ("213,871 (7.9)", "213,033 (8.8)"),
    Case("103959.trace", 24, 365): ("42,440 (3.4)", "41,937 (2.7)"),
    Case("103959.trace", 12, 66): ("59,587 (5.1)", "58,899 (3.0)"),
    Case("6214e9.trace.gz", 12, 1265): ("21,275 (14.7)", "18,294 (35.2)"),
    Case("ed69ec.trace", 24, 536): ("25,213 (134.6)", "11,197 (2.4)"),
    Case("11cb48.trace.gz", 8, 624): ("100,676 (17.6)", "98,600 (18.6)"),
    Case("103959.trace", 12, 630): ("47,921 (6.0)", "47,189 (6.3)"),
    Case("2869ce.trace", 24, 29): ("29,378 (400.2)", "26,740 (2.3)"),
    Case("6214e9.trace.gz", 8, 729): ("340,794 (627.0)", "342,622 (581.6)"),
    Case("2869ce.trace", 24, 78): ("28,891 (400.2)", "26,072 (2.3)"),
    Case("2869ce.trace", 12, 61): ("57,686 (400.2)", "55,079 (11.6)"),
    Case("11cb48.trace.gz", 12, 1082): ("56,970 (30.6)", "56,035 (7.3)"),
    Case("0e4a51.trace", 24, 590): ("680,320 (12.7)", "680,938 (12.9)"),
    Case("103959.trace", 8, 351): ("175,394 (24.5)", "173,410 (26.2)"),
}
"""With Gavel's defaults, and with `minimum_time_between_allocation_resets=0`."""


def measure(case: Case) -> str:
    own = gavel(*case).replay("shunter", packing=False)
    return f"{own.mean_jct_s:,.0f} ({own.worst_slowdown:.1f})"


def report() -> str:
    rows = (
        [f"`{trace.partition('.')[0]}` from line {first:,}", gpus, *PEER[case], cell]
        for case, cell in in_parallel(measure, list(PEER)).items()
        for trace, gpus, first in [case]
    )
    return table(["Trace", "GPUs a kind", "Gavel", "Gavel, replanning at once", "`shunter`"], rows)
