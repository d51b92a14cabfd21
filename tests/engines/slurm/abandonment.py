"""A busy queue whose service is killed for good. The tests and a benchmark both play it."""

import time
from random import Random
from typing import NamedTuple

from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import OTHER_USER, STEER, Site, opt_in, until

HAND_BACK_S = 4
QUICK = (*STEER, f"--hand-back-after={HAND_BACK_S}s")
BUSY_S = 3.0
"""Placing the first jobs, preempting them and placing the next takes about so long."""
HANDLERS = {
    "exits": "trap 'exit 0' USR1",
    "fails": "trap 'exit 1' USR1",
    "requeues itself": "trap 'scontrol requeue $SLURM_JOB_ID; exit' USR1",
}


def quick_slurm(**options):
    """Its requeued jobs wait five seconds, and not two minutes."""

    def edit(folder):
        text = (folder / "slurm.conf").read_text()
        (folder / "slurm.conf").write_text(
            text.replace("munge.sock", "munge.sock,cred_expire=5", 1)
        )

    return real_slurm(edit=edit, **options)


class Outcome(NamedTuple):
    jobs: int
    notes: set[str]
    """Those on waiting or signalled jobs just after the kill."""
    wrong: list[str]
    settled_s: float


def abandon(site: Site, seed: int) -> Outcome:
    chance, name = Random(seed), f"round-{seed}"

    def submit(script, *options, flags=(), **more):
        joined = opt_in(*options, begin=chance.choice(["2099-01-01", "now+10minutes"]))
        # The later form would end in ten minutes by itself, so the watchdog must come first.
        return site.sbatch(f"{script}; echo end", *flags, *joined, **more)

    def yielding(handler):
        options = "preemptible", "priority=-1", "kinds=a100,v100", "grace=20s"
        script = f"{HANDLERS.get(handler, ':')}; echo start; {until(name)}"
        signal = ["signal=USR1"] * bool(handler)
        return submit(script, *options, *signal, flags=["--gres=gpu:a100:4"])

    jobs = [yielding(handler) for handler in (*HANDLERS, "")]
    service = site.serve(*QUICK)
    kill_s = time.monotonic() + chance.uniform(0, BUSY_S)
    while time.monotonic() < kill_s and not all(map(site.output, jobs)):
        time.sleep(0.02)
    for shape in (["--nodes=2"], [], []):
        if time.monotonic() < kill_s:
            jobs.append(submit(":", flags=["--gres=gpu:4", *shape], user=OTHER_USER))
    time.sleep(max(kill_s - time.monotonic(), 0))
    service.kill()
    killed_s = time.time()
    jobs.append(submit(":", flags=["--gres=gpu:1"]))
    rows = site.run("squeue", "-h", "--states=all", "--format=%T %k", "-j", ",".join(jobs)).split(
        "\n"
    )
    notes = {"signalled" for row in rows if "signalled" in row}
    notes |= {"placed" for row in rows if row.startswith("PENDING") and "placed" in row}
    # A signal on its way needs a moment, or it would meet a job that is just ending.
    time.sleep(0.5)
    site.finish(name)

    def has_settled():
        time.sleep(0.3)
        return not site.queue() and all("end" in site.output(job) for job in jobs)

    site.await_that(lambda: has_settled() or time.time() > killed_s + 90)
    settled_s = time.time() - killed_s
    # A job that is wrongly requeued would run again after the watchdog's next round.
    watchdog = site.queue(with_watchdog=True)[-1]
    rounds = int(site.field(watchdog, "RestartCnt"))
    site.await_that(lambda: int(site.field(watchdog, "RestartCnt")) > rounds and not site.queue())
    wrong = [f"{job} ended {n} times" for job in jobs if (n := site.output(job).count("end")) != 1]
    for job in jobs:
        is_late = site.job(job)["start_time"]["number"] > killed_s + HAND_BACK_S + 3
        if is_late and (site.field(job, "ReqNodes") or "v100" in site.field(job, "tres-per-node")):
            wrong.append(f"{job} kept its placement")
    return Outcome(len(jobs), notes, wrong, settled_s)
