"""Default Jobs among 300 faults, on a real control plane. It needs what `kubernetes` needs."""

import sys
from contextlib import closing

from benchmarks.harness import table
from tests.engines.kubernetes.chaos import Chaos
from tests.engines.kubernetes.cluster import LIVE, Site, install_chart
from tests.engines.kubernetes.control_plane import control_plane
from tests.engines.kubernetes.relay import Relay

FAULTS = 300


def report(seed: int = 0, faults: int = FAULTS) -> str:
    with (
        control_plane() as plane,
        closing(Relay(plane)) as relay,
        Site(plane, plane.folder) as site,
    ):
        install_chart(plane, LIVE)
        outcome = Chaos(site, relay, seed).play(faults)
        print(*outcome.wrong, sep="\n", file=sys.stderr)
    played = table(
        [name.capitalize() for name in sorted(outcome.faults)],
        [[outcome.faults[it] for it in sorted(outcome.faults)]],
    )
    figures = {
        "Jobs": outcome.jobs,
        "Pods bound": outcome.pods,
        "Removed by Shunter": outcome.removed,
        "Lost to others": outcome.lost,
        "Jobs failed by those losses": outcome.failed_by_others,
        "Refused by a kubelet": outcome.refused,
        "Claims withdrawn after an overlap": outcome.overlaps,
        "Wrong results": len(outcome.wrong),
        "Gangs incomplete for over 5 s": sum(each > 5 for each in outcome.partial_s),
        "Longest, s": max(outcome.partial_s),
    }
    return f"{played}\n\n{table(list(figures), [list(figures.values())])}"


if __name__ == "__main__":
    print(report(*map(int, sys.argv[1:])))
