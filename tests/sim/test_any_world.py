"""Every policy keeps the invariants in any world. SHUNTER_WORLDS=1000 tries more, unseeded."""

import os

from hypothesis import HealthCheck, given, settings

from shunter.policy.registry import POLICIES
from tests.sim.invariants import checked_replay
from tests.sim.worlds import worlds

MORE = int(os.environ.get("SHUNTER_WORLDS", 0))


@settings(
    max_examples=MORE or 60,
    derandomize=not MORE,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(worlds())
def test_the_ledger_holds_work_is_conserved_and_every_job_that_can_run_finishes(world):
    for policy in POLICIES:
        checked_replay(world, policy)
