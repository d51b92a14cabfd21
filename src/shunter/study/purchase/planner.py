"""Replays purchases, and smaller clusters, beside today's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from shunter.formats.limits import MAX_NUMBER
from shunter.model.cluster import Cluster
from shunter.model.declaration import check_range
from shunter.model.errors import InputError
from shunter.model.job import NO_DEVICE
from shunter.model.limits import MAX_DEVICES, MAX_NODES, MAX_SECONDS
from shunter.report.metrics import Summary
from shunter.sim.inference import with_inferred_rules
from shunter.sim.workload import build_workload
from shunter.study.inputs import Inputs
from shunter.study.options import Options
from shunter.study.purchase.hardware import Offer, Purchase, enlarged, reduced, retirements
from shunter.study.purchase.search import Effect, Goal, Search
from shunter.study.replays import Case
from shunter.study.study import Study, run_study, usual_policy
from shunter.study.trials import PolicyFailure, Trial, TrialPool

_MOST_OFFERS = 16
_MOST_REPLAYS = 100_000
_MOST_GROWTH = 16
"""Of one offer: in devices, over today's cluster."""


@dataclass(frozen=True)
class PlanRequest:
    """What is on offer, and what the buyer wants of it."""

    offers: Sequence[Offer]
    budget: float | None
    wait_s: float | None
    replays: int

    def __post_init__(self) -> None:
        has_goal = self.budget is not None or self.wait_s is not None
        if self.offers and not has_goal:
            raise InputError("--buy needs a --budget, a --wait to reach, or both")
        if has_goal and not self.offers:
            raise InputError("name the hardware on offer, such as --buy h100=8@250000")
        check_range("the number of offers", len(self.offers), 0, _MOST_OFFERS)
        check_range("--budget", self.budget, 0, MAX_NUMBER)
        check_range("--wait", self.wait_s, 0, MAX_SECONDS)
        check_range("--replays", self.replays, 1, _MOST_REPLAYS)


class Tried(NamedTuple):
    """A purchase that was replayed."""

    purchase: Purchase
    price: float
    summary: Summary


@dataclass
class Planning:
    """The answer to a request, with all the replays that led to it."""

    today: Study
    """Today's cluster, under the site's policy and under `policy`."""
    policy: str
    """That under which purchases are replayed."""
    request: PlanRequest
    tried: list[Tried]
    """Cheapest first."""
    answer: Tried
    meets_target: bool
    is_exhaustive: bool
    smaller: dict[int, Summary]
    """Under `sparing_policy`, by the number of devices that were taken away."""
    sparing_policy: str
    uses: dict[Offer, "OfferUse"]

    @property
    def unchanged(self) -> Summary:
        """Today's cluster under `policy`, so that a purchase's gain is its own."""
        return self.tried[0].summary

    @property
    def cluster(self) -> Cluster:
        return self.today.cluster(self.today.baseline)

    @property
    def site(self) -> Summary:
        return self.today.summary(self.today.baseline)

    @cached_property
    def spare_devices(self) -> int | None:
        """How many fewer give today's waits. None if the policy is the site's, or waits longer."""
        return max((n for n, each in self.smaller.items() if _keeps(self.site, each)), default=None)

    @cached_property
    def frontier(self) -> list[Tried]:
        """Those that no cheaper purchase matches."""
        frontier: list[Tried] = []
        for each in self.tried:
            if (
                not frontier
                or self._measure(each) < self._measure(frontier[-1])
                or each is self.answer
            ):
                frontier.append(each)
        return frontier

    def _measure(self, tried: Tried) -> tuple[float, float]:
        unrunnable, jct_s, wait_s = _effect(tried.summary)
        return unrunnable, jct_s if self.request.wait_s is None else wait_s


class OfferUse(NamedTuple):
    """How many jobs could use a node on offer, and at what speeds."""

    jobs: int
    estimated: Mapping[tuple[str, str], float | None]
    partitions: list[str]
    """Those that it would join."""
    features: list[str]


