"""Every policy keeps the invariants in any world. SHUNTER_WORLDS=1000 tries more, unseeded."""

import os

import pytest
from hypothesis import HealthCheck, given, settings

from shunter.policy.registry import POLICIES
from tests.sim.invariants import checked_replay
from tests.sim.worlds import crowded_fabrics, worlds

MORE = int(os.environ.get("SHUNTER_WORLDS", 0))


@pytest.mark.parametrize(
    ("strategy", "examples"), [(worlds(), 60), (crowded_fabrics(), 20)], ids=["any", "crowded"]
)
@pytest.mark.slow
def test_the_ledger_holds_work_is_conserved_and_all_that_can_run_finishes(strategy, examples):
    @settings(
        max_examples=MORE or examples,
        derandomize=not MORE,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def check(world):
        for policy in POLICIES:
            checked_replay(world, policy)

    check()
