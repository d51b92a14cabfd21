from random import Random

import pytest

from shunter.formats.references.built_in import built_in_references
from shunter.model.settings import Reservations
from shunter.policy.registry import POLICIES
from tests.builders import replay, row, starts


def limited(id, submit, duration, devices=1, **fields):
    return row(id, submit, duration, devices, time_limit_s=duration, **fields)


def test_nothing_passes_the_head_under_fifo():
    rows = [row("a", 0, 100, 3), row("head", 1, 10, 4), row("small", 1, 1, priority=5)]
    assert starts(replay(rows, "gpu=1x4", "fifo")) == {"a": 0, "head": 100, "small": 110}


def test_a_short_job_backfills_a_long_one_does_not_and_the_gang_starts_on_the_hour():
    rows = [
        limited("busy", 0, 3600, 8),
        limited("gang", 1, 600, 16),
        limited("long", 2, 3 * 3600),
        limited("short", 3, 1800),
    ]
    expected = {"busy": 0, "gang": 3600, "long": 4200, "short": 3}
    assert starts(replay(rows, "gpu=2x8", "backfill")) == expected


def test_backfill_goes_by_the_limit_and_not_the_hidden_duration():
    rows = [limited("a", 0, 100, 3), limited("head", 1, 10, 4), row("b", 2, 5, time_limit_s=500)]
    assert starts(replay(rows, "gpu=1x4", "backfill"))["b"] == 110


@pytest.mark.parametrize(("past_s", "start_s"), [(10, 1002), (900, 1110)])
def test_without_limits_backfill_goes_by_the_owners_past(past_s, start_s):
    rows = [
        row("past", 0, past_s, user="u"),
        limited("a", 1000, 100, 3),
        limited("head", 1001, 10, 4),
        row("b", 1002, 5, user="u"),
    ]
    assert starts(replay(rows, "gpu=1x4", "backfill"))["b"] == start_s


def textbook_easy(rows, size):
    """EASY on one pool, written from its definition."""
    began, running, queue, arrivals = {}, [], [], list(rows)
    while len(began) < len(rows):
        now = min([began[r.id] + r.duration_s for r in running] + [r.submit_s for r in arrivals])
        running = [r for r in running if began[r.id] + r.duration_s > now]
        queue += [r for r in arrivals if r.submit_s == now]
        arrivals = [r for r in arrivals if r.submit_s > now]
        shadow = extra = None
        for r in list(queue):
            free = size - sum(other.devices for other in running)
            in_time = shadow is None or now + r.time_limit_s <= shadow
            if r.devices <= free and (in_time or r.devices <= extra):
                extra = extra if in_time else extra - r.devices
                began[r.id] = now
                running.append(r)
                queue.remove(r)
            elif shadow is None:
                for shadow, devices in sorted(  # noqa: B007
                    (began[other.id] + other.time_limit_s, other.devices) for other in running
                ):
                    free += devices
                    if free >= r.devices:
                        break
                extra = free - r.devices
    return began


@pytest.mark.parametrize("seed", range(40))
def test_backfill_equals_textbook_easy(seed):
    chance, rows, submit = Random(seed), [], 0.0
    for index in range(60):
        duration = chance.uniform(1, 100)
        limit, devices = duration * chance.uniform(1, 3), chance.choice([1, 1, 2, 3, 8])
        rows.append(row(index, submit, duration, devices, time_limit_s=limit, user=f"{index % 2}"))
        submit += chance.uniform(0, 20)
    assert starts(replay(rows, "gpu=1x8", "backfill")) == textbook_easy(rows, 8)


def test_fairshare_prefers_the_lighter_user_and_forgets_old_use():
    def first_after(pause_s):
        rows = [
            row("heavy-past", 0, 50_000, user="heavy"),
            row("light-past", 50_000 + pause_s, 1000, user="light"),
            row("heavy", 50_001 + pause_s, 10, user="heavy"),
            row("light", 50_002 + pause_s, 10, user="light"),
        ]
        began = starts(replay(rows, "gpu=1x1", "fairshare"))
        return min(("heavy", "light"), key=began.get)

    assert first_after(0) == "light"
    assert first_after(200 * 86400) == "heavy"


