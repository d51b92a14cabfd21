"""Cases that schedulers in the field get wrong, under the default policy."""

import pytest

from shunter.formats.references.built_in import built_in_references
from shunter.model.events import JobSubmitted, NodeFailed, NodeRecovered, Outcome, RunCheckpointed
from shunter.model.job import Elastic
from shunter.model.reasons import BackingOff, Fragmented, WaitingForMinRun
from shunter.model.records import JobFinished, JobPreempted
from shunter.model.teams import Team, Teams
from shunter.state.ledger import Ledger
from tests.builders import ends, engine, job, replay, row, simulation, starts
from tests.policy.floor import Floor
from tests.sim.test_properties import EVERY_FAULT, random_world

HOUR_S = 3600


def floor(cluster, **settings):
    return Floor(cluster, "shunter", **settings)


def test_useless_eviction():
    site = floor("gpu=2x4", teams=Teams((Team("a", limit={"gpu": 4}),)))
    for n in range(8):
        site.submit(n, job(str(n), preemptible=n % 4 < 2))
    protected = [site.running[name].placement[0].node for name in "2367"]
    assert sorted(protected) == [0, 0, 1, 1]
    urgent = job("urgent", 4, priority=1, team="a")
    site.submit(1000, urgent)
    assert site.stopped == []
    assert site.reason("urgent") == Fragmented("gpu", (4,), 0, 4)
    assert site.engine.ledger.quotas.obstacle(urgent, urgent.configs[0]) is None


def test_fragmenting_placement():
    site = floor("gpu=3x4")
    site.submit(0, job("busy", 2, 2))
    site.submit(1, job("a", 2, 2), job("b", 4))
    assert set(site.running) == {"busy", "a", "b"}


def test_preemption_loop():
    site = floor("gpu=1x8", teams=Teams((Team("a", guarantee={"gpu": 8}),)))
    site.submit(0, job("six", 6, team="a", preemptible=True))
    site.submit(1, job("borrower", 2, team="b", preemptible=True, priority=5))
    borrowed = site.running["borrower"].placement
    site.submit(1000, job("two", 2, team="a", preemptible=True))
    site.wait(48 * HOUR_S)
    assert (site.stopped, site.running["two"].placement) == (["borrower"], borrowed)


@pytest.mark.parametrize(("recent", "stale"), ["ab", "ba"])
@pytest.mark.parametrize(("stale_for_s", "goes"), [(5 * HOUR_S, "recent"), (20 * HOUR_S, "stale")])
def test_checkpoint_blind_victims(recent, stale, stale_for_s, goes):
    site, now_s = floor("gpu=1x2"), 24 * HOUR_S
    site.submit(0, job("a", preemptible=True), job("b", preemptible=True))
    site.tell(now_s - stale_for_s, RunCheckpointed(site.running[stale].run_id))
    site.tell(now_s - 120, RunCheckpointed(site.running[recent].run_id))
    site.submit(now_s, job("urgent", priority=1))
    assert site.stopped == [{"recent": recent, "stale": stale}[goes]]


def test_starving_gang():
    jobs = [("busy", 3600, 8), ("gang", 600, 16), ("long", 3 * HOUR_S, 1), ("short", 1800, 1)]
    rows = [row(name, n, s, size, time_limit_s=s) for n, (name, s, size) in enumerate(jobs)]
    expected = {"busy": 0, "gang": 3600, "long": 4200, "short": 3}
    assert starts(replay(rows, "gpu=2x8", "shunter")) == expected


def test_doomed_job():
    site = floor("gpu=1x1")
    site.submit(0, job("doomed"), job("second"))
    site.end(0, "doomed", Outcome.NOT_STARTED, error="no image")
    assert list(site.running) == ["second"]
    assert site.reason("doomed") == BackingOff("no image", 2)


def test_stale_cache_a_gang_starts_when_its_nodes_come_back():
    site = floor("gpu=2x2")
    site.tell(0, NodeFailed(1))
    site.submit(1, job("gang", 2, 2))
    assert not site.running
    site.tell(2, NodeRecovered(1), NodeRecovered(1))
    assert list(site.running) == ["gang"]


@pytest.mark.parametrize("seed", range(4))
def test_stale_cache_indexes_agree_with_ones_rebuilt_from_scratch(seed):
    rows, cluster = random_world(seed)
    rows = [each._replace(team=each.user) for each in rows]
    teams = Teams((Team("a", guarantee={"fast": 1}), Team("b", limit={"slow": 2})))
    run = simulation(rows, cluster, "shunter", settings={"teams": teams}, **EVERY_FAULT)
    kept, step = run.engine.ledger, run.engine.step

    def answers(ledger):
        capacity, quotas = ledger.capacity, ledger.quotas
        asked = [(state.job, config) for state in kept.jobs.values() for config in state.configs]
        return (
            capacity.load,
            [capacity.free(kind) for kind in cluster.devices],
            [bool(capacity.find(config)) for _, config in asked],
            [(quotas.obstacle(*each), quotas.is_guaranteed(*each)) for each in asked],
        )

    def checked_step(now_s, events):
        result = step(now_s, events)
        rebuilt = Ledger(cluster, "auto", teams)
        for each in kept.runs.values():
            rebuilt.capacity.take(each.config, each.placement)
            rebuilt.quotas.book(each, 1)
        for node, healthy in enumerate(kept.capacity.healthy):
            rebuilt.capacity.set_health(node, healthy)
        assert answers(kept) == answers(rebuilt)
        return result

    run.engine.step = checked_step
    assert run.run().runs


