"""A live run's jobs, devices and estimates, in the words that all its views share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import exp

from shunter.backends.launch import Launches
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster
from shunter.model.commands import Start
from shunter.model.reasons import Reason
from shunter.model.references import Estimate, Origin
from shunter.report.reasons import describe_refusal, duration
from shunter.service.board import Board, JobStatus, State

_ORIGINS = {
    Origin.GUESS: ("G", "guess"),
    Origin.HISTORY: ("H", "history"),
    Origin.SIMILAR: ("L", "like models"),
    Origin.SAME_MODEL: ("M", "same model"),
    Origin.SAMPLED: ("S", "sampled"),
    Origin.OBSERVED: ("R", "reported"),
}


@dataclass(frozen=True, slots=True)
class Scene:
    board: Board
    cluster: Cluster
    reason: Callable[[str], Reason | None]
    kinds_asked: Mapping[str, Sequence[str]]
    logs: LogFolder
    launches: Launches
    estimator: Estimator
    switches: Switches

    def error(self, status: JobStatus) -> str:
        if status.state is State.UNRUNNABLE:
            return describe_refusal(self.cluster, status.job, self.kinds_asked[status.job.id])
        return status.error

    def devices(self, run: Start) -> str:
        """The kind, and each device's number among those of its kind on its node."""
        kind, nodes = run.config.kind, self.cluster.nodes
        numbers = {
            nodes[node].name: ",".join(str(nodes[node].devices[:at].count(kind)) for at in indexes)
            for node, indexes in run.placement
        }
        if len(nodes) == 1:
            return f"{kind}:{numbers[nodes[0].name]}"
        return f"{kind} ({' '.join(map(':'.join, numbers.items()))})"

    def batch_size(self, run: Start) -> int | None:
        batch = self.launches[run.job_id, run.config.kind].training.batch(run)
        return batch.size if batch else None

    def setting(self, run: Start, partners: Sequence[str] = ()) -> str:
        """The run's devices, its batch size, and whom it shares with."""
        parts = [self.devices(run)]
        if batch_size := self.batch_size(run):
            parts.append(f"batch {batch_size}")
        if partners:
            parts.append(f"with {', '.join(dict.fromkeys(partners))}")
        return " ".join(parts)

    def estimated_kinds(self, statuses: Iterable[JobStatus]) -> list[str]:
        kinds = {kind for status in statuses for kind in status.estimates}
        return [kind for kind in self.cluster.devices if kind in kinds]

    def tally(self) -> str:
        counts = Counter(status.state for status in self.board.jobs.values())
        return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def estimate_cell(estimate: Estimate | None) -> str:
    return f"{_with_spread(estimate)} {_ORIGINS[estimate.origin][0]}" if estimate else ""


def estimate_words(estimate: Estimate) -> str:
    return f"{_with_spread(estimate)} ({_ORIGINS[estimate.origin][1]})"


def legend(statuses: Iterable[JobStatus]) -> str:
    """Explains the letters in these jobs' cells."""
    origins = {each.origin for status in statuses for each in status.estimates.values()}
    return ", ".join(": ".join(_ORIGINS[origin]) for origin in sorted(origins))


def _with_spread(estimate: Estimate) -> str:
    """A wide spread is a factor, as a time cannot be 200% less."""
    factor = exp(estimate.spread)
    spread = f"±{factor - 1:.0%}" if factor < 1.5 else f"\u00d7\u00f7{factor:.1f}"
    return f"{duration(estimate.value)} {spread}"
