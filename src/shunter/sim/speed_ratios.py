"""How fast a job is on a kind for which its log has no time."""

from collections.abc import Container
from functools import cache

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Cluster, Node
from shunter.model.gpu_names import parse_gpu_name
from shunter.model.settings import Settings
from shunter.sim.scenario import Scenario

_MIG_SLICES = 7


class SpeedRatios:
    """From `--speeds`, or else as the estimator rates the two kinds for jobs in general."""

    def __init__(self, scenario: Scenario, today: Container[str]) -> None:
        self._scenario, self._today = scenario, today
        self.estimated: dict[tuple[str, str], float | None] = {}
        """By kind and source. None where it has no datasheet, and the two count as equal."""
        self.of = cache(self._find)

    def _find(self, kind: str, source: str) -> float:
        given = self._scenario.kind_speeds
        # One of today's kinds that --speeds leaves out counts as 1, whichever way a job moves.
        is_given = kind.lower() in given or (source.lower() in given and kind in self._today)
        if is_given or kind.lower() == source.lower():
            return given.get(kind.lower(), 1.0) / given.get(source.lower(), 1.0)
        ratio = self.estimated[kind, source] = self._estimate(kind, source) if source else None
        return ratio or 1.0

    def _estimate(self, kind: str, source: str) -> float | None:
        pair = Cluster(tuple(Node(each, (each,)) for each in (source, kind)))
        kinds = Estimator(pair, Settings(), self._scenario.references).kinds
        if not (kinds.is_rated(kind, "") and kinds.is_rated(source, "")):
            # A slice's name often leaves out its GPU, which is then taken to be the same.
            own, other = (
                (parse_gpu_name(it).mig or (_MIG_SLICES,))[0] or 1 for it in (kind, source)
            )
            return None if own == other else float(f"{own / other:.2g}")
        return float(f"{kinds.speed(kind) / kinds.speed(source):.2g}")


def ratio_in_words(kind: str, source: str, ratio: float | None) -> str:
    how = (
        f"{ratio:g} times as fast as {source}, by the estimator"
        if ratio
        else "just as fast as today's devices, since the estimator cannot compare them"
    )
    return f"jobs that move to {kind} count it as {how}; --speeds {kind}=N says otherwise"
