"""Whether a gang that would be slowed on the network had better wait."""

from collections import defaultdict
from math import inf

from shunter.estimate.estimator import Estimator
from shunter.model.cluster import Placement, devices_by_leaf
from shunter.model.fabric import Fabric
from shunter.model.job import Config, RunOption
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger

_DOUBT = 2.0
"""Durations are rough guesses, so waiting must look this much better than starting."""


class Patience:
    def __init__(self, ledger: Ledger, fabric: Fabric, estimator: Estimator) -> None:
        self._ledger = ledger
        self._fabric = fabric
        self._estimator = estimator

    def worthwhile_wait_s(
        self, state: JobState, config: Config, placement: Placement, neighbours: list[Run]
    ) -> float:
        """How long to wait for its neighbours to end or a leaf to clear. Infinite: do not."""
        beliefs = self._estimator.traffic
        duty, own_s = (
            beliefs.duty(state.job, config),
            self._left_s(state, RunOption(config, state.job.batch_size)),
        )
        others_s = [self._left_s(run.state, run.option) for run in neighbours]
        # Each of two jobs on a link loses the time in which both are Up.
        loss_s = sum(
            2 * min(own_s, other_s) * duty * beliefs.duty(run.state.job, run.config)
            for run, other_s in zip(neighbours, others_s, strict=True)
        )
        choices = [(max(others_s), loss_s)] if neighbours else []
        if squeeze := self._squeeze(placement):
            choices.append((self._until_one_leaf_s(config), loss_s + own_s * duty * squeeze))
        # Its devices stand idle meanwhile, which holds up the whole queue.
        price = _DOUBT * len(self._ledger.waiting)
        return min((wait_s for wait_s, saved_s in choices if price * wait_s < saved_s), default=inf)

    def _left_s(self, state: JobState, option: RunOption) -> float:
        estimator = self._estimator
        return estimator.left(state, self._ledger.now_s) * estimator.total(state.job, option).value

    def _squeeze(self, placement: Placement) -> float:
        """By how much an oversubscribed fabric stretches a gang's Up phases, even alone."""
        fabric, counts = self._fabric, devices_by_leaf(self._fabric, placement).values()
        leaving = max(count * (1 - count / sum(counts)) for count in counts)
        flows = max(leaving / fabric.uplinks, 1.0)
        return max(flows * fabric.nic_gbps / fabric.link_gbps - 1, 0.0)

    def _until_one_leaf_s(self, config: Config) -> float:
        ledger, busy_s = self._ledger, defaultdict[int, float](float)
        for run in ledger.runs.values():
            for node, _ in run.placement:
                busy_s[node] = max(busy_s[node], self._left_s(run.state, run.option))
        by_leaf = defaultdict(list)
        for index, spec in enumerate(ledger.cluster.nodes):
            if (
                ledger.capacity.healthy[index]
                and spec.devices.count(config.kind) >= config.parts[0]
            ):
                by_leaf[self._fabric.leaf_of[index]].append(busy_s[index])
        needed = len(config.parts)
        waits_s = (
            sorted(times_s)[needed - 1] for times_s in by_leaf.values() if len(times_s) >= needed
        )
        # A leaf that is clear already was ruled out by something else, such as a reservation.
        return min(waits_s, default=inf) or inf