@pytest.mark.parametrize("policy", ["backfill", "fairshare", "tiresias", "srpt", "allox", "drfs"])
def test_higher_priority_preempts_only_what_it_needs_and_may(policy):
    rows = [
        row("protected", 0, 1000),
        *(row(f"low-{n}", 0, 1000, preemptible=True) for n in range(3)),
        row("urgent", 10, 2000, priority=1),
    ]
    result = replay(rows, "gpu=1x4", policy)
    assert starts(result)["urgent"] == 10
    assert result.preemptions == 1


@pytest.mark.parametrize("policy", ["backfill", "tiresias", "allox"])
def test_nobody_is_evicted_when_that_would_not_make_room(policy):
    rows = [row(n, n, 1000, preemptible=n % 4 < 2) for n in range(8)]
    result = replay([*rows, row("urgent", 10, 5, 4, priority=1)], "gpu=2x4", policy)
    assert result.preemptions == 0
    assert starts(result)["urgent"] == 1003


@pytest.mark.parametrize("policy", ["backfill", "allox", "shunter", "similarity", "drfs"])
def test_a_blocked_job_does_not_stop_another_from_preempting_elsewhere(policy):
    rows = [
        row("fixed", 0, 10_000, kinds=("a",)),
        row("low", 0, 10_000, kinds=("b",), preemptible=True),
        row("blocked", 10, 100, kinds=("a",), priority=5),
        row("urgent", 20, 100, kinds=("b",), priority=5),
    ]
    assert starts(replay(rows, "a=1x1,b=1x1", policy))["urgent"] == 20


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "fifo"])
def test_a_stream_of_lower_priorities_does_not_starve_a_gang(policy):
    rows = [limited("first", 0, 150), limited("gang", 1, 100, 2, priority=9)]
    rows += [limited(n, 2 + 100 * n, 150) for n in range(20)]
    assert starts(replay(rows, "a=1x2", policy))["gang"] == 150


@pytest.mark.parametrize("policy", ["shunter", "allox", "drfa"])
def test_a_sample_does_not_pass_a_higher_priority(policy):
    rows = [row("high", 0, {"a": 100}, priority=9), row("low", 0, {"a": 1e6})]
    assert starts(replay(rows, "a=1x1", policy))["low"] == pytest.approx(103)


@pytest.mark.parametrize("policy", ["shunter", "allox", "similarity"])
def test_no_device_idles_on_a_datasheet_guess_that_nothing_has_checked(policy):
    rows = [row(n, 0, 10_000) for n in range(5)]
    result = replay(rows, "a100=1x1,k80=1x3", policy, references=built_in_references)
    assert sorted(starts(result).values()) == [0, 0, 0, 0, 10_000]


@pytest.mark.parametrize(("reservations", "late"), [("first", 3), ("all", 300)])
def test_as_in_slurm_every_blocked_job_may_hold_nodes(reservations, late):
    rows = [
        limited("a", 0, 100, 4),
        limited("b", 0, 100, 3),
        limited("head", 1, 100, 4),
        limited("second", 2, 100, 8),
        limited("late", 3, 1000),
        limited("brief", 0.5, 2),
    ]
    settings = {"reservations": Reservations(reservations)}
    began = starts(replay(rows, "gpu=2x4", "backfill", settings=settings))
    assert (began["head"], began["late"]) == (100, late)
    assert began["second"] == (200 if reservations == "all" else 1003)


def test_a_job_that_ends_before_every_booking_still_backfills():
    rows = [limited("a", 0, 100, 3), limited("head", 1, 100, 4), limited("brief", 2, 98)]
    settings = {"reservations": Reservations.ALL}
    assert starts(replay(rows, "gpu=1x4", "fairshare", settings=settings))["brief"] == 2


def test_more_jobs_than_one_pass_tries_all_start_at_once():
    rows = [limited(str(n), 0, 10) for n in range(1100)]
    settings = {"reservations": Reservations.ALL}
    assert set(starts(replay(rows, "gpu=1x1100", "backfill", settings=settings)).values()) == {0}
