"""The jobs of `shunter submit` run without the service too, once, and it hears of that."""

import shutil
import time
from itertools import count

import pytest

from shunter.remote import Client
from tests.backends.processes import PATIENCE_S, eventually
from tests.engines.slurm.abandonment import QUICK, abandon_submitted, quick_slurm
from tests.engines.slurm.site import STEER, opt_in, until


@pytest.fixture
def site(site_on):
    site = site_on(quick_slurm())
    yield site
    for service in site.services:
        print(service.log.read_text()[-4000:])
    assert [each.logged("error") for each in site.services if each.logged("error")] == []


def submit(site, script, **fields):
    site.services[-1].await_logged("surveyed")
    with Client(site.services[-1].state) as client:
        return client.submit(["sh", "-c", script], workdir=str(site.folder), **fields)["id"]


def ended(site, job):
    with Client(site.services[-1].state) as client:
        client.wait(job, PATIENCE_S)
        return client.status(job)


def fill(site):
    filler = site.sbatch(until("filler"), "--nodes=4", "--gres=gpu:4")
    site.await_state("RUNNING", filler)
    return filler


def standbys(site):
    rows = (row.split() for row in site.run("squeue", "-h", "--format=%i %j %k").splitlines())
    return {
        name.removeprefix("shunter-"): job for job, name, *comment in rows if "standby" in comment
    }


def said(site):
    return path.read_text().split() if (path := site.folder / "said").exists() else []


@pytest.mark.parametrize("seed", [0, 1])
def test_every_job_finishes_once_whenever_the_service_dies(site, seed):
    assert abandon_submitted(site, seed).wrong == []


def test_a_preempted_job_finishes_once_after_whichever_change_the_service_dies(site):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2-4]", "--gres=gpu:4"))
    for changes in count(1):
        service, name, made = site.serve(*QUICK), f"low-{changes}", []
        script = f"trap 'exit 0' TERM; echo start >>said; {until(name)}; echo end >>said"
        low = submit(site, script, devices=4, preemptible=True, priority=-1)
        site.await_that(lambda: said(site))

        def kill(step, service=service, made=made, changes=changes):
            made += [step.call] * (step.side == "after")
            if len(made) == changes:
                service.kill()

        urgent = site.sbatch(until(name), "--gres=gpu:4", *opt_in())
        site.calls.pause_for(kill)
        site.await_that(lambda: service.process.poll() or site.state(urgent) == "RUNNING")  # noqa: B023
        if service.process.poll() is None:
            break
        site.calls.stop_pausing()
        site.finish(name)
        site.await_that(lambda: "end" in said(site) and len(site.queue()) == 1)
        again = site.serve(*QUICK, state=service.state)
        assert (ended(site, low)["state"], said(site).count("end")) == ("finished", 1), made
        again.kill(), (site.folder / "said").unlink()
    assert changes > 3


def test_a_task_is_not_told_an_array_id_that_names_one_of_slurms_jobs(site):
    site.serve(*STEER)
    array = submit(site, "echo $SLURM_ARRAY_JOB_ID >>said", array=[0], slurm_env={})
    ended(site, array)
    assert said(site) == [str(10**9 + int(array))]


def test_slurm_is_given_each_jobs_kinds_and_dependencies_and_no_job_that_is_not_to_run(site):
    fill(site)
    service = site.serve(*QUICK)
    fails = submit(site, "echo $SLURMD_NODENAME >>said; exit 3", kinds={"v100": {}})
    after = {"condition": "afternotok", "job": fails}
    mends = submit(site, "sleep 1; echo mends >>said", dependencies=[after], name="twins")
    twin = submit(site, "echo twin >>said", name="twins", singleton=True)
    doomed = submit(site, "echo doomed >>said", dependencies=[after | {"condition": "afterok"}])
    held = submit(site, "echo held >>said", hold=True)
    submit(site, "echo early >>said", dependencies=[{"condition": "afterany", "job": held}])
    service.run("cancel", submit(site, "echo cancelled >>said"))
    site.await_that(lambda: set(standbys(site)) == {fails, mends, twin, doomed})
    assert site.field(standbys(site)[twin], "tres-per-node").endswith("gpu:1")
    service.kill()
    site.finish("filler")
    site.await_that(lambda: "twin" in said(site))
    site.serve(*QUICK, state=service.state)
    states = [ended(site, job)["state"] for job in (fails, mends, twin, doomed)]
    assert states == ["failed", "finished", "finished", "cancelled"]
    assert said(site) in (["n3", "mends", "twin"], ["n4", "mends", "twin"])
    site.await_that(lambda: not site.queue())


