"""Jobs' weights in a round, made fair: an owner's next device is worth less the more it has."""

from collections.abc import Sequence
from typing import NamedTuple

from shunter.policy.order.backlog import owner_of
from shunter.policy.order.fairness import Fairness
from shunter.policy.order.shares import Account
from shunter.state.entries import JobState

_STEEPNESS = 2.0


class _Claim(NamedTuple):
    level: float
    """Lowest is served first."""
    at: int
    value: float
    held: float
    path: tuple[Account, ...]


def fair_weights(
    fairness: Fairness, states: Sequence[JobState], weights: Sequence[float]
) -> list[float]:
    """At full strength a job's own weight only orders it among its owner's jobs.

    So neither more jobs nor shorter ones win an owner more devices.
    """
    claims = []
    for at, (state, weight) in enumerate(zip(states, weights, strict=True)):
        size, held = state.configs[0].size, fairness.value(state.run.config) if state.run else 0.0
        claims.append(_Claim(size / weight, at, held or size, held, fairness.path(owner_of(state))))
    fair = list(weights)
    if len({claim.path for claim in claims}) > 1:
        for level, at, *_ in _fill(fairness, claims, 0):
            due = states[at].configs[0].size / level**_STEEPNESS
            fair[at] = weights[at] ** (1 - fairness.strength) * due**fairness.strength
    return fair


def _fill(fairness: Fairness, claims: list[_Claim], depth: int) -> list[_Claim]:
    """In the order of progressive filling, each with its account's use as it is served."""
    if depth == len(claims[0].path):
        return sorted(claims)
    groups: dict[Account, list[_Claim]] = {}
    for claim in claims:
        groups.setdefault(claim.path[depth], []).append(claim)
    if len(groups) == 1:
        return _fill(fairness, claims, depth + 1)
    levelled = []
    for account, group in groups.items():
        holding = max(fairness.holding(account) - sum(claim.held for claim in group), 0.0)
        for claim in _fill(fairness, group, depth + 1):
            # At its middle, so that a gang is worth what its devices would be one by one.
            levelled.append(claim._replace(level=fairness.use(account, holding + claim.value / 2)))
            holding += claim.value
    return sorted(levelled)
