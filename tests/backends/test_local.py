import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shunter.backends.launch import ArrayTask
from shunter.backends.local.logs import LogFolder, new_log_folder
from shunter.formats.jobs.description import Recipient
from shunter.model.commands import Stop
from shunter.model.errors import InputError
from shunter.model.events import Outcome, RunEnded, RunProgressed
from tests.backends.processes import eventually, is_gone, with_detached_worker, worker_in
from tests.backends.rigs import LastingRig, LocalRig

SHOW = [
    sys.executable,
    "-Sc",
    "import json, os; print(json.dumps([dict(os.environ), sorted(os.sched_getaffinity(0))]))",
]


@pytest.fixture
def rig(tmp_path):
    rig = LocalRig(tmp_path)
    yield rig
    rig.backend.close()


def test_a_gpu_run_sees_its_own_gpus_and_nothing_of_an_outer_run(rig, monkeypatch):
    monkeypatch.setenv("SHUNTER_SAMPLE", "0.5")
    start = rig.start(SHOW, job="a b", devices=(1, 0), batch_size=64, extra_env={"OWN": "1"})
    rig.end()
    env, cores = json.loads(rig.output(start))
    assert env["SHUNTER_GPU_UUIDS"] == "GPU-b,GPU-a"
    assert [env[f"SHUNTER_{name}"] for name in ("JOB_ID", "KIND", "DEVICES", "BATCH_SIZE")] == [
        "a b",
        "h100",
        "2",
        "64",
    ]
    assert env["OWN"] == "1"
    assert "SHUNTER_SAMPLE" not in env
    assert set(cores) == os.sched_getaffinity(0)


def test_a_cpu_run_is_pinned_and_sees_no_gpu(rig, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    start = rig.start(["false"], sample_command=SHOW, sample=0.01, devices=(2,))
    rig.end()
    env, cores = json.loads(rig.output(start))
    assert cores == [rig.core]
    assert (env["CUDA_VISIBLE_DEVICES"], env["OMP_NUM_THREADS"]) == ("", "1")
    assert (env["FROM_SLOT"], env["SHUNTER_SAMPLE"]) == ("yes", "0.01")


def test_stays_share_a_log_and_samples_do_not(rig):
    for word, sample in (("first", None), ("trial", 0.01), ("second", None)):
        start = rig.start(["echo", word], sample_command=("echo", word), sample=sample)
        rig.end()
    assert rig.output(start) == "first\nsecond\n"


def test_a_time_limit_counts_earlier_runs(rig):
    rig.start(["sleep", "0.5"], time_limit_s=60, used_s=59.9)
    assert rig.end().error == "exceeded its time limit"


def test_a_missing_folder_is_not_blamed_on_the_command(rig):
    rig.start(["true"], workdir=rig.folder / "absent")
    assert rig.end().error == f"cannot enter {rig.folder / 'absent'}: No such file or directory"


def test_a_log_that_cannot_be_opened_fails_the_run(rig):
    rig.logs.path.write_text("a file where the folder should be")
    rig.start(["true"])
    assert rig.end().outcome is Outcome.FAILED


def test_a_job_that_signals_its_own_group_is_still_reported(rig):
    rig.start(["sh", "-c", "kill -9 0"])
    assert rig.end().error.startswith("killed by signal 9")


@pytest.mark.parametrize("end_supervisor", [psutil.Process.kill, psutil.Process.terminate])
def test_ending_a_supervisor_loses_its_run_and_spares_bystanders(rig, end_supervisor):
    bystander = subprocess.Popen(["sleep", "120"])
    try:
        rig.start(with_detached_worker(obeys_term=True))
        worker = worker_in(rig.folder)
        end_supervisor(worker.parent())
        assert rig.end().outcome is Outcome.LOST
        eventually(lambda: is_gone(worker))
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()


def test_names_stay_inside_the_log_folder_and_apart(tmp_path):
    names = ["../up", "/etc/x", "a/b", "a_b", "a b", "..", "-rf", "é" * 200, "é" * 201]
    paths = {LogFolder(tmp_path).of_job(name) for name in names}
    for path in paths:
        path.touch()
    assert set(tmp_path.iterdir()) == paths
    assert len(paths) == len(names)


def test_each_invocation_gets_a_new_log_folder(tmp_path):
    assert len({new_log_folder(tmp_path / "logs") for _ in range(3)}) == 3
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot keep logs here"):
        new_log_folder(tmp_path / "file")


@pytest.mark.parametrize(("preemptible", "done"), [(True, 0.5), (False, None)])
def test_reports_become_events_and_say_what_a_stopped_job_saved(rig, preemptible, done):
    lines = r"progress 0 time_s=0\nprogress 50%%\nprogress 0.5 time_s=10\n"
    script = f"printf '{lines}' >> \"$SHUNTER_REPORTS\"; exec sleep 120"
    start = rig.start(["sh", "-c", script], preemptible=preemptible)
    assert rig.end() == RunProgressed(start.run_id, 0.5, 0.05)
    rig.backend.send([Stop(start.run_id)])
    assert rig.end() == RunEnded(start.run_id, Outcome.STOPPED, done)
    assert "ignored reports such as 'progress 50%'" in rig.logs.of_run(start).read_text()


def test_a_submitters_environment_replaces_the_schedulers(tmp_path, monkeypatch):
    rig = LastingRig(tmp_path)
    monkeypatch.setenv("OF_THE_SERVICE", "1")
    base_env = {"OWN": "1", "RANK": "3", "SHUNTER_ARRAY_TASK_ID": "9"}
    start = rig.start(SHOW, env=base_env, array=ArrayTask("71", 0, 4))
    rig.end()
    rig.end_all()
    env, _ = json.loads(rig.output(start))
    assert not [name for name in env if name.startswith(("OF_THE", "RANK", "SLURM"))]
    names = "OWN", "SHUNTER_ARRAY_JOB_ID", "SHUNTER_ARRAY_TASK_ID", "SHUNTER_ARRAY_TASK_COUNT"
    assert [env[name] for name in names] == ["1", "71", "0", "4"]


def test_a_run_is_told_of_its_restarts(rig):
    start = rig.start(["printenv", "SHUNTER_RESTART_COUNT"], restarts=1)
    rig.end()
    assert rig.output(start) == "1\n"


@pytest.mark.parametrize(
    ("recipient", "worker_heard"), [(Recipient.TREE, "USR2"), (Recipient.COMMAND, "TERM")]
)
def test_the_stop_signal_goes_to_its_recipient(rig, recipient, worker_heard):
    traps = 'for s in USR2 TERM; do trap "echo $s >$0; exit" $s; done; touch $0-ready'
    loop = f"{traps}; while :; do sleep 0.02; done"
    script = ["sh", "-c", f"sh -c '{loop}' worker & {loop}", "command"]
    start = rig.start(script, signal="USR2", recipient=recipient, grace_s=600)
    eventually(lambda: len(list(rig.folder.glob("*-ready"))) == 2)
    rig.backend.send([Stop(start.run_id)])
    assert rig.end().outcome is Outcome.STOPPED
    heard = [(rig.folder / name).read_text().strip() for name in ("command", "worker")]
    assert heard == ["USR2", worker_heard]


def test_a_log_on_a_full_disk_does_not_fail_the_run(rig):
    rig.start(["true"], log=Path("/dev/full"))
    assert rig.end().outcome is Outcome.COMPLETED