def test_a_service_that_returns_takes_back_what_waits_and_adopts_what_runs(site):
    fill(site)
    service = site.serve(*QUICK)
    whole = {"kinds": {"a100": {}}, "devices": 8}
    first = submit(site, f"echo first | tee -a said; {until('first')}", **whole)
    second, third = (submit(site, f"echo {word} >>said", **whole) for word in ("second", "third"))
    service.kill()
    site.finish("filler")
    site.await_that(lambda: "first" in said(site))
    site.run("scancel", standbys(site)[third])
    service = site.serve(*QUICK, state=service.state)
    site.await_that(lambda: int(site.field(standbys(site)[second], "EligibleTime")[:4]) > 2090)
    assert "first" in service.run("logs", first).stdout
    assert ended(site, third)["state"] == "cancelled"
    service.run("cancel", first)
    assert [ended(site, job)["state"] for job in (first, second)] == ["cancelled", "finished"]
    assert said(site) == ["first", "first", "second", "second"], "once on each node"


def test_a_job_that_slurm_has_run_and_forgotten_is_not_run_again(site_on):
    site = site_on(quick_slurm(settings={"MinJobAge": "2"}))
    fill(site)
    service = site.serve(*QUICK)
    job = submit(site, "echo ran >>said")
    standby = standbys(site)[job]
    service.kill()
    site.finish("filler")
    site.await_that(
        lambda: standby not in site.run("squeue", "-h", "-t", "all", "-o", "%i").split()
    )
    site.serve(*QUICK, state=service.state)
    assert (ended(site, job)["state"], said(site)) == ("finished", ["ran"])


@pytest.mark.parametrize("lost", [["."], ["store", "journal"]])
def test_a_service_that_has_lost_its_state_gives_slurm_the_jobs(site, lost):
    fill(site)
    service = site.serve(*STEER)
    first = submit(site, "sleep 1; echo first >>said")
    submit(site, "echo second >>said", dependencies=[{"condition": "afterok", "job": first}])
    service.kill()
    for name in lost:
        shutil.rmtree(service.state / name)
    site.serve(*STEER, state=service.state)
    site.finish("filler")
    site.await_that(lambda: said(site) == ["first", "second"])


def after(condition, job):
    return [{"condition": condition, "job": job}]


def is_forgotten(site, job):
    return f"shunter-{job}" not in site.run("squeue", "-h", "-t", "all", "-o", "%j").split()


def test_a_dependant_that_slurm_has_started_outlives_the_news_that_its_forerunner_is_lost(site_on):
    site = site_on(quick_slurm(settings={"MinJobAge": "2", "JobCompType": "jobcomp/none"}))
    service = site.serve(*QUICK)
    first = submit(site, until("first"))
    second = submit(
        site, f"echo ran >>said; {until('second')}", dependencies=after("afterok", first)
    )
    service.kill()
    site.await_that(lambda: "afterok" in site.field(standbys(site)[second], "Dependency"))
    site.finish("first")
    site.await_that(lambda: said(site) and is_forgotten(site, first))
    site.serve(*QUICK, state=service.state)
    assert ended(site, first)["state"] == "failed"
    site.finish("second")
    assert (ended(site, second)["state"], said(site)) == ("finished", ["ran"])


