"""AlloX's own workload, under its baselines, its fairness knob and the default policy."""

from benchmarks.harness import DATA, in_parallel, table
from benchmarks.workloads import Workload
from shunter.report.metrics import Summary

WORKLOAD = Workload(DATA / "allox/jobs.csv.gz", "gpu=20x1,cpu=20x1", None)
PUBLISHED = {"drff": "95%", "es": "88%", "drfs": "84%", "drfa": "53%", "srpt": "-30%"}
ALPHAS = (0.1, 0.3, 1.0)


def measure(case: tuple[str, float]) -> Summary:
    policy, alpha = case
    return WORKLOAD.replay(
        policy,
        alpha=alpha,
        restart_cost=0,
        measurement_error=0.1,
        estimates="oracle" if policy in PUBLISHED else "learned",
        preemptible="all" if policy == "srpt" else "none",
    )


def report() -> str:
    cases = [("allox", alpha) for alpha in ALPHAS]
    results = in_parallel(measure, cases + [(name, ALPHAS[0]) for name in ("shunter", *PUBLISHED)])
    allox_s = results[cases[0]].mean_jct_s
    rows = (
        [
            f"`{policy}`" + f", alpha {alpha:g}" * (policy == "allox"),
            summary.mean_jct_s,
            summary.max_wait_s,
            f"{1 - allox_s / summary.mean_jct_s:.0%}" if policy != "allox" else "",
            PUBLISHED.get(policy, ""),
        ]
        for (policy, alpha), summary in results.items()
    )
    return table(["Policy", "Mean JCT s", "Longest wait s", "AlloX is lower by", "Published"], rows)
