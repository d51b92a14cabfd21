"""The purchase search, beside replaying every purchase."""

from itertools import product
from random import Random
from statistics import median

from benchmarks.harness import in_parallel, table
from shunter.formats.clusters.reader import read_cluster
from shunter.model.trace import Trace
from shunter.report.metrics import summarise
from shunter.sim.generate import PRESETS, generate
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario
from shunter.study.options import REPLAYS_IN_A_PLAN
from shunter.study.purchase.hardware import Offer, enlarged
from shunter.study.purchase.search import Effect, Goal, Search

PRESET = PRESETS["example"]
PRICES = {"a100": (50, 90), "v100": (25, 50), "t4": (12, 30)}
BUDGET = 330
SEEDS = range(12)


def measure(seed: int) -> tuple[int, dict[str, tuple[float, int]]]:
    chance, today = Random(seed), read_cluster(PRESET.cluster)
    offers = [Offer(kind, 4, chance.randint(*span)) for kind, span in PRICES.items()]
    prices = [offer.price for offer in offers]
    trace = Trace("generated", "native", generate(PRESET, 300, PRESET.users, 2.0, seed), [])
    most = [int(BUDGET // price) for price in prices]
    costs, waits_s, jcts_s = {}, {}, {}
    for each in product(*(range(count + 1) for count in most)):
        if (cost := sum(n * price for n, price in zip(each, prices, strict=True))) <= BUDGET:
            replay = Simulation(trace, enlarged(today, offers, each), "backfill", Scenario()).run()
            summary = summarise(replay)
            costs[each], waits_s[each], jcts_s[each] = cost, summary.mean_wait_s, summary.mean_jct_s

    def searched(goal: Goal) -> tuple[tuple[int, ...], int]:
        def effects(some):
            return [Effect(0, jcts_s[each], waits_s[each]) for each in some]

        search = Search(prices, most, goal, effects, REPLAYS_IN_A_PLAN)
        return search.run(), len(search.tried)

    target_s = 1.1 * min(waits_s[each] for each in costs if costs[each] <= BUDGET / 2)
    quickest, for_budget = searched(Goal(BUDGET))
    cheapest, for_wait = searched(Goal(BUDGET, target_s))
    least_cost = min(costs[each] for each in costs if waits_s[each] <= target_s)
    # The answer may be a cheaper purchase within 1% of the best.
    return len(costs), {
        "`--budget` (completion time)": (
            max(jcts_s[quickest] / min(jcts_s.values()) - 1.01, 0),
            for_budget,
        ),
        "`--wait` (price)": (costs[cheapest] / least_cost - 1, for_wait),
    }


def report() -> str:
    counts, cases = zip(*in_parallel(measure, list(SEEDS)).values(), strict=True)
    rows = []
    for goal in cases[0]:
        gaps, replays = zip(*(case[goal] for case in cases), strict=True)
        exact = f"{sum(not gap for gap in gaps)} of {len(gaps)}"
        spans = f"{min(counts)} to {max(counts)}"
        rows.append([goal, spans, round(median(replays)), exact, f"{max(gaps):.0%}"])
    return table(["Goal", "Purchases", "Replayed, median", "Right answer", "Worst excess"], rows)
