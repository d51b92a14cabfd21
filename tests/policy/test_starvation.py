import pytest

from benchmarks.contests import ARENAS, HOUR_S, gangs_among_small_jobs, worst_gang
from tests.builders import replay, row, starts

DAY_S = 24 * HOUR_S


@pytest.mark.parametrize("owners", [1, 6])
@pytest.mark.parametrize("name", ARENAS)
def test_large_gangs_run_while_small_jobs_still_arrive(name, owners):
    arena = ARENAS[name]
    # Without preemption, each gang must wait out the longest job that is running.
    days = 4 if arena.preemptible else 10
    wait_s, _ = worst_gang(arena.replay(gangs_among_small_jobs(arena, owners, 3, days), "shunter"))
    assert wait_s < days / 2 * DAY_S


def test_a_heavy_users_job_goes_first_once_it_is_overdue():
    rows = [row("past", 0, 20 * DAY_S, user="heavy"), row("late", 20 * DAY_S, 60, user="heavy")]
    rows += [row(n, 20 * DAY_S + 600 * n - 1, 600, user=f"light{n}") for n in range(500)]
    waited_s = starts(replay(rows, "gpu=1x1", "shunter"))["late"] - 20 * DAY_S
    assert 2 * DAY_S <= waited_s <= 2 * DAY_S + 600


def test_a_flood_of_overdue_jobs_does_not_take_over():
    rows = [row("past", 0, 20 * DAY_S, user="heavy")]
    rows += [row(n, 1, 600, user="heavy") for n in range(100)]
    rows.append(row("light", 20 * DAY_S + 60, 60, user="light"))
    assert starts(replay(rows, "gpu=1x1", "shunter"))["light"] == 20 * DAY_S + 600


def test_an_owner_of_many_large_gangs_cannot_live_on_drains():
    rows = [row(f"gang{n}", 0, HOUR_S, 4, user="big") for n in range(40)]
    rows += [row(n, 0, HOUR_S, user="small") for n in range(160)]
    began = starts(replay(rows, "gpu=1x4", "shunter"))
    assert sum(began[str(n)] < 40 * HOUR_S for n in range(160)) >= 72
