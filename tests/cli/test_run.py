"""`shunter run` as a real process, with real jobs."""

import json
import os
import pty
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from shunter.backends.launch import Launch
from shunter.formats.jobs.jobs_file import read_jobs_file
from tests.backends.processes import (
    PATIENCE_S,
    eventually,
    is_gone,
    with_detached_worker,
    worker_in,
)
from tests.cli.running import finish, launcher

EXAMPLE = Path(__file__).parents[2] / "examples/jobs.yaml"


@pytest.fixture
def launch(tmp_path):
    yield from launcher(tmp_path)


def test_the_simplest_file_runs_once_and_says_where_its_log_is(launch, tmp_path):
    status, out, _ = finish(launch([{"name": "a", "command": "echo hello"}]))
    (log,) = tmp_path.glob("shunter-logs/**/*.log")
    assert status == 0
    assert str(log.relative_to(tmp_path)) in out
    assert log.read_text().splitlines().count("hello") == 1


def test_failed_and_unrunnable_jobs_block_nobody(launch):
    jobs = [
        {"name": "huge", "command": "true", "gpus": 3},
        {"name": "typo", "command": "no-such-program"},
        {"name": "fine", "command": "true", "gpus": 2},
    ]
    status, out, err = finish(launch(jobs, "--json", "--cluster", "v100=1x2", "--policy", "fifo"))
    assert status == 1
    assert [(job["state"], job["error"]) for job in json.loads(out)["jobs"]] == [
        ("unrunnable", "needs 3 v100; here: 2"),
        ("failed", "command not found: no-such-program"),
        ("finished", None),
    ]
    assert "lacks 2 v100" in err
    assert "s  huge: unrunnable: needs 3 v100" in err.splitlines()[1]


def test_a_policy_that_raises_ends_the_run_with_a_summary(launch, tmp_path):
    (tmp_path / "bad.py").write_text(
        "from shunter.plugin import Policy\nclass Bad(Policy):\n    plan = lambda *_: 1 / 0"
    )
    (package := tmp_path / "bad-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: bad\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[shunter.policies]\nbad = bad:Bad\n")
    status, out, err = finish(launch([{"name": "a", "command": "true"}], "--policy", "bad"))
    assert (status, "ZeroDivisionError" in err, "1 interrupted" in out) == (1, True, True)


def test_only_kinds_with_a_sample_command_are_sampled(launch, tmp_path):
    note = ["sh", "-c", "echo $SHUNTER_KIND $0 >> calls"]
    kinds = {"v100": {"sample": [*note, "{fraction}"]}, "k80": {}}
    jobs = [{"name": "a", "command": [*note, "whole"], "kinds": kinds}]
    options = "--json", "--policy", "allox", "--cluster", "v100=1x1,k80=1x1"
    status, out, _ = finish(launch(jobs, *options, sample_fractions=[0.1, 0.2]))
    (job,) = json.loads(out)["jobs"]
    assert (status, list(job["estimates"])) == (0, ["v100"])
    assert (tmp_path / "calls").read_text() == f"v100 0.1\nv100 0.2\n{job['kind']} whole\n"


@pytest.mark.parametrize(
    ("options", "keys", "cause"),
    [
        (["--policy", "srpt"], {}, "can only be simulated"),
        (["--alpha", "2"], {}, "--alpha must be from 0 to 1"),
        (["--fairness", "nan"], {}, "--fairness must be from 0 to 1"),
        ([], {"slots": [{"name": "all", "cores": 4096, "count": 2}]}, "need 8192 cores"),
    ],
)
def test_bad_input_gets_one_line_and_runs_nothing(launch, tmp_path, options, keys, cause):
    status, _, err = finish(launch([{"name": "a", "command": "true"}], *options, **keys))
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err
    assert not (tmp_path / "shunter-logs").exists()


@pytest.mark.parametrize(("number", "expected"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_ends_whole_trees_even_with_nobody_reading(launch, tmp_path, number, expected):
    process = launch([{"name": "a", "command": with_detached_worker(obeys_term=True)}])
    worker = worker_in(tmp_path)
    process.stdout.close()
    process.stderr.close()
    process.send_signal(number)
    assert process.wait(PATIENCE_S) == expected
    assert is_gone(worker)
    assert (tmp_path / "warned").exists()


def test_a_second_ctrl_c_cuts_the_grace_short(launch, tmp_path):
    command = with_detached_worker(obeys_term=False)
    process = launch([{"name": "a", "command": command, "grace": "10m"}])
    worker = worker_in(tmp_path)
    process.send_signal(signal.SIGINT)
    eventually((tmp_path / "warned").exists)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    status, out, _ = finish(process)
    assert status == 130
    assert "1 interrupted" in out
    assert is_gone(worker)


def test_killing_the_scheduler_leaves_no_orphans(launch, tmp_path):
    process = launch([{"name": "a", "command": with_detached_worker(obeys_term=True)}])
    worker = worker_in(tmp_path)
    assert list(tmp_path.glob("tmp/*/runs"))
    process.kill()
    eventually(lambda: is_gone(worker))
    assert (tmp_path / "warned").exists()
    eventually(lambda: not list(tmp_path.glob("tmp/*")))


def test_a_failed_job_uses_its_retries_and_goes_by_its_name(launch, tmp_path):
    command = ["sh", "-c", "echo $SHUNTER_JOB_ID >>tries; [ $(wc -l <tries) = 2 ]"]
    status, out, _ = finish(launch([{"name": "7_1", "command": command, "retries": 3}], "--json"))
    assert (status, len(json.loads(out)["jobs"][0]["stays"])) == (0, 2)
    assert (tmp_path / "tries").read_text() == "7_1\n7_1\n"


def test_the_table_gives_reasons_and_keeps_names_as_text(launch):
    name = "[/red]\x1b]0;x\a"
    jobs = [{"name": name, "command": "true"}, {"name": "b", "command": "true"}]
    screen, terminal = pty.openpty()
    process = launch(jobs, "--cluster", "cpu=1x1", "--policy", "fifo", output=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while received := os.read(screen, 4096):
            shown += received
    os.close(screen)
    assert process.wait(PATIENCE_S) == 0
    assert b"needs 1 cpu, none free" in shown
    assert rb"[/red]\x1b]0;x\x07" in shown
    assert b"\x1b]0;" not in shown


def test_the_example_trains(launch):
    listed = (job for _, job in read_jobs_file(EXAMPLE).jobs if job.name == "small-net")
    small = Launch(next(listed).on("sse", "cpu"))
    jobs = [{"name": "a", "command": small.arguments(0.2), "workdir": str(small.workdir)}]
    _, out, _ = finish(launch(jobs, "--json"))
    lines = Path(json.loads(out)["jobs"][0]["log"]).read_text().splitlines()
    first, second = (float(line.split()[-1]) for line in lines if line.startswith("step"))
    assert second < first
