"""Unchanged sbatch jobs teach the service their speeds and their progress."""

import json
from itertools import count

from tests.backends.learning import learn_and_place
from tests.engines.slurm.site import OTHER_USER, STEER, opt_in, until
from tests.engines.slurm.test_steering import listed

SCRIPTS = {
    "gains": "case $SLURMD_NODENAME in n[12]) sleep 3;; *) sleep 12;; esac",
    "flat": "sleep 8",
}


def test_two_scripts_are_placed_rightly(site):
    fillers = [
        site.sbatch(until("fill"), "--gres=gpu:4", f"--nodelist={node}", user=OTHER_USER)
        for node in ("n2", "n4")
    ]
    site.await_state("RUNNING", *fillers)
    service, seeds = site.serve(*STEER), count()

    def start(script):
        job = site.sbatch(
            SCRIPTS[script], "--gres=gpu:4", f"--job-name={script}-seed{next(seeds)}", *opt_in()
        )
        site.await_that(lambda: job in listed(service))
        return job

    def kind_of(job):
        site.await_state("COMPLETED", job)
        site.await_that(lambda: job not in listed(service))
        return "a100" if site.job(job)["nodes"] == "n1" else "v100"

    learn_and_place(start, kind_of, "a100")
    site.finish("fill")


def test_progress_is_read_from_a_jobs_own_files(site):
    service = site.serve(*STEER)
    loop = 'for i in $(seq 900); do echo "step $i/900 done" >&2; sleep 0.1; done'
    plain = site.sbatch(loop, "--gres=gpu:1", "--array=3", "--error=%x-%A_%a.err")
    submitted = service.run("submit", "--id-only", "--gpus=1", "sh", "-c", loop).stdout.strip()
    site.await_that(lambda: listed(service).get(f"{plain}_3", {}).get("done"))
    site.await_that(lambda: json.loads(service.run("status", "--json", submitted).stdout)["done"])
    service.run("cancel", submitted)
