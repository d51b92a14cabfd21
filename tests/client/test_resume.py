"""The real libraries, stopped at every point of a training. Each run is a call in this process."""

import os
import signal
import sys
import time
from functools import partial
from typing import NamedTuple

import pytest

from shunter import client
from shunter.client._reporter import ProgressReporter
from shunter.client._resume import job, training
from tests.pytorch import ABSENT, needs_torch

if not ABSENT:
    from tests.client import trainings

pytestmark = [
    needs_torch,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]
LIBRARIES = ["trainer", "lightning", "accelerate"]
STEP_ENDS = [2, 4, 5, 7, 9, 10]
"""In batches."""


class Killed(BaseException):
    pass


class Run(NamedTuple):
    result: object
    marks: list[str]
    reports: list[str]

    @property
    def batches(self):
        return self.marks.count("batch")


def stop():
    signal.raise_signal(signal.SIGTERM)


def kill(*_):
    raise Killed


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`then` happens at the mark that `at` names, such as the third "batch"."""

    def run(library, name="1", restarts=0, at=None, then=stop, env=None, **settings):
        marks, reports = [], tmp_path / "reports"

        def mark(word):
            marks.append(word)
            if at == (word, marks.count(word)):
                then()

        reports.write_text("")
        with monkeypatch.context() as patch:
            patch.setattr(training, "this_process", ProgressReporter(str(reports)))
            patch.setattr(job, "_trainings", job.Counter())
            given = {"SHUNTER_JOB_ID": name, "SHUNTER_RESTART_COUNT": str(restarts)}
            patch.setattr(os, "environ", outside | (given if env is None else env))
            try:
                result = getattr(trainings, library)(tmp_path / "out", mark, **settings)
            except SystemExit as exit:
                result = exit.code
            except Killed:
                result = Killed
        return Run(result, marks, reports.read_text().splitlines())

    prefixes = "SHUNTER_", "SLURM_", "KUBERNETES_"
    outside = {name: it for name, it in os.environ.items() if not name.startswith(prefixes)}
    before = signal.signal(signal.SIGTERM, kill)
    yield run
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("trainer", {}),
        ("trainer", {"max_steps": 5, "eval_strategy": "steps", "eval_steps": 2}),
        ("trainer", {"load_best_model_at_end": True, "save_total_limit": 1}),
        ("trainer", {"save_only_model": True}),
        ("lightning", {}),
        ("lightning", {"package": "pytorch_lightning"}),
        ("lightning", {"max_epochs": -1, "max_steps": 5, "val_check_interval": 2}),
        ("accelerate", {}),
        ("accelerate", {"by_hand": True}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_stopped_in_every_step_it_ends_as_an_unbroken_training_does(run, library, settings):
    whole, marks = run(library, env={}, **settings), []
    ends = [end for end in STEP_ENDS if end <= whole.batches]
    for restarts, end in enumerate(ends):
        part = run(library, restarts=restarts, at=("batch", 1), **settings)
        marks += part.marks
        assert (part.result, part.reports[-1]) == (143, "checkpoint stopping")
        assert marks.count("batch") == end
    last = run(library, restarts=len(ends), **settings)
    assert (last.result, marks + last.marks) == (whole.result, whole.marks)


@pytest.mark.parametrize("library", LIBRARIES)
def test_outside_a_job_and_in_a_sample_it_saves_nothing_and_leaves_signals_alone(
    run, library, tmp_path
):
    for env in ({}, {"SHUNTER_JOB_ID": "1", "SHUNTER_SAMPLE": "0.1"}):
        assert run(library, env=env).batches == trainings.BATCHES
        assert run(library, env=env, at=("batch", 1)).result is Killed
    assert not (tmp_path / "out/_shunter").exists()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_stop_after_training_repeats_no_step_and_cannot_pass_for_the_end(run, library):
    first = run(library, at=("test", 1))
    done = [float(line.split()[1]) for line in first.reports if line.startswith("progress")]
    assert first.result is Killed and done == sorted(done) and 0.99 < done[-1] < 1
    second = run(library, restarts=1)
    assert (second.marks, second.result) == (["test"], run(library, env={}).result)


def test_a_training_that_stopped_early_does_not_go_on(run):
    assert run("lightning", max_epochs=9, patience=1).batches == trainings.BATCHES
    assert run("lightning", restarts=1, max_epochs=9, patience=1).marks == ["test"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_long_evaluation_is_left_and_done_again_with_its_step(run, library, monkeypatch):
    monkeypatch.setattr(training, "_PATIENCE_S", 0.05)
    began_s = time.monotonic()
    first = run(library, at=("evaluation", 1), then=lambda: (stop(), time.sleep(60)))
    assert time.monotonic() - began_s < 60
    assert (first.result, first.reports[-1]) == (143, "checkpoint stopping")
    second, whole = run(library, restarts=1), run(library, env={})
    assert (second.marks, second.result) == (whole.marks[4:], whole.result)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_lost_run_goes_on_from_its_last_whole_save(run, library, monkeypatch):
    def die_in_the_next_save():
        monkeypatch.setattr(trainings.torch, "save", kill)

    real = trainings.torch.save
    first = run(library, every_s=0, at=("batch", 3), then=die_in_the_next_save)
    assert first.result is Killed and first.reports.count("checkpoint") == 1
    saved_at = float(first.reports[first.reports.index("checkpoint") - 1].split()[1])
    assert saved_at == pytest.approx(0.2, abs=0.04)
    monkeypatch.setattr(trainings.torch, "save", real)
    second = run(library, restarts=1)
    assert (second.batches, second.result) == (8, run(library, env={}).result)


@pytest.mark.parametrize("library", LIBRARIES)
def test_jobs_that_share_a_folder_resume_only_from_their_own_saves(run, library):
    run(library, "1_0", at=("batch", 1))
    assert run(library, "1_1", restarts=1).batches == 10
    assert run(library, "1_0", restarts=1).batches == 8


def test_what_an_earlier_job_with_the_same_id_left_is_never_used(run, monkeypatch):
    train = partial(run, "accelerate")
    train()
    assert train(at=("batch", 1), then=kill).batches == 1
    assert train(restarts=1).batches == 10
    assert train(restarts=1).batches == 10
    monkeypatch.setattr(sys, "argv", [*sys.argv, "--seed=2"])
    assert train(restarts=2).batches == 10


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"SLURM_JOB_ID": "7"}, {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}),
        ({"SHUNTER_JOB_ID": "a/pod"}, {"SHUNTER_JOB_ID": "a/pod"}),
    ],
    ids=["sbatch", "pod"],
)
def test_a_job_that_was_not_submitted_to_shunter_resumes(run, first, second):
    assert run("accelerate", env=first, at=("batch", 1)).result == 143
    assert run("accelerate", env=second).batches == 8


def test_a_pod_without_a_name_is_told(run):
    with pytest.warns(UserWarning, match="sets no SHUNTER_JOB_ID"):
        run("accelerate", env={"KUBERNETES_SERVICE_HOST": "set"})


def test_trainings_in_turn_keep_apart(run, monkeypatch):
    def both(folder, mark):
        return trainings.accelerate(folder, mark), trainings.accelerate(folder, mark)

    monkeypatch.setattr(trainings, "both", both, raising=False)
    assert run("both", at=("batch", 11)).batches == 12
    assert run("both", restarts=1).batches == 8


def test_anything_but_a_trainer_is_refused():
    with pytest.raises(TypeError, match="not dict"):
        client.resume({})


def test_lightning_is_left_alone_where_it_would_pickle_the_trainer(monkeypatch, tmp_path):
    from lightning import Trainer

    monkeypatch.setenv("SHUNTER_JOB_ID", "1")
    trainer = Trainer(accelerator="cpu", strategy="ddp_spawn", default_root_dir=tmp_path)
    with pytest.warns(UserWarning, match="will not resume"):
        client.resume(trainer)
    assert trainer.fit.__func__ is Trainer.fit
