"""What a real service learns from jobs that nobody has changed."""

import json
import sys
import time
from dataclasses import replace
from random import Random

import pytest

from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.model.events import JobSubmitted
from shunter.model.job import Config, Job
from shunter.model.settings import Settings
from shunter.policy.default import Shunter
from shunter.service.forecast.inputs import capture
from shunter.service.forecast.spans import forecast_all
from tests.api.served import serving
from tests.backends.learning import learn_and_place
from tests.backends.processes import PATIENCE_S, eventually

BAR = """
import os, sys, time
first = int(open("saved").read()) if "--resume" in sys.argv and os.path.exists("saved") else 0
for step in range(first + 1, 2001):
    time.sleep(0.01)
    open("saved.new", "w").write(str(step)), os.replace("saved.new", "saved")
    if step % 5 == 0:
        print(f"step {step}/2000", file=sys.stderr)
"""


@pytest.fixture
def served():
    with serving(cluster="a100=1x1", min_run="0s", restart_cost="0s") as served:
        (served.folder / "train.py").write_text(BAR)
        yield served


def submit(served, *words, **fields):
    return served.client.submit([*map(str, words)], workdir=served.folder, **fields)["id"]


def await_done(served, job, least):
    eventually(lambda: (served.client.status(job)["done"] or 0) >= least)


def forecast(served, job):
    eventually(lambda: served.client.why(job)["forecast"]["finish"])
    return served.client.why(job)["forecast"]


@pytest.mark.slow
def test_two_scripts_are_placed_rightly_even_after_a_restart():
    with serving(cluster="rtx3090=1x1,h100=1x1") as served:
        (served.folder / "gains.sh").write_text("[ $SHUNTER_KIND = h100 ] && sleep 0.5 || sleep 2")
        (served.folder / "flat.sh").write_text("sleep 1")
        seeds = iter(range(100))

        def start(script):
            seed = next(seeds)
            return submit(served, "sh", f"{script}.sh", "--seed", seed, f"--out=runs/{seed}")

        def restart():
            served.process.terminate(), served.process.wait(PATIENCE_S), served.start()

        learn_and_place(
            start, lambda job: served.client.wait(job, PATIENCE_S)["kind"], "h100", restart
        )
        shown = served.ok("status", start("gains"))
        assert "taken for    gains.sh in " in shown and "on rtx3090 (1 run)" in shown


@pytest.mark.parametrize("files", [{}, {"error_output": "errors.txt"}])
def test_a_running_jobs_log_gives_its_forecast(served, files):
    job = submit(served, sys.executable, "train.py", **files)
    await_done(served, job, 0.1)
    assert 12 < forecast(served, job)["finish"]["likely_s"] - time.time() < 60


def test_a_pattern_reads_what_nothing_else_does(served):
    loop = 'for i in $(seq 500); do echo "played $i, won 3"; sleep 0.05; done'
    job = served.ok(
        "submit", "--id-only", "--progress-pattern", "played {done}{total=500}", "sh", "-c", loop
    )
    await_done(served, job, 0.02)
    assert "give {done}" in served.run("submit", "--progress-pattern", r"(\d+)", "true")[2]


def test_a_log_never_makes_a_stopped_job_finished(served):
    loop = "trap 'exit 0' TERM; for i in $(seq 10); do echo step $i/10 .; sleep 0.2; done"
    loop += "; sleep 60 & wait"
    job = submit(served, "sh", "-c", loop, preemptible=True)
    await_done(served, job, 0.99)
    served.client.hold(job)
    eventually(lambda: served.client.status(job)["state"] == "held")
    assert served.client.status(job)["done"] < 1


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.slow
def test_a_job_that_starts_over_is_told_so_and_yields_only_to_a_priority(served, resumes):
    job = submit(served, sys.executable, "train.py", *["--resume"] * resumes, preemptible=True)
    await_done(served, job, 0.15)
    served.client.wait(submit(served, "true", priority=1), PATIENCE_S)
    eventually(lambda: served.client.status(job)["runs"] == 2)
    if resumes:
        await_done(served, job, 0.3)
        assert not served.client.status(job)["warning"]
        return
    eventually(lambda: "from zero" in served.ok("queue", "--no-forecast"))
    served.process.terminate(), served.process.wait(PATIENCE_S), served.start()
    assert "from zero" in json.loads(served.ok("status", "--json", job))["warning"]
    served.client.wait(submit(served, "true", priority=1), PATIENCE_S)
    assert served.client.status(job)["preemptions"] == 2


def test_an_unlike_job_says_nothing_of_the_next(served):
    served.client.wait(submit(served, "echo", "hello"), PATIENCE_S)
    *_, third = (submit(served, "sleep", 60, time_limit_s=4 * 3600) for _ in range(3))
    assert forecast(served, third)["start"]["likely_s"] - time.time() == pytest.approx(
        8 * 3600, 0.1
    )


@pytest.mark.parametrize("short_jobs", [0, 3])
def test_a_job_behind_a_reservation_is_forecast_to_start_after_it(short_jobs):
    with serving(cluster="a100=1x4") as served:
        for _ in range(short_jobs):
            served.client.wait(submit(served, "true"), PATIENCE_S)
        _, wide, small = (
            served.ok("submit", "--id-only", "--gpus", gpus, "--time", limit, "sleep", "900")
            for gpus, limit in (("2", "15m"), ("4", "1h"), ("1", "1h"))
        )
        assert forecast(served, small)["start"]["likely_s"] - time.time() > 60
        assert f"would delay {wide}" in served.ok("why", small)


def test_a_job_that_waits_for_a_reason_is_not_forecast_to_start_now():
    cluster, chance, starts_in_s = read_cluster("a100=1x4"), Random(0), []
    for _ in range(100):
        estimator = Estimator(cluster, Settings())
        engine = Engine(cluster, Shunter, estimator)
        for name, devices in (("running", 2), ("wide", 4), ("small", 1)):
            limit_s = 900 if name == "running" else chance.choice([None, 600, 1200, 3600])
            job = Job(name, 0, (Config("a100", (devices,)),), name=name, time_limit_s=limit_s)
            for earlier in range(chance.choice([0, 1, 3])):
                estimator.finished(replace(job, id=str(earlier)), chance.choice([5, 100, 800]))
            wake_s = engine.step(0, [JobSubmitted(job)]).wake_s
        if engine.reason("small") and (now_s := chance.uniform(0, 200)) < wake_s:
            inputs = capture(
                engine.ledger, estimator, Shunter, engine.snapshot()._replace(now_s=now_s)
            )
            starts_in_s.append(forecast_all(inputs)["small"].start.early_s - now_s)
    assert len(starts_in_s) > 10 and min(starts_in_s) > 0
