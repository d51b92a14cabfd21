"""A plan as a notebook asks for it and reads it."""

from collections.abc import Sequence
from pathlib import Path

from shunter.study.inputs import read_inputs
from shunter.study.options import REPLAYS_IN_A_PLAN, FilePath, Options
from shunter.study.pages.destination import check_writable
from shunter.study.pool import TrialPool
from shunter.study.purchase import wording
from shunter.study.purchase.hardware import Offer
from shunter.study.purchase.planner import Planning, PlanRequest, make_plan
from shunter.study.replays import checked_policy, read_clusters
from shunter.study.tables import Table


class Plan:
    """What `plan` gives. Every figure is simulated."""

    def __init__(self, planning: Planning) -> None:
        self._planning = planning

    def __repr__(self) -> str:
        return f"<Plan: {self.finding}>"

    @property
    def finding(self) -> str:
        return " ".join(wording.sentences(self._planning))

    @property
    def nodes(self) -> list[int]:
        """How many to buy of each offer."""
        return list(self._planning.answer.purchase)

    @property
    def price(self) -> float:
        return self._planning.answer.price

    @property
    def meets_target(self) -> bool:
        return self._planning.meets_target

    @property
    def exhaustive(self) -> bool:
        """Whether every purchase that could have been the answer was replayed."""
        return self._planning.is_exhaustive

    @property
    def spare_devices(self) -> int | None:
        """How many fewer give today's waits. None if the policy is the site's, or waits longer."""
        return self._planning.spare_devices

    @property
    def purchases(self) -> Table:
        """All that were replayed, cheapest first."""
        return wording.purchases_table(self._planning)

    @property
    def smaller(self) -> Table:
        """The replays of today's cluster with devices taken away."""
        return wording.smaller_table(self._planning)

    def write_report(self, path: FilePath) -> None:
        """The page of `--report`."""
        from shunter.study.pages.plan_page import write_plan

        check_writable(Path(path))
        write_plan(self._planning, Path(path))


def plan(
    trace: FilePath,
    cluster: FilePath,
    buy: Sequence[Offer] = (),
    options: Options | None = None,
    *,
    budget: float | None = None,
    wait: float | None = None,
    policy: str = "shunter",
    site_policy: str | None = None,
    replays: int = REPLAYS_IN_A_PLAN,
    workers: int | None = None,
) -> Plan:
    """Search the purchases, as `shunter plan` does. `wait` is a mean, in seconds."""
    options, request = options or Options(), PlanRequest(buy, budget, wait, replays)
    request.check()
    policy, site_policy = checked_policy(policy), site_policy and checked_policy(site_policy)
    clusters = read_clusters([cluster], options, [offer.kind for offer in buy])
    pool = TrialPool(read_inputs(trace, options), workers)
    return Plan(make_plan(pool, clusters, policy, site_policy, request, options))
