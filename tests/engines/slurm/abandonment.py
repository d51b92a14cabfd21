"""A busy queue whose service is killed for good. The tests and a benchmark both play it."""

import time
from random import Random
from typing import NamedTuple

from shunter.remote import Client
from tests.backends.processes import PATIENCE_S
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


def abandon_submitted(site: Site, seed: int) -> Outcome:
    """The same with `shunter submit`. At the end a service returns, and must run nothing again."""
    chance, name = Random(seed), f"round-{seed}"
    log, service, ids = site.folder / f"{name}.log", site.serve(*QUICK), {}
    log.touch()
    service.await_logged("surveyed")
    say = f"echo $SHUNTER_JOB_ID {{}} >>{log}"

    def submit(role, script=":", **fields):
        command = ["sh", "-c", f"{say.format('start')}; {script}; {say.format('end')}"]
        ids[role] = client.submit(command, workdir=str(site.folder), **fields)["id"]

    def after(condition, role):
        return [{"condition": condition, "job": ids[role]}]

    with Client(service.state) as client:
        low = {
            "preemptible": True,
            "priority": -1,
            "devices": 4,
            "grace_s": 20,
            "array": [*range(4)],
        }
        submit("low", f"trap 'exit 0' TERM; {until(name)}", **low)
        kill_s = time.monotonic() + chance.uniform(0, BUSY_S)
        while time.monotonic() < kill_s and log.read_text().count("start") < 4:
            time.sleep(0.02)
        for role, fields in {
            "urgent": lambda: {"devices": 4},
            "array": lambda: {"array": [0, 1, 2], "throttle": 1, "priority": -1},
            "last": lambda: {"dependencies": after("afterok", "array") + after("afterany", "low")},
        }.items():
            if time.monotonic() < kill_s:
                submit(role, "sleep 0.3", **fields())
    time.sleep(max(kill_s - time.monotonic(), 0))
    service.kill()
    killed_s, rows = time.time(), site.run("squeue", "-h", "--format=%T %k").splitlines()
    parked = [row for row in rows if row.startswith("PENDING shunter-run")]
    running = {row.split()[2] for row in rows if row.startswith("RUNNING shunter-run")}
    notes = {"placed" for row in parked if "standby" not in row}
    notes |= {"signalled" for row in parked if row.split()[2] in running}
    jobs = [f"{ids['low']}_{at}" for at in range(4)]
    jobs += [f"{ids['array']}_{at}" for at in range(3)] if "array" in ids else []
    jobs += [ids[role] for role in ("urgent", "last") if role in ids]
    site.finish(name)
    site.await_that(lambda: time.sleep(0.3) or not site.queue() or time.time() > killed_s + 90)
    settled_s, lines = time.time() - killed_s, log.read_text().splitlines()
    wrong = [f"{job} ended {n} times" for job in jobs if (n := lines.count(f"{job} end")) != 1]
    throttled = [line.split()[1] for line in lines if line.startswith(f"{ids.get('array')}_")]
    if throttled != ["start", "end"] * (len(throttled) // 2):
        wrong.append("the throttle was passed")
    if "last" in ids and not wrong:
        later = lines[lines.index(f"{ids['last']} start") :]
        wrong += [f"{line} came after its dependant" for line in later if "_" in line]
    with Client(site.serve(*QUICK, state=service.state).state) as client:
        ends = [client.wait(job, PATIENCE_S)["exit_code"] for job in jobs]
    if any(ends) or log.read_text().splitlines() != lines:
        wrong.append("the next service did not take the jobs to have finished")
    return Outcome(len(jobs), notes, wrong, settled_s)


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
    site.finish(name)

    def has_settled():
        time.sleep(0.3)
        return not site.queue() and all("end" in site.output(job) for job in jobs)

    site.await_that(lambda: has_settled() or time.time() > killed_s + 90)
    settled_s = time.time() - killed_s
    # A job that is wrongly requeued would run again after the watchdog's next round.
    watchdog = min(site.queue(with_watchdog=True), key=int)
    rounds = int(site.field(watchdog, "RestartCnt"))
    site.await_that(lambda: int(site.field(watchdog, "RestartCnt")) > rounds and not site.queue())
    wrong = [f"{job} ended {n} times" for job in jobs if (n := site.output(job).count("end")) != 1]
    for job in jobs:
        is_late = site.job(job)["start_time"]["number"] > killed_s + HAND_BACK_S + 3
        if is_late and (site.field(job, "ReqNodes") or "v100" in site.field(job, "tres-per-node")):
            wrong.append(f"{job} kept its placement")
    return Outcome(len(jobs), notes, wrong, settled_s)