def make_plan(
    pool: TrialPool,
    clusters: dict[str, Cluster],
    policy: str | None,
    site_policy: str | None,
    request: PlanRequest,
    options: Options,
    unchecked: bool = False,
) -> Planning:
    """Without `policy`, purchases are replayed under the site's, and fewer devices under ours."""
    [(name, cluster)] = clusters.items()
    site_policy = site_policy or usual_policy(pool.inputs.trace, cluster)
    sparing = policy or "shunter"
    policy = policy or (site_policy if request.offers else sparing)
    today = run_study(pool, clusters, [sparing], options, site_policy, 1, None, False, unchecked)
    for case, message in today.replays.failures.items():
        raise InputError(f"{case.policy} failed on today's cluster: {message}")
    cluster, own = today.cluster(today.baseline), today.summary(Case(name, policy))
    replayer = _Replayer(pool, policy, options, cluster.devices)
    offers = request.offers if today.gives_advice else ()
    uses = {offer: _use(pool.inputs, cluster, offer, options) for offer in offers}
    summaries = {(0,) * len(request.offers): own}

    def effects(purchases: list[Purchase]) -> list[Effect]:
        fresh = [each for each in purchases if each not in summaries]
        larger = [enlarged(cluster, request.offers, each) for each in fresh]
        label = f"Trying purchases ({len(summaries) - 1} done)"
        summaries.update(zip(fresh, replayer.summaries(larger, label), strict=True))
        return [_effect(summaries[each]) for each in purchases]

    prices = [offer.price for offer in request.offers]
    useful = {offer for offer, use in uses.items() if use.jobs}
    most = [_most_nodes(cluster, it, len(prices)) if it in useful else 0 for it in request.offers]
    goal = Goal(inf if request.budget is None else request.budget, request.wait_s)
    search = Search(prices, most, goal, effects, request.replays)
    best = search.run()
    tried = {each: Tried(each, search.cost(each), summaries[each]) for each in search.tried}
    site, smaller = today.summary(today.baseline), {}
    if sparing != site_policy and today.gives_advice:
        smaller = replayer._replace(policy=sparing).shrink(
            cluster, site, today.summary(Case(name, sparing))
        )
    return Planning(
        today,
        policy,
        request,
        sorted(tried.values(), key=lambda each: (each.price, _effect(each.summary))),
        tried[best],
        today.gives_advice and search.meets_target(best),
        today.gives_advice and search.is_exhaustive,
        smaller,
        sparing,
        uses,
    )


def _use(inputs: Inputs, cluster: Cluster, offer: Offer, options: Options) -> OfferUse:
    larger = enlarged(cluster, [offer], (_most_nodes(cluster, offer, 1),))
    scenario = replace(inputs.scenario(options), today=cluster.devices)
    larger, new = with_inferred_rules(larger, inputs.trace), -1 << len(cluster.nodes)
    workload, kinds = build_workload(inputs.trace, larger, scenario), larger.nodes[-1].devices
    kind, rules = kinds[0] if kinds else NO_DEVICE, larger.rules
    return OfferUse(
        sum(
            any(it.kind == kind and it.eligible.nodes & new for it in each.job.configs)
            for each in workload.jobs
        ),
        {pair: it for pair, it in workload.estimated.items() if pair[0] == kind},
        [name for name, each in rules.partitions.items() if each.nodes & new],
        [name for name, nodes in rules.features.items() if nodes & new and name != kind],
    )


class _Replayer(NamedTuple):
    """Replays the log on other clusters, under one policy."""

    pool: TrialPool
    policy: str
    options: Options
    today: Mapping[str, int]

    def summaries(self, clusters: Sequence[Cluster], label: str) -> list[Summary]:
        summaries = []
        trials = [
            Trial(self.policy, cluster, self.options, today=self.today) for cluster in clusters
        ]
        for cluster, outcome in zip(clusters, self.pool.run(trials, label), strict=True):
            if isinstance(outcome, PolicyFailure):
                sizes = ", ".join(f"{n} {kind}" for kind, n in cluster.devices.items())
                raise InputError(f"{self.policy} failed on {sizes}: {outcome.message}")
            summaries.append(outcome.summary)
        return summaries

    def shrink(self, cluster: Cluster, site: Summary, own: Summary) -> dict[int, Summary]:
        """Doubles the cut until waits pass today's, and then bisects.

        It begins with small cuts, since an overloaded cluster is slow to replay.
        """
        steps, found = retirements(cluster), {0: own}
        kept, lost = 0, len(steps) + 1 if _keeps(site, own) else 1
        while lost - kept > 1:
            probe = min(max(2 * kept, len(steps) // 16, 1), (kept + lost) // 2)
            smaller = reduced(cluster, steps[:probe])
            [summary] = self.summaries([smaller], "Trying fewer devices")
            found[sum(cluster.devices.values()) - sum(smaller.devices.values())] = summary
            kept, lost = (probe, lost) if _keeps(site, summary) else (kept, probe)
        return dict(sorted(found.items()))


def _keeps(site: Summary, other: Summary) -> bool:
    return other.jobs_unrunnable <= site.jobs_unrunnable and other.mean_wait_s <= site.mean_wait_s


def _effect(summary: Summary) -> Effect:
    return Effect(summary.jobs_unrunnable, summary.mean_jct_s, summary.mean_wait_s)


def _most_nodes(cluster: Cluster, offer: Offer, offers: int) -> int:
    devices = sum(cluster.devices.values())
    wanted = max(_MOST_GROWTH * devices // offer.devices, _MOST_GROWTH)
    room = min((MAX_DEVICES - devices) // offer.devices, MAX_NODES - len(cluster.nodes))
    return min(wanted, room // offers)
