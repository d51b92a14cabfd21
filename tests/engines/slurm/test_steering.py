"""What Shunter decides, Slurm carries out; and what is not Shunter's, it leaves alone."""

import json
import sys

import pytest

from tests.backends.processes import eventually
from tests.engines.slurm.site import HOSTILE, OTHER_USER, STEER, USER, opt_in, until

RACK = ("--nodes=2", "--gres=gpu:4")


def listed(service) -> dict[str, dict]:
    """By Slurm's id."""
    done = service.run("queue", "--json")
    assert not done.returncode, done.stderr
    return {job["site_id"]: job for job in json.loads(done.stdout)["jobs"]}


def await_listed(site, service, *job_ids) -> dict[str, dict]:
    jobs = {}
    site.await_that(lambda: jobs.update(listed(service)) or jobs.keys() >= set(job_ids))
    return jobs


def test_a_job_on_two_nodes_lands_where_shunter_chose(site):
    script = "srun sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES'"
    shape = ("--nodes=2", "--gres=gpu:2")
    unsteered = site.sbatch(script, *shape)
    site.await_state("COMPLETED", unsteered)
    assert sorted(site.output(unsteered)) == ["n1 0,1", "n2 0,1"]

    site.serve(*STEER)
    steered = site.sbatch(script, *shape, *opt_in("kinds=v100"))
    site.await_state("COMPLETED", steered)
    assert sorted(site.output(steered)) == ["n3 0,1", "n4 0,1"]
    assert site.job(steered)["required_nodes"] == "n3,n4"


def test_a_preempted_job_resumes_on_another_type(site):
    filler = site.sbatch(until("filler"), "--nodes=2", "--gres=gpu:v100:4", user=OTHER_USER)
    site.await_state("RUNNING", filler)
    site.serve(*STEER)
    script = f"""
        trap 'echo saved; exit 0' USR1
        echo on $SLURM_JOB_NODELIST after ${{SLURM_RESTART_COUNT:-0}}
        {until("low")}
    """
    options = opt_in(
        "preemptible", "priority=-1", "kinds=a100,v100", "signal=USR1", begin="2099-01-01"
    )
    low = site.sbatch(script, "--nodes=2", "--gres=gpu:a100:4", *options)
    site.await_that(lambda: site.output(low))
    high = site.sbatch(until("high"), *RACK, *opt_in("kinds=a100"), user=OTHER_USER)
    site.await_state("RUNNING", high)

    site.finish("filler")
    site.await_state("RUNNING", low)
    assert site.job(low)["gres_detail"] == ["gpu:v100:4(IDX:0-3)"] * 2
    site.finish("low")
    site.await_state("COMPLETED", low)
    said = [line for line in site.output(low) if "signal" not in line]
    assert said == ["on n[1-2] after 0", "saved", "on n[3-4] after 1"]


SAVER = """
import multiprocessing, signal, sys, time
worker = multiprocessing.Process(target=time.sleep, args=(120,), daemon=True)
worker.start()
told = []
signal.signal(signal.SIGUSR1, lambda *_: told.append(1))
print("ready", flush=True)
while not told:
    time.sleep(0.01)
time.sleep(0.5)
print("saved", "whole" if worker.is_alive() and len(told) == 1 else "alone", flush=True)
"""


def test_a_signal_reaches_the_program_under_srun_and_spares_its_shell(site):
    (site.folder / "saver.py").write_text(SAVER)
    site.serve(*STEER)
    options = opt_in("preemptible", "priority=-1", "signal=USR1")
    low = site.sbatch(
        f"srun {sys.executable} saver.py", "--gres=gpu:4", "-w", "n1", *options, user="root"
    )
    site.await_that(lambda: site.output(low))
    site.await_state("COMPLETED", site.sbatch("true", "--gres=gpu:4", "-w", "n1", *opt_in()))
    assert site.output(low)[1].startswith("saved")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_submitted_jobs_signal_goes_only_to_the_program_that_can_save(site, nodes):
    (site.folder / "saver.py").write_text(SAVER)
    service, script = site.serve(*STEER), f"{sys.executable} saver.py | tee log; echo went on"
    flags = f"--gpus=a100:{4 * nodes}", "--preemptible", "--signal=USR1"
    job = service.run("submit", "--id-only", *flags, "sh", "-c", script).stdout.strip()
    site.await_that(lambda: service.run("logs", job).stdout.count("ready") == nodes)
    service.run("hold", job)
    site.await_that(lambda: not site.queue())
    said = service.run("logs", job).stdout
    assert (said.count("saved whole"), "went on" in said) == (nodes, False)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_submitted_script_that_calls_srun_starts_once_and_its_tasks_save(site, nodes):
    (site.folder / "saver.py").write_text(SAVER.replace("SIGUSR1", "SIGTERM"))
    head = f"#!/bin/sh\n#SBATCH --requeue --nodes={nodes} --ntasks-per-node=1 --gres=gpu:a100:4\n"
    (site.folder / "job.sh").write_text(f"{head}echo began\nsrun {sys.executable} saver.py\n")
    service = site.serve(*STEER)
    job = service.run("submit", "--id-only", "job.sh").stdout.strip()
    site.await_that(lambda: service.run("logs", job).stdout.count("ready") == nodes)
    service.run("hold", job)
    site.await_that(lambda: not site.queue())
    said = service.run("logs", job).stdout
    assert (said.count("began"), said.count("saved")) == (1, nodes)


