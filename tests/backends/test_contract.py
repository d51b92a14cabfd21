"""What the live loop relies on, run against every back end."""

from math import inf
from threading import Thread

import psutil
import pytest

from shunter.model.commands import Stop
from shunter.model.events import Outcome, RunEnded
from tests.backends.processes import eventually, is_gone, with_detached_worker, worker_in
from tests.backends.rigs import RIGS


@pytest.fixture(params=RIGS)
def rig(request, tmp_path):
    rig = request.param(tmp_path)
    yield rig
    rig.end_all()


def test_each_run_ends_with_its_own_result(rig):
    good = rig.start(["true"], job="good")
    bad = rig.start(["sh", "-c", "exit 3"], job="bad", devices=(1,))
    assert rig.ends(2) == [
        RunEnded(good.run_id, Outcome.COMPLETED),
        RunEnded(bad.run_id, Outcome.FAILED, error="exit status 3"),
    ]


def test_a_repeated_command_changes_nothing(rig):
    start = rig.start(["echo", "once"])
    rig.backend.send([start])
    rig.end()
    rig.backend.send([start, Stop(start.run_id), Stop(999)])
    later = rig.start(["true"], job="later")
    assert rig.end().run_id == later.run_id
    assert rig.output(start) == "once\n"


def test_arguments_never_meet_a_shell(rig):
    start = rig.start(["echo", "$HOME", "a;b", "*"])
    rig.end()
    assert rig.output(start) == "$HOME a;b *\n"


def test_a_missing_command_fails_its_run(rig):
    rig.start(["no-such-program"])
    end = rig.end()
    assert (end.outcome, end.error) == (Outcome.FAILED, "command not found: no-such-program")


def test_a_sample_runs_the_sample_command_and_is_timed(rig):
    start = rig.start(["false"], sample_command=("echo", "--part={fraction}"), sample=0.02)
    end = rig.end()
    assert end.outcome is Outcome.COMPLETED
    assert end.measured_s > 0
    assert rig.output(start) == "--part=0.02\n"


def test_a_clean_exit_after_a_stop_is_not_success(rig):
    script = "trap 'echo saved; exit 0' TERM; : > ready; while :; do sleep 0.05; done"
    start = rig.start(["sh", "-c", script], grace_s=600)
    eventually((rig.folder / "ready").exists)
    rig.backend.send([Stop(start.run_id), Stop(start.run_id)])
    assert rig.end() == RunEnded(start.run_id, Outcome.STOPPED)
    assert rig.output(start).count("saved") == 1


def test_a_stop_may_follow_its_start_at_once(rig):
    start = rig.start_of(["sleep", "120"], grace_s=600)
    rig.backend.send([start, Stop(start.run_id)])
    assert rig.end().outcome is Outcome.STOPPED


@pytest.mark.parametrize(("obeys_term", "grace_s"), [(True, 600), (False, 0.1)])
def test_a_stopped_run_ends_only_after_its_detached_workers(rig, obeys_term, grace_s):
    start = rig.start(with_detached_worker(obeys_term=obeys_term), devices=(0, 1), grace_s=grace_s)
    worker = worker_in(rig.folder)
    rig.backend.send([Stop(start.run_id)])
    assert rig.end().outcome is Outcome.STOPPED
    assert is_gone(worker)


def test_workers_do_not_outlive_a_command_that_succeeds(rig):
    rig.start(with_detached_worker(obeys_term=False, parent_exits=True), grace_s=0.1)
    assert rig.end().outcome is Outcome.COMPLETED
    assert not psutil.pid_exists(int((rig.folder / "worker").read_text()))


def test_a_time_limit_fails_even_a_job_that_then_exits_cleanly(rig):
    script = "trap 'exit 0' TERM; while :; do sleep 0.05; done"
    rig.start(["sh", "-c", script], time_limit_s=0.1)
    end = rig.end()
    assert (end.outcome, end.error) == (Outcome.FAILED, "exceeded its time limit")


def test_closing_leaves_nothing_and_grants_no_grace(rig):
    rig.start(with_detached_worker(obeys_term=False), grace_s=600)
    worker = worker_in(rig.folder)
    rig.end_all()
    assert is_gone(worker)


def test_waiting_ends_at_its_timeout_or_when_woken(rig):
    assert rig.backend.wait(0.01) == []
    waker = Thread(target=rig.backend.wake)
    waker.start()
    assert rig.backend.wait(inf) == []
    waker.join()
