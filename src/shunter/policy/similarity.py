"""Model-similarity scheduling (after Thanapol, 2024), aimed at makespan.

Each of its four parts has a switch in Settings: the choice of kind, resizing, rounds and packing.
"""

from shunter.model.settings import Objective
from shunter.policy.default import Shunter


class ModelSimilarity(Shunter):
    """The makespan objective alone: it ignores owners, and shifts no phases."""

    interleaves = False

    @property
    def objective(self) -> Objective:
        return Objective.MAKESPAN

    @property
    def fairness(self) -> float:
        return 0.0