def test_afterok_is_not_taken_to_be_met_by_a_job_that_slurm_has_forgotten(site_on):
    site = site_on(quick_slurm(settings={"MinJobAge": "2"}))
    service = site.serve(*STEER)
    first = submit(site, f"echo first >>said; {until('first')}; exit 1")
    second = submit(site, "true", dependencies=after("afterok", first))
    site.await_that(lambda: said(site))
    service.kill(), site.finish("first")
    site.await_that(lambda: is_forgotten(site, first))
    assert "no job" in site.shunter("hand-back")
    assert second in standbys(site)


def test_what_a_standby_awaits_follows_the_queue(site):
    service = site.serve(*QUICK)
    twins = {"name": "twins", "singleton": True}
    submit(site, f"{until('all')}; sleep 1; echo first >>said", **twins)
    middle = submit(site, "true", **twins)
    last = submit(site, "echo last >>said", **twins)
    lone = submit(site, f"{until('all')}; exit 1", array=[0])
    doomed = submit(site, "echo doomed >>said", dependencies=after("afterok", lone))
    submit(site, "touch tidied", dependencies=after("afterany", doomed))
    before = site.field(standbys(site)[last], "Comment")
    service.run("cancel", middle)
    site.await_that(lambda: site.field(standbys(site)[last], "Comment") != before)
    service.kill()
    site.await_that(lambda: "afterany" in site.field(standbys(site)[last], "Dependency"))
    site.finish("all")
    site.await_that(lambda: not site.queue())
    assert said(site) == ["first", "last"] and (site.folder / "tidied").exists()


def test_hold_and_cancel_answer_once_slurm_could_no_longer_run_the_job(site):
    fill(site)
    site.poll = None
    service = site.serve(*STEER)
    held, array = submit(site, "true"), submit(site, "true", array=[*range(30)])
    assert len(standbys(site)) == 31
    with Client(service.state) as client:
        client.cancel(array), client.hold(held)
    service.kill()
    assert not standbys(site)


def test_slurms_hold_on_a_standby_holds_its_job(site):
    fill(site)
    service = site.serve(*STEER)
    job = submit(site, "echo held >>said")
    site.run("scontrol", "hold", standby := standbys(site)[job])
    site.finish("filler")
    ended(site, submit(site, "echo other >>said"))
    assert "held it in Slurm" in service.run("status", job).stdout
    site.run("scontrol", "release", standby)
    assert (ended(site, job)["state"], said(site)) == ("finished", ["other", "held"])


def test_a_run_whose_signal_was_only_due_when_the_service_died_has_finished(site):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2-4]", "--gres=gpu:4"))
    service = site.serve(*QUICK)
    script = f"trap 'exit 0' TERM; echo start >>said; {until('all')}; echo end >>said"
    lows = [submit(site, script, devices=2, preemptible=True, priority=-1) for _ in range(2)]
    site.await_that(lambda: len(said(site)) == 2)
    site.calls.pause_for(lambda step: "Comment=shunter-run" in step.call and service.kill())
    site.sbatch("true", "--gres=gpu:4", *opt_in())
    site.await_that(service.process.poll)
    site.calls.stop_pausing()
    time.sleep(1)
    site.finish("all")
    site.await_that(lambda: len(site.queue()) == 1)
    site.serve(*QUICK, state=service.state)
    assert ([ended(site, it)["state"] for it in lows], said(site).count("end")) == (
        ["finished"] * 2,
        2,
    )


def finish_before_the_signal(site, service_to_kill=None):
    def finish_first(step):
        if step.side == "before" and "--signal" in step.call:
            site.finish("low")
            eventually(lambda: site.state(step.job) in ("COMPLETED", "FAILED"))
            if service_to_kill:
                service_to_kill.kill()

    site.calls.pause_for(finish_first)


