"""With the service gone, Slurm takes its jobs back, and nobody runs a command."""

import pytest

from tests.engines.slurm.abandonment import HANDLERS, QUICK, abandon, quick_slurm
from tests.engines.slurm.site import OTHER_USER, STEER, USER, opt_in, until

NODE = ("--gres=gpu:4", "--nodelist=n1")
YIELDING = opt_in("preemptible", "priority=-1", "signal=USR1", "grace=10m")


@pytest.fixture
def site(site_on):
    return site_on(quick_slurm())


@pytest.mark.parametrize("seed", range(2))
def test_every_job_finishes_once_whenever_the_service_dies(site, seed):
    assert abandon(site, seed).wrong == []


@pytest.mark.parametrize("user", ["root", USER])
def test_waiting_jobs_are_kept_while_it_lives_and_then_given_back(site, user):
    filler = site.sbatch(until("filler"), "--nodes=2", "--gres=gpu:v100:4")
    site.await_state("RUNNING", filler)
    service = site.serve(*QUICK, user=user)
    old = opt_in("kinds=v100", begin="2099-01-01")
    array = site.sbatch("echo $SLURMD_NODENAME", "--gres=gpu:a100:1", "--array=1,3-4", *old)
    replaced = site.sbatch("true", "--gres=gpu:a100:1", *opt_in("kinds=v100"))
    (watchdog,) = set(site.queue(with_watchdog=True)) - set(site.queue())
    begins = set()
    site.await_that(lambda: begins.add(site.field(watchdog, "EligibleTime")) or len(begins) > 5)
    assert (site.field(watchdog, "RestartCnt"), site.state(replaced)) == ("0", "PENDING")

    service.kill()
    site.run("scontrol", "update", f"JobId={replaced}", "Comment=mine")
    not_ours = site.sbatch("true", "--begin=2099-01-01", "--comment=shutter test, ask Hunter")
    site.await_state("COMPLETED", replaced, *(f"{array}_{task}" for task in (1, 3, 4)))
    assert {site.field(f"{array}_{task}", "NodeList") for task in (1, 3, 4)} <= {"n1", "n2"}
    site.await_that(lambda: site.field(watchdog, "RestartCnt") != "0")
    comments = "shunter", "shunetr", "shunter,preemptible"
    late = [site.sbatch("true", "--gres=gpu:1", old[1], f"--comment={it}") for it in comments]
    site.await_state("COMPLETED", *late)
    assert site.state(not_ours) == "PENDING"


def test_a_living_service_releases_a_mistyped_job(site):
    site.serve(*QUICK)
    site.await_state("COMPLETED", site.sbatch("true", "--comment=Shunter", "--begin=2099-01-01"))


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_job_that_had_its_signal_finishes_once_even_if_the_service_returns(site, handler):
    trap = HANDLERS[handler].replace("'", f"'echo told; {until('saving')}; ", 1)
    low = site.sbatch(f"{trap}; echo start; {until('low')}; echo end", *NODE, *YIELDING)
    service = site.serve(*QUICK)
    site.await_that(lambda: site.output(low))
    high = site.sbatch("true", *NODE, *opt_in(), user=OTHER_USER)
    site.await_that(lambda: "told" in site.output(low))
    service.kill()
    site.finish("saving"), site.finish("low")
    site.await_that(lambda: "end" in site.output(low))
    site.await_state("COMPLETED", low, high)
    site.serve(*QUICK, state=service.state)
    site.await_state("COMPLETED", site.sbatch("true", *NODE, *opt_in()))
    assert (site.state(low), site.field(low, "RestartCnt")) == ("COMPLETED", "1")
    assert len(site.queue(with_watchdog=True)) == 1


