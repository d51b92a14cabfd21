import pytest

from shunter.sim.scenario import Estimates
from tests.builders import ends, replay, row, runs, starts

ORACLE = {"estimates": Estimates.ORACLE}
PAIR = "gpu=1x1,cpu=1x1"


def both(gpu, cpu):
    return {"gpu": gpu, "cpu": cpu}


def test_the_online_loop_reaches_the_papers_optimum():
    rows = [row(1, 0, both(3, 4)), row(2, 0, both(4, 6)), row(3, 0, both(5, 10))]
    assert sum(ends(replay(rows, PAIR, "allox", **ORACLE)).values()) == 17


@pytest.mark.parametrize(("busy_s", "expected"), [(50, (50, 150, "gpu")), (500, (1, 401, "cpu"))])
def test_the_delay_term_decides_whether_to_wait_for_the_faster_kind(busy_s, expected):
    rows = [row("holder", 0, {"gpu": busy_s}), row("new", 1, both(100, 400))]
    assert runs(replay(rows, PAIR, "allox", **ORACLE), "new") == [expected]


@pytest.mark.parametrize(("alpha", "first"), [(0.1, "starved"), (1.0, "short")])
def test_alpha_trades_fairness_for_completion_time(alpha, first):
    rows = [
        row("a", 0, 1000, user="rich"),
        row("b", 0, 10, user="other"),
        row("short", 1, 5, user="rich"),
        row("starved", 2, 500, user="poor"),
    ]
    assert starts(replay(rows, "gpu=1x2", "allox", alpha=alpha, **ORACLE))[first] == 10


def test_progress_on_a_slow_kind_counts_for_less():
    rows = [
        row("gate", 0, {"gpu": 5000}, user="gate"),
        row("fast", 0, {"gpu": 90000}, user="lucky"),
        row("slow", 1, both(4000, 8000), user="unlucky"),
        row("next-lucky", 2, {"gpu": 50}, user="lucky"),
        row("next-unlucky", 3, {"gpu": 60}, user="unlucky"),
    ]
    result = replay(rows, "gpu=1x2,cpu=1x2", "allox", **ORACLE)
    assert runs(result, "slow") == [(1, 8001, "cpu")]
    assert starts(result)["next-unlucky"] == 5000


def test_alpha_doubles_rather_than_leave_a_device_idle():
    rows = [
        row("holder", 0, {"gpu": 100}, user="rich"),
        row("picky", 1, both(10, 10_000), user="poor"),
        row("easy", 1, both(50, 55), user="rich"),
    ]
    result = replay(rows, PAIR, "allox", **ORACLE)
    assert runs(result, "easy") == [(1, 56, "cpu")]
    assert runs(result, "picky") == [(100, 110, "gpu")]


def test_samples_of_a_job_that_cannot_resume_are_lost_work():
    result = replay([row(1, 0, both(4000, 1000))], PAIR, "allox", restart=30)
    assert runs(result, "1") == [
        (0, 40, "gpu"),
        (40, 150, "gpu"),
        (150, 190, "cpu"),
        (190, 240, "cpu"),
        (240, 1270, "cpu"),
    ]


def test_samples_of_a_preemptible_job_count_as_work():
    result = replay([row(1, 0, both(1000, 4000), preemptible=True)], PAIR, "allox")
    assert ends(result)["1"] == pytest.approx(30 + 120 + 940)


def test_a_logs_bare_duration_is_never_sampled():
    assert runs(replay([row(1, 0, 1000)], PAIR, "allox"), "1") == [(0, 1000, "gpu")]


def test_a_gang_waits_for_its_best_kind():
    rows = [row("holder", 0, {"gpu": 100}), row("gang", 1, both(50, 60), devices=2)]
    assert runs(replay(rows, "gpu=1x2,cpu=1x2", "allox", **ORACLE), "gang") == [(100, 150, "gpu")]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("drff", {"long": 100, "short": 110}),
        ("drfs", {"short": 10, "long": 110}),
        ("drfa", {"short": 10, "long": 300}),
        ("es", {"short": 10, "long": 300}),
    ],
)
def test_each_baseline_orders_and_places_as_published(policy, expected):
    rows = [row("long", 0, both(100, 300)), row("short", 0, both(10, 30))]
    assert ends(replay(rows, PAIR, policy, **ORACLE)) == expected


def test_equal_share_leaves_an_idle_users_part_unused():
    rows = [row("a", 0, 10, user="a"), *(row(n, 0, 100, user="b") for n in "xy")]
    assert starts(replay(rows, "gpu=1x2", "es", **ORACLE)) == {"a": 0, "x": 0, "y": 100}


def test_equal_share_lets_a_job_larger_than_its_share_borrow():
    rows = [row("a", 0, 10, user="a"), row("big", 0, 100, devices=4, user="b")]
    assert starts(replay(rows, "gpu=1x4", "es", **ORACLE))["big"] == 10


def test_drfa_counts_a_gpu_as_several_cpus():
    rows = [
        row("evidence", 0, both(10, 40), user="gate"),
        row("on-gpu", 0, {"gpu": 1000}, user="a"),
        *(row(f"on-cpu-{n}", 0, {"cpu": 1000}, user="b") for n in range(2)),
        row("next-a", 1, {"gpu": 50}, user="a"),
        row("next-b", 2, {"gpu": 50}, user="b"),
    ]
    assert starts(replay(rows, "gpu=1x2,cpu=1x2", "drfa", **ORACLE))["next-b"] == 10
    assert starts(replay(rows, "gpu=1x2,cpu=1x2", "drfs", **ORACLE))["next-a"] == 10
