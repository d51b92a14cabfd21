"""The default policy beside the figures of Gavel's and Pollux's own simulators."""

from benchmarks.harness import in_parallel, table
from benchmarks.workloads import GAVEL, GAVEL_SMALL, POLLUX
from shunter.report.metrics import Summary

TUNED_ON = {
    ("Gavel A", False): "438,557 (4.6)",
    ("Gavel A", True): "380,750 (8.7)",
    ("Gavel B", False): "337,935 (5.0)",
    ("Pollux 1", False): "2,089",
    ("Pollux 2", False): "3,323",
    ("Pollux 3", False): "2,188",
}
HELD_OUT = {
    ("Gavel C", False): "192,735 (6.6)",
    **{(name, False): "" for name in GAVEL_SMALL},
    ("Pollux 4", False): "2,721",
    ("Pollux 6", False): "2,446",
}


def measure(case: tuple[str, bool]) -> Summary:
    return (GAVEL | GAVEL_SMALL | POLLUX)[case[0]].replay("shunter", packing=case[1])


def report() -> str:
    results = in_parallel(measure, [*TUNED_ON, *HELD_OUT])
    cells = {case: f"{s.mean_jct_s:,.0f} ({s.worst_slowdown:.1f})" for case, s in results.items()}
    return "\n\n".join(
        table(
            [title, "The peer", "`shunter`"],
            (
                [name + ", packing" * packing, peer, cells[name, packing]]
                for (name, packing), peer in peers.items()
            ),
        )
        for title, peers in (("Tuned on", TUNED_ON), ("Held out", HELD_OUT))
    )