def test_a_job_that_exits_on_its_signal_is_requeued_though_no_core_is_left_for_the_watchdog(site):
    site.sbatch(until("rest"), "--nodelist=n[2-4]", "--exclusive")
    trap = f"trap 'echo told; {until('saving')}; exit' USR1"
    low = site.sbatch(f"{trap}; echo start; {until('low')}", *NODE, "--exclusive", *YIELDING)
    service = site.serve(*STEER)
    site.await_that(lambda: site.output(low))
    site.sbatch("true", *NODE, *opt_in(), user=OTHER_USER)
    site.await_that(lambda: "told" in site.output(low))
    service.kill()
    greedy = site.sbatch(until("greedy"), "--exclusive")
    site.finish("saving")
    site.await_state("RUNNING", greedy)
    assert (site.state(low), site.field(low, "RestartCnt")) == ("PENDING", "1")


def test_the_watchdog_comes_round_again_though_its_requeue_fails_once(site):
    service = site.serve(*QUICK)
    (watchdog,) = site.queue(with_watchdog=True)
    service.kill()

    failed = []

    def fail_once(step):
        if not failed:
            failed.append(step.call)
            step.abandon()

    site.calls.pause_for(fail_once)
    site.await_that(lambda: site.field(watchdog, "RestartCnt") != "0")
    assert failed == [f"scontrol requeue {watchdog}"]


def test_a_watchdog_is_submitted_anew_if_its_partition_is_removed(site):
    site.run("scontrol", "create", "PartitionName=spare", "Nodes=n1")
    site.serve(*QUICK)
    (first,) = site.queue(with_watchdog=True)
    assert "spare" in site.field(first, "Partition")
    site.run("sh", "-c", f"scancel {first} && scontrol delete PartitionName=spare")
    site.await_that(lambda: site.queue(with_watchdog=True) not in ([], [first]))
    assert site.field(site.queue(with_watchdog=True)[0], "Partition") == "gpu"


def test_a_second_service_on_another_machine_refuses_until_the_first_has_stopped(site):
    elsewhere = ("unshare", "--uts", "sh", "-c", 'hostname other && exec "$@"', "sh")
    first = site.launch("--no-shadow", before=elsewhere)
    first.await_logged("ready")
    first.process.kill(), first.process.wait()
    # Its lock on this machine has gone with it, so only its lease is left to tell.
    second = site.launch("--no-shadow")
    assert second.process.wait(60) == 2
    assert "a service on other already steers these jobs" in second.log.read_text()
    (third := site.launch("--no-shadow", before=elsewhere)).await_logged("ready")
    site.await_that(lambda: len(site.queue(with_watchdog=True)) == 1)
    third.process.terminate(), third.process.wait()
    site.serve("--no-shadow")


def test_the_watchdog_preempts_nobody(site_on):
    rules = {"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}
    site = site_on(quick_slurm(settings=rules))
    site.run("scontrol", "create", "PartitionName=owner", "Nodes=n1", "PriorityTier=10")
    plain = site.sbatch(until("plain"), "--nodelist=n1", "--cpus-per-task=16")
    site.await_state("RUNNING", plain)
    site.serve(*QUICK).kill()
    late = site.sbatch("true", "--gres=gpu:1", *opt_in(begin="2099-01-01"))
    site.await_state("COMPLETED", late)
    assert site.state(plain) == "RUNNING"


def test_a_watchdog_that_a_limit_would_bar_is_refused(site_on):
    site = site_on(
        quick_slurm(accounting=True, settings={"AccountingStorageEnforce": "limits,qos"})
    )
    site.run("sacctmgr", "-i", "add", "qos", "gpus", "MinTRESPerJob=gres/gpu=1")
    site.await_that(lambda: "QOS=gpus" in site.run("scontrol", "show", "assoc_mgr"))
    site.run("scontrol", "update", "PartitionName=gpu", "QoS=gpus")
    service = site.launch(*QUICK)
    assert service.process.wait(60) == 2
    assert "QOSMinGRES" in service.log.read_text()
    site.serve(*QUICK, "--watchdog-options=--gres=gpu:1")


def test_nothing_is_steered_without_a_watchdog(site):
    service = site.launch("--no-shadow", "--watchdog-options=--constraint=absent")
    assert service.process.wait(60) == 2
    assert "Invalid feature" in service.log.read_text()
