"""Placement that ignores the leaves, as that of CASSINI's host schedulers does. A baseline."""

from collections.abc import Iterator

import numpy as np

from shunter.model.cluster import Placement
from shunter.model.job import WHOLE, Config
from shunter.state.capacity import Capacity, NodeFilter
from shunter.state.network.fabric_capacity import FabricCapacity


class BlindCapacity(FabricCapacity):
    """A gang takes the tightest nodes, and among equals any. Its ranks still go leaf by leaf."""

    def draws(self, config: Config, allowed: NodeFilter | None) -> Iterator[Placement]:
        """Without end, placements that are all as good to it. What is free seeds them."""
        nodes, leaf_of = self.hosts(config, allowed), self.fabric.leaf_of
        chance = np.random.default_rng([*nodes, *config.parts])
        while len(nodes) >= len(config.parts):
            drawn = chance.permutation(nodes).tolist()
            drawn.sort(key=lambda node: self.free_on(node, config.kind))
            yield self.slots(config, sorted(drawn[: len(config.parts)], key=leaf_of.__getitem__))

    def _find(self, config: Config, allowed: NodeFilter | None) -> Placement | None:
        plain = Capacity.find(self, config, allowed)
        is_whole = plain and config.devices and config.share == WHOLE
        return next(self.draws(config, allowed), plain) if is_whole else plain
