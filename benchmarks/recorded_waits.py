"""The waits that AAIC recorded in each quarter, beside its replay."""

from benchmarks.harness import AAIC, in_parallel, table
from shunter import whatif

QUARTERS = ("2017Q3", "2017Q4", "2018Q1", "2018Q3")


def measure(case: tuple[str, bool]) -> list[object]:
    quarter, infers = case
    log, options = (
        AAIC.with_name(AAIC.name.replace("2018Q1", quarter)),
        whatif.Options(infer_holds=infers),
    )
    check = whatif.compare(log, "gpu=40x8", "backfill", options, workers=1).check
    pairs = (
        " / ".join(f"{check[f'{side}_{name}_wait_s'][0]:,.0f}" for side in ("recorded", "replayed"))
        for name in ("median", "mean", "p90")
    )
    return [quarter, "left out" if infers else "counted", *pairs, check["agreement"][0]]


def report() -> str:
    cases = [(quarter, infers) for quarter in QUARTERS for infers in (False, True)]
    header = "Quarter", "Holds", "Median, s", "Mean, s", "90th percentile, s", "Match"
    return table(header, in_parallel(measure, cases).values())
