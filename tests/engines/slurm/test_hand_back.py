"""With the service gone for good, and its store too, one command frees every job."""

import json
import time
from collections import Counter

from tests.engines.slurm.site import OTHER_USER, STEER, USER, opt_in, until

MOST_CHANGES = 8
"""To place a job or to preempt it takes fewer."""


def hand_back(site, *flags, **options) -> list[str]:
    result = json.loads(site.shunter("hand-back", "--json", *flags, **options))
    assert not result["failed"]
    return result["handed_back"]


def freeze(site, jobs) -> Counter:
    """The first job gets one change, the second two, and so on. Gives the changes made."""
    allowed, made = {job: index for index, job in enumerate(jobs, 1)}, Counter()

    def refuse_the_rest(step):
        if step.side == "before" and step.job in allowed:
            if made[step.job] == allowed[step.job]:
                step.abandon()
            else:
                made[step.job] += 1

    site.calls.pause_for(refuse_the_rest)
    return made


def kill_when_settled(site, service, made) -> None:
    """Once the last job has got all that Shunter meant for it, so that no step is left out."""
    seen, since_s = 0, time.monotonic()

    def is_settled() -> bool:
        nonlocal seen, since_s
        if made.total() != seen or len(made) < MOST_CHANGES:
            seen, since_s = made.total(), time.monotonic()
        return time.monotonic() > since_s + 3

    site.await_that(is_settled)
    service.kill()
    site.calls.pause_for(lambda step: step.abandon())
    site.calls.tend()
    site.calls.stop_pausing()
    assert max(made.values()) < MOST_CHANGES


def test_a_user_hands_back_their_own_jobs_and_root_everybodys(site):
    own = site.sbatch("true", "--gres=gpu:1", *opt_in())
    others = site.sbatch("true", "--gres=gpu:1", *opt_in(), user=OTHER_USER)
    not_ours = site.sbatch("true", "--gres=gpu:1", "--begin=2099-01-01")
    assert hand_back(site, "--dry-run") == [own, others]
    assert site.calls.changes() == []
    assert hand_back(site, user=USER) == [own]
    assert hand_back(site) == [others]
    site.await_state("COMPLETED", own, others)
    assert site.queue() == [not_ours]


def test_jobs_at_every_step_of_their_placing_run(site):
    flags = ("--gres=gpu:a100:1", *opt_in("kinds=v100"))
    jobs = [site.sbatch("echo $SLURMD_NODENAME", *flags) for _ in range(MOST_CHANGES)]
    made = freeze(site, jobs)
    kill_when_settled(site, site.serve(*STEER), made)
    waiting = site.queue()
    assert waiting

    hand_back(site)
    site.await_state("COMPLETED", *jobs)
    assert all(len(site.output(job)) == 1 for job in jobs)
    assert all(site.output(job)[0] in ("n1", "n2") for job in waiting), "not as first requested"


def test_jobs_at_every_step_of_their_preemption_run(site):
    script = f"trap 'exit 0' USR1; echo start; {until('all')}; echo end"
    options = opt_in("preemptible", "priority=-1", "signal=USR1", "grace=60s")
    jobs = [site.sbatch(script, "--gres=gpu:a100:1", *options) for _ in range(MOST_CHANGES)]
    service = site.serve(*STEER)
    site.await_that(lambda: all(map(site.output, jobs)))
    made = freeze(site, jobs)
    high = site.sbatch("true", "--nodes=2", "--gres=gpu:a100:4", *opt_in(), user=OTHER_USER)
    kill_when_settled(site, service, made)

    hand_back(site)
    site.finish("all")
    for job in jobs:
        # Slurm keeps a requeued job for two minutes, which this test need not sit through.
        facts = site.job(job)
        if (
            facts["job_state"] == ["PENDING"]
            and facts["eligible_time"]["number"] < time.time() + 200
        ):
            site.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    site.await_that(lambda: not site.queue())
    assert [site.output(job).count("end") for job in jobs] == [1] * len(jobs)
    assert site.state(high) == "COMPLETED"
