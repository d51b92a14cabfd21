"""The CPU cores that this process may hand out."""

import os
from collections import Counter
from pathlib import Path


def find_cores(topology: Path = Path("/sys/devices/system/cpu")) -> list[int]:
    """Our own affinity, second hardware threads last, so slots share no core while they can."""
    threads_seen: Counter[str] = Counter()
    rank = {}
    for core in sorted(os.sched_getaffinity(0)):
        try:
            siblings = (topology / f"cpu{core}/topology/thread_siblings_list").read_text()
        except OSError:
            siblings = str(core)
        rank[core] = threads_seen[siblings]
        threads_seen[siblings] += 1
    return sorted(rank, key=rank.__getitem__)
