"""The service with real processes."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from benchmarks.service_faults import Promise, judge, trial
from shunter.cli.serving.setup import setup_of
from shunter.formats.config.service_file import read_service_config
from shunter.formats.config.service_options import ServiceConfig
from shunter.formats.jobs.description import JobDescription
from shunter.service.errors import Unavailable
from shunter.service.service import Service
from tests.backends.processes import PATIENCE_S, eventually
from tests.service.scripted import ME


def serve(state, cluster="gpu=1x2"):
    config = ServiceConfig(**{"cluster": cluster, "min_run": 0.0})
    return Service(setup_of(config, state), state)


def submit(service, folder, script, **fields):
    fields = {"workdir": str(folder), "env": {"PATH": os.environ["PATH"]}} | fields
    return service.submit(ME, JobDescription(command=["sh", "-c", script], **fields)).id


def ended(service, job_id):
    service.wait(job_id).result(PATIENCE_S)
    return service.status(ME, job_id)[0]


def needs_a_mount_namespace():
    words = ["unshare", "--map-root-user", "--mount", "true"]
    if not shutil.which("unshare") or subprocess.run(words).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a mount namespace")


@pytest.mark.slow
def test_faults_at_random_lose_nothing_repeat_nothing_and_leak_nothing():
    needs_a_mount_namespace()
    faults, verdict = trial(20)
    assert len(+Counter(faults)) == 5 and verdict.jobs > 0
    assert verdict[2:] == (0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("marks", "end", "promise", "finding"),
    [
        ("began ended", {}, {}, None),
        ("began began ended", {}, {"preemptible": True}, "resumed"),
        ("began began ended", {}, {"discards": 1}, None),
        ("began began ended", {}, {}, "run_twice"),
        ("began ended began", {}, {"preemptible": True}, "run_twice"),
        ("over began", {"state": "cancelled"}, {"is_cancelled": True}, "run_twice"),
        ("held began ended", {}, {}, "run_twice"),
        ("held released began ended", {}, {}, None),
        ("began", {}, {}, "lost"),
        ("began", {"state": "failed"}, {"lost_supervisor": True}, None),
        ("shared began ended", {}, {}, "shared_devices"),
        ("began ended", {"exit_code": 3}, {}, "wrong_results"),
        ("began ended edited", {}, {}, "wrong_results"),
        ("began ended", {"submit_s": 9, "end_s": 8}, {}, "wrong_results"),
    ],
)
def test_the_judge_of_those_faults_sees_each_violation(marks, end, promise, finding):
    lines, ends = [f"{mark} a" for mark in marks.split()], {"1": {"exit_code": 0} | end}
    verdict = judge([Promise("a", "1", **promise)], lines, ends)._asdict()
    found = {name for name, count in verdict.items() if count} - {"jobs", "resumed"}
    assert found == {finding} - {None, "resumed"} and verdict.get(finding, 1)


def test_an_exit_code_and_a_time_limit_outlast_the_service(tmp_path):
    with serve(tmp_path / "state") as service:
        slow = submit(service, tmp_path, "echo $$ > slow; exec sleep 60", time_limit_s=2)
        quick = submit(service, tmp_path, "until [ -e go ]; do sleep 0.02; done; echo bye; exit 5")
        eventually(lambda: (tmp_path / "slow").exists() and (tmp_path / "slow").read_text())
    (tmp_path / "go").touch()
    eventually(lambda: not psutil.pid_exists(int((tmp_path / "slow").read_text())))
    with serve(tmp_path / "state") as service:
        assert ended(service, quick).exit_code == 5
        assert b"bye\n" in service.read_log(ME, quick).data
        assert "time limit" in ended(service, slow).error


def test_orphans_are_gone_before_a_cancelled_jobs_devices_are_given_away(tmp_path):
    worker = "(setsid sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 60' &)"
    check = "for pid in $(cat pids); do [ ! -e /proc/$pid ] || exit 1; done"
    pids = tmp_path / "pids"
    with serve(tmp_path / "state") as service:
        first = submit(service, tmp_path, f"{worker}; {worker}; sleep 60", devices=2, grace_s=0.3)
        second = submit(service, tmp_path, check, devices=2)
        eventually(lambda: pids.exists() and len(pids.read_text().split()) == 2)
        service.cancel(ME, first)
        assert ended(service, second).exit_code == 0
        assert ended(service, first).state == "cancelled"


def test_a_job_that_says_it_is_done_as_its_time_runs_out_has_finished(tmp_path):
    script = "trap 'echo progress 1 >>$SHUNTER_REPORTS; exit 0' TERM; sleep 60 & wait"
    with serve(tmp_path / "state") as service:
        assert ended(service, submit(service, tmp_path, script, time_limit_s=2)).state == "finished"


def test_a_clean_exit_after_preemption_is_not_taken_for_success(tmp_path):
    saver = """if [ -e saved ]; then echo resumed >> story; exit 0; fi
        trap 'echo saving >> story; touch saved; exit 0' USR1
        touch begun; while :; do sleep 0.02; done"""
    with serve(tmp_path / "state", "gpu=1x1") as service:
        low = submit(service, tmp_path, saver, preemptible=True, signal="USR1", recipient="command")
        eventually((tmp_path / "begun").exists)
        submit(service, tmp_path, "echo urgent >> story", priority=1)
        view = ended(service, low)
    assert (view.state, view.preemptions) == ("finished", 1)
    assert (tmp_path / "story").read_text().split() == ["saving", "urgent", "resumed"]


def fill_the_disk(disk):
    """Runs in a mount namespace of its own, where `disk` is small."""
    state, marks = disk / "state", disk.parent / "marks"
    script = "until [ -e go ]; do sleep 0.02; done; echo $SHUNTER_JOB_ID >> marks"
    with serve(state) as service:
        accepted = [submit(service, disk.parent, script) for _ in range(6)]
        with pytest.raises(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        with pytest.raises(Unavailable, match=r"not accepted.*full"):
            while True:
                accepted.append(submit(service, disk.parent, script))
        assert ended(service, service.cancel(ME, accepted.pop(2)).changed[0]).state == "cancelled"
    with serve(state) as service:
        with pytest.raises(Unavailable, match="full"):
            submit(service, disk.parent, script)
        (disk.parent / "go").touch()
        assert {ended(service, job).state for job in accepted} == {"finished"}
        (disk / "filler").unlink()
        assert ended(service, submit(service, disk.parent, "true")).state == "finished"
    assert sorted(marks.read_text().split()) == sorted(accepted)


def flood_the_log(disk, **files):
    """Likewise."""
    with serve(disk / "state") as service:
        endless = "yes | head -c 100M; touch flooded; echo last words; exec yes last words"
        flood = submit(service, disk.parent, f"{{ {endless}; }} >&2", **files)
        eventually((disk.parent / "flooded").exists)
        other = ended(service, submit(service, disk.parent, "seq 100000"))
        assert (other.state, service.health().ready) == ("finished", True)
        assert b"\n99999\n100000\n[shunter] finished" in service.read_log(ME, other.id).data
        service.cancel(ME, flood)
        assert ended(service, flood).state == "cancelled"
    log = Path(*files.values() or [disk / "state" / "logs" / f"{flood}.log"]).read_bytes()
    assert b"[shunter] this log is cut here, because its disk is too full" in log
    assert b"bytes are left out" in log and b"last words" in log[-100:]


def clear_the_disk(disk):
    with serve(disk / "state") as service:
        (disk / "filler").write_bytes(bytes(16 << 20))
        service.wait(submit(service, disk.parent, "seq 30000", array=[*range(25)])).result()
        (disk / "filler").unlink()
        job = ended(service, submit(service, disk.parent, "seq 100000"))
        assert b"cut" not in service.read_log(ME, job.id).data


def flood_its_output(disk):
    flood_the_log(disk, output=str(disk / "slurm.out"))


def flood_its_errors(disk):
    flood_the_log(disk, error_output=str(disk / "slurm.err"))


def flood_many_logs(disk):
    """Likewise."""
    with serve(disk / "state") as service:
        service.wait(
            submit(service, disk.parent, "yes | head -c 30M", array=[*range(100)])
        ).result()
        other = ended(service, submit(service, disk.parent, "seq 100"))
        assert b"\n100\n[shunter] finished" in service.read_log(ME, other.id).data
    # Above the floor, where another user's log may grow.
    assert shutil.disk_usage(disk).free > 13 << 20


@pytest.mark.parametrize(
    ("story", "mib"),
    [
        ("fill_the_disk", 16),
        ("flood_the_log", 32),
        ("flood_many_logs", 32),
        ("flood_its_output", 32),
        ("flood_its_errors", 32),
        ("clear_the_disk", 32),
    ],
)
@pytest.mark.slow
def test_on_a_small_disk(tmp_path, story, mib):
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size={mib}m tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    needs_a_mount_namespace()
    command = [sys.executable, "-m", "tests.service.test_real_jobs", story, disk]
    subprocess.run(
        [*on_small_disk, *command], check=True, timeout=100, cwd=Path(__file__).parents[2]
    )


def test_a_jobs_own_variables_win_over_shunters_and_inherited_ones_do_not(tmp_path):
    both = {"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "64"}
    variables = {"env": both, "extra_env": {"OMP_NUM_THREADS": "3"}}
    with serve(tmp_path / "state") as service:
        script = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS >seen"
        job = JobDescription(
            command=["/bin/sh", "-c", script], workdir=str(tmp_path), cpus=2, **variables
        )
        ended(service, service.submit(ME, job).id)
    assert (tmp_path / "seen").read_text() == "3 2\n"


def test_the_service_applies_and_withdraws_the_routes_of_a_job_that_declares_traffic(tmp_path):
    (tmp_path / "cluster.yaml").write_text(
        "nodes: [{names: 'a,b', kind: gpu, devices: 1}]\n"
        "fabric: {leaves: 2, spines: 1, link_gbps: 100}\n"
    )
    (tmp_path / "service.yaml").write_text(
        "cluster: cluster.yaml\nrouting: vclos\nnetwork:\n"
        "  addresses: {a: 10.0.0.1, b: 10.0.1.1}\n"
        """  route_command: [sh, -c, 'echo $0 $3 >>rules', '{switch}']\n"""
    )
    state = tmp_path / "state"
    with Service(setup_of(read_service_config(tmp_path / "service.yaml"), state), state) as service:
        script = "cp rules seen-$PET_NODE_RANK"
        job = submit(service, tmp_path, script, devices=2, iteration_ms=200, comm_ms="80")
        assert ended(service, job).exit_code == 0
    applied = ["leaf0 del", "leaf0 add", "leaf1 del", "leaf1 add"]
    for rank in range(2):
        assert (tmp_path / f"seen-{rank}").read_text().splitlines() == applied
    assert (tmp_path / "rules").read_text().splitlines() == [*applied, "leaf1 del", "leaf0 del"]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