def test_a_submitted_script_is_warned_before_its_time_limit(site):
    (site.folder / "saver.py").write_text(SAVER)
    head = "#!/bin/sh\n#SBATCH --gres=gpu:1 --time=10:03 --signal=USR1@600\n"
    (site.folder / "job.sh").write_text(f"{head}{sys.executable} saver.py\n")
    service = site.serve(*STEER)
    job = service.run("submit", "--id-only", "job.sh").stdout.strip()
    assert service.run("wait", job).returncode == 0
    assert "saved whole" in service.run("logs", job).stdout


def test_shadow_mode_advises_and_changes_nothing(site):
    running = site.sbatch(until("running"), "--nodes=2", "--gres=gpu:a100:4", "--time=10")
    site.await_state("RUNNING", running)
    blocked = site.sbatch("true", "--gres=gpu:a100:1")
    parked = site.sbatch("true", "--gres=gpu:1", *opt_in())
    before = site.job(parked)

    service = site.serve(user=OTHER_USER)
    jobs = await_listed(site, service, running, blocked, parked)
    assert jobs[running]["state"] == "running"
    site.await_that(lambda: "a100" in listed(service)[blocked]["reason_words"])
    service.run("cancel", jobs[running]["id"])
    assert service.run("submit", "--gpus=1", "--", "true").returncode
    site.finish("running")
    site.await_state("COMPLETED", running, blocked)
    site.await_that(lambda: blocked not in listed(service))

    assert site.calls.changes() == []
    after = site.job(parked)
    for field in ("job_state", "comment", "start_time", "required_nodes", "tres_per_node"):
        assert after[field] == before[field]


def test_holds_by_owners_and_administrators_are_never_lifted(site):
    held = {
        site.sbatch("true", "--gres=gpu:1", "--hold", *opt_in()): "JobHeldUser",
        site.sbatch("true", "--gres=gpu:1", "--hold"): "JobHeldUser",
        (by_admin := site.sbatch("true", "--gres=gpu:1", *opt_in())): "JobHeldAdmin",
    }
    site.run("scontrol", "hold", by_admin)
    # The worst moment: Shunter has read that it is not held, and is about to release it.
    raced = site.sbatch("true", "--gres=gpu:1", *opt_in())

    def hold_at_the_release(step):
        if step.side == "before" and f"JobId={raced} StartTime=now" in step.call:
            site.run("scontrol", "hold", raced, user=USER)
            held[raced] = "JobHeldUser"

    def reasons():
        return {job: site.run("squeue", "-h", "--format=%r", "-j", job).strip() for job in held}

    site.calls.pause_for(hold_at_the_release)
    service = site.serve(*STEER)
    site.await_that(lambda: raced in held)
    site.calls.pause_for(lambda step: None)
    site.await_state("COMPLETED", site.sbatch("true", "--gres=gpu:1", *opt_in()))
    assert reasons() == held

    site.run("scontrol", "release", by_admin)
    site.await_state("COMPLETED", by_admin)
    del held[by_admin]
    service.kill()
    site.calls.stop_pausing()
    site.shunter("hand-back")
    site.await_state("COMPLETED", site.sbatch("true", "--gres=gpu:1"))
    assert reasons() == held


def test_names_and_comments_stay_text(site):
    named = [
        site.sbatch(until("all"), "--gres=gpu:1", f"--job-name={name}", *opt_in())
        for name in HOSTILE
    ]
    bystander = site.sbatch("true", "--gres=gpu:1", "--hold", user=OTHER_USER)
    forged = f"; placed ReqNodeList=n1 JobId={bystander} Priority=9"
    commented = [site.sbatch("true", "--gres=gpu:1", *opt_in(text)) for text in (*HOSTILE, forged)]
    service = site.serve(*STEER)
    site.await_state("RUNNING", *named)
    assert set(named) <= listed(service).keys() <= {*named, *commented, bystander}
    assert "\x1b" not in service.run("queue").stdout
    assert [site.job(job)["name"] for job in named] == list(HOSTILE)
    site.finish("all")
    site.await_state("COMPLETED", *named, *commented)
    assert site.job(bystander)["state_reason"] == "JobHeldUser"
    assert not list(site.daemons.folder.rglob("pwned"))


@pytest.mark.parametrize("user", ["root", USER])
def test_a_submitted_job_runs_in_slurm_as_its_user(site, user):
    service = site.serve(*STEER, user=user)
    script = 'id -un; echo "$SLURM_JOB_NODELIST" "$0"; exit 3'
    done = service.run("submit", "--gpus=v100:8", "--json", "--", "sh", "-c", script, HOSTILE[0])
    assert not done.returncode, done.stderr
    job = json.loads(done.stdout)["id"]
    assert service.run("wait", job).returncode == 3
    assert {user, f"n[3-4] {HOSTILE[0]}"} <= set(service.run("logs", job).stdout.splitlines())


def test_a_slurm_script_runs_as_it_was_submitted_with_its_array_and_its_tasks(site):
    service, script = site.serve(*STEER), site.folder / "job.sh"
    head = "#!/bin/sh\n#SBATCH --array=3-4 --ntasks=2 --gres=gpu:1 -o %A-%a.out\n"
    script.write_text(f'{head}srun echo "kept $SLURM_ARRAY_TASK_ID $(dirname "$0")"\n')
    job = service.run("submit", "--id-only", "--hold", "job.sh").stdout.strip()
    script.write_text(f"{head}echo edited\n")
    service.run("release", job)
    assert service.run("wait", job).returncode == 0
    assert service.run("logs", f"{job}_4").stdout.splitlines() == [f"kept 4 {site.folder}"] * 2
    eventually(lambda: not list(site.folder.glob(".shunter-*")))