@pytest.mark.parametrize(("status", "service_dies"), [(0, False), (0, True), (3, True)])
def test_a_run_that_ends_just_before_its_signal_does_not_run_again(site, status, service_dies):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2-4]", "--gres=gpu:4"))
    service = site.serve(*QUICK)
    script = f"trap 'exit 0' TERM; echo start >>said; {until('low')}; exit {status}"
    low = submit(site, script, devices=4, preemptible=True, priority=-1)
    site.await_that(lambda: said(site))
    finish_before_the_signal(site, service_dies and service)
    site.await_state("COMPLETED", site.sbatch("true", "--gres=gpu:4", *opt_in()))
    site.await_that(lambda: len(site.queue()) == 1)
    if service_dies:
        site.serve(*QUICK, state=service.state)
    assert (ended(site, low)["exit_code"], said(site)) == (status, ["start"])


def test_a_service_returns_to_a_finished_run_whose_standby_has_run_too(site):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2-4]", "--gres=gpu:4"))
    service = site.serve(*STEER)
    low = submit(
        site, f"echo start >>said; {until('low')}", devices=4, preemptible=True, priority=-1
    )
    site.await_that(lambda: said(site))
    finish_before_the_signal(site, service)
    site.sbatch("true", "--gres=gpu:4", *opt_in())
    site.await_that(service.process.poll)
    site.calls.stop_pausing()
    site.run("scontrol", "update", f"JobId={(standby := standbys(site)[low])}", "StartTime=now")
    site.await_state("COMPLETED", standby)
    site.serve(*STEER, state=service.state)
    assert ended(site, low)["state"] == "finished"


def test_a_sample_that_ends_just_before_its_signal_has_not_finished_its_job(site):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2,4]", "--gres=gpu:4"))
    service = site.serve(*QUICK)
    sample = ["sh", "-c", f"echo sample{{fraction}} >>said; {until('low')}"]
    fields = {"kinds": {"a100": {}, "v100": {}}, "sample": sample, "devices": 4}
    submit(site, "echo whole >>said", preemptible=True, priority=-1, **fields)
    site.await_that(lambda: said(site))
    finish_before_the_signal(site, service)
    for kind in ("a100", "v100"):
        site.sbatch("true", f"--gres=gpu:{kind}:4", *opt_in())
    site.await_that(lambda: "whole" in said(site))


def test_a_job_that_saves_at_its_time_limit_while_the_service_is_away_has_not_finished(site):
    service = site.serve(*STEER)
    trap = f"trap 'echo saved >>said; {until('saving')}; exit 0' TERM"
    (site.folder / "train.sh").write_text(f"{trap}; {until('never')}")
    job = submit(site, "srun sh train.sh", devices=1, time_limit_s=3)
    site.await_that(lambda: said(site))
    service.kill()
    site.finish("saving")
    site.await_that(lambda: not site.queue())
    site.serve(*STEER, state=service.state)
    assert ended(site, job)["error"] == "exceeded its time limit"


def test_a_run_is_preempted_though_its_standby_was_not_withdrawn(site):
    site.await_state("RUNNING", site.sbatch(until("rest"), "--nodelist=n[2-4]", "--gres=gpu:4"))
    site.await_state("RUNNING", site.sbatch(until("one"), "--nodelist=n1", "--gres=gpu:4"))
    site.serve(*STEER)
    submit(site, "echo low >>said", devices=4, preemptible=True, priority=-1)
    urgent = []

    def fail_once(step):
        if not urgent and "Dependency=" in step.call:
            urgent.append(submit(site, "echo high >>said", devices=4))
            step.abandon()

    site.calls.pause_for(fail_once)
    site.finish("one")
    site.await_that(lambda: said(site) == ["high", "low"])


def test_standbys_make_room_under_a_limit_on_submitted_jobs(site_on):
    site = site_on(
        quick_slurm(accounting=True, settings={"AccountingStorageEnforce": "limits,qos"})
    )
    site.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=4")
    site.sbatch("true", user="root")
    site.await_that(lambda: "PU=4" in site.run("scontrol", "show", "assoc_mgr"))
    site.serve(*STEER)
    array = submit(site, f"{until('all')}; echo ran >>said", array=[*range(5)], throttle=1)
    site.await_that(lambda: site.services[-1].logged("slurm_refused") and len(standbys(site)) < 2)
    site.finish("all")
    assert (ended(site, array)["state"], said(site)) == ("finished", ["ran"] * 5)
