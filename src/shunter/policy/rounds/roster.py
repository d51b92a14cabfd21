"""Who bids in a round: everyone on a small cluster, and a bounded few on a large one."""

from collections.abc import Iterable, Iterator
from heapq import merge, nsmallest
from itertools import islice

from shunter.policy import tuning
from shunter.policy.order.queue import AlikeJobs, WaitingJobs
from shunter.policy.rounds.bidders import is_movable
from shunter.state.entries import JobState, Run

_GOLDEN_STEP = 0.618


def running(runs: list[Run], queue: WaitingJobs, round_number: int) -> list[Run]:
    """The cheapest to stop, the newest, and the rest in turn by node."""
    most = tuning.RUNNING_BIDDERS
    if len(runs) <= most:
        return runs
    few = most // 4
    each = max(few // (len(queue.resumable) or 1), 1)
    chosen = [run for _, ranked in sorted(queue.resumable.items()) for *_, run in ranked[:each]]
    chosen += runs[-few:]
    by_node = sorted(runs, key=lambda run: run.placement[0].node)
    # Neighbouring nodes are alike, so the tour takes short stretches from across the cluster.
    stretch = most // 16
    for step in range(8 * round_number, 8 * round_number + 8):
        first = int(step * _GOLDEN_STEP % 1 * len(by_node))
        chosen += by_node[first : first + stretch] + by_node[: max(first + stretch - len(runs), 0)]
    chosen += [run.partner for run in chosen if run.partner]
    return [run for run in dict.fromkeys(chosen) if run.state.run is run and is_movable(run.state)]


def waiting(queue: WaitingJobs, devices: int) -> list[JobState]:
    """The costliest to delay, and the first of each line, so that no flood keeps others out."""
    most = sorted((devices, *tuning.WAITING_BIDDERS))[1]
    lines = nsmallest(
        most, [each for line, each in queue.lines.items() if not line.shape.is_sample]
    )

    def movable(groups: Iterable[tuple[float, int, AlikeJobs]], count: int) -> Iterator[JobState]:
        able = (group for *_, group in islice(groups, 4 * most) if is_movable(group.jobs[0]))
        return islice((state for group in able for state in group.jobs if not state.run), count)

    each = most // (2 * len(lines) or 1) or 1
    firsts = (state for groups in lines[: most // 2] for state in movable(groups, each))
    return [*movable(merge(*lines), most), *firsts]