@pytest.mark.parametrize(("min_run", "finishes_meanwhile"), [(None, True), (0, False)])
def test_thrashing(min_run, finishes_meanwhile):
    rows = [row("slow", 0, HOUR_S, preemptible=True)]
    rows += [row(n, 240 * n, 10, priority=1) for n in range(1, 100)]
    result = replay(rows, "gpu=1x1", "shunter", restart=300, settings={"min_run": min_run})
    assert (ends(result)["slow"] < 240 * 99) == finishes_meanwhile


def test_an_urgent_job_wakes_when_the_minimum_run_time_is_over():
    site = floor("gpu=1x1")
    site.submit(0, job("low", preemptible=True))
    site.submit(10, job("urgent", priority=1))
    assert (site.stopped, site.reason("urgent")) == ([], WaitingForMinRun(300))
    site.wait(300)
    assert list(site.running) == ["urgent"]


def test_over_eviction():
    site = floor("gpu=1x8")
    site.submit(0, job("elastic", 8, preemptible=True, elastic=Elastic(2, 8)))
    assert site.running["elastic"].config.devices == 8
    site.submit(1000, job("urgent", priority=1))
    sizes = {name: start.config.devices for name, start in site.running.items()}
    assert (sizes, site.stopped) == ({"elastic": 7, "urgent": 1}, ["elastic"])


def test_exit_taken_for_success():
    site = floor("gpu=1x1")
    site.submit(0, job("low", preemptible=True))
    site.submit(1000, job("urgent", priority=1))
    site.end(2000, "urgent")
    assert site.records == [JobPreempted("low"), JobFinished("urgent")]
    assert list(site.running) == ["low"]


def test_a_short_job_that_cannot_resume_still_wins_a_device_in_a_round():
    long = [row(n, 0, {"a": 1e6, "b": 2e6}, preemptible=True) for n in range(2)]
    short = row("short", 1e5, 300, user="other", time_limit_s=300)
    assert starts(replay([*long, short], "a=1x1,b=1x1", "shunter"))["short"] < 1e5 + 600


@pytest.mark.parametrize("may_preempt", [True, False])
def test_a_job_that_may_not_preempt_evicts_nobody(may_preempt):
    core = engine("gpu=1x1", "shunter", min_run=0)
    core.step(0, [JobSubmitted(job("low", preemptible=True))])
    step = core.step(1, [JobSubmitted(job("high", priority=5, may_preempt=may_preempt))])
    assert bool(step.commands) == may_preempt


@pytest.mark.parametrize(("slowdown", "count"), [(2, 20), (3, 20), (5, 40), (20, 200)])
def test_a_sweep_leaves_no_slow_gpu_idle_that_would_finish_a_job_sooner(slowdown, count):
    times_s, sweep_s = {"v100": 1000, "k80": 1000 * slowdown}, 100_000
    submits_s = [0] * 4 + [sweep_s + n for n in range(count)]
    rows = [row(n, at_s, times_s, name="train") for n, at_s in enumerate(submits_s)]
    result = replay(rows, "v100=1x2,k80=1x2", "shunter", silent=True)
    slow = sorted(run.start_s for run in result.runs if run.config.kind == "k80")
    assert slow[1] < sweep_s <= slow[2] <= slow[3] < sweep_s + count


def runs_of_a_script(times_s, lengths):
    """One after another, on each kind."""
    runs = [{kind: length * time_s} for length in lengths for kind, time_s in times_s.items()]
    return [row(n, n * 10**4, each, name="train") for n, each in enumerate(runs)]


@pytest.mark.parametrize(
    ("lengths", "waits"), [((1, 1), True), ((0.5, 2), False), ((0.5, 2) * 6, True)]
)
def test_a_gpu_idles_only_for_a_difference_that_is_more_than_chance(lengths, waits):
    times_s = {"v100": 20, "k80": 100}
    rows = [row(name, 10**6, times_s, name="train") for name in ("first", "second")]
    rows = runs_of_a_script(times_s, lengths) + rows
    result = replay(
        rows, "v100=1x1,k80=1x1", "shunter", silent=True, references=built_in_references
    )
    assert (starts(result)["second"] > 10**6) == waits


@pytest.mark.parametrize(
    ("lengths", "is_sampled"), [((1, 3, 1), False), ((1, 3), True), ((100, 300, 100), True)]
)
def test_a_script_that_is_shorter_than_its_samples_start_ups_is_not_sampled(lengths, is_sampled):
    times_s = {"v100": 20, "k80": 80}
    rows = [*runs_of_a_script(times_s, lengths), row("new", 10**6, times_s, name="train")]
    result = replay(rows, "v100=1x1,k80=1x1", "shunter", restart=30)
    assert (sum(run.job_id == "new" for run in result.runs) > 1) == is_sampled
