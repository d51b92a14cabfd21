"""Shunter is killed, or slurmctld restarted, at each step. Every job still runs to its end, once.

A step is either side of a command that changes something. Nothing here lists the steps, so a
new command is covered as soon as the back end uses it.
"""

import json
import re
from collections import Counter
from itertools import count

import pytest

from tests.engines.slurm.site import OTHER_USER, STEER, opt_in, until

NODE = ("--gres=gpu:4", "--nodelist=n1")
YIELDING = opt_in("preemptible", "priority=-1", "signal=USR1", "grace=20s")
TO_THE_END = "trap 'echo saved; exit 0' USR1; echo start; {}; echo end"
"""Its clean exit on the signal must not be taken for its end."""


def placing(site, arm, name):
    arm()
    job = site.sbatch("echo ran", "--gres=gpu:a100:2", *opt_in("kinds=v100"))
    site.await_state("COMPLETED", job)
    assert site.output(job) == ["ran"]


def preempting(site, arm, name):
    low = site.sbatch(TO_THE_END.format(until(name)), *NODE, *YIELDING)
    site.await_that(lambda: site.output(low))
    arm(low)
    high = site.sbatch(f"echo ran; : >{name}.finish", *NODE, *opt_in(), user=OTHER_USER)
    site.await_that(lambda: "end" in site.output(low))
    site.await_state("COMPLETED", low, high)
    said = Counter(site.output(low))
    assert (said["start"], said["saved"], said["end"]) == (2, 1, 1)
    assert site.output(high) == ["ran"]


def submitting(site, arm, name):
    arm()
    script = f"echo ran >>{name}.ran"
    done = site.services[-1].run("submit", "--gpus=1", "--json", "--", "sh", "-c", script)
    assert not done.returncode, done.stderr
    site.await_that((site.folder / f"{name}.ran").exists)
    site.await_that(lambda: not site.queue())
    site.services[-1].await_logged("ready")
    assert site.services[-1].run("wait", json.loads(done.stdout)["id"]).returncode == 0
    assert (site.folder / f"{name}.ran").read_text() == "ran\n"


class Killer:
    """Kills after that many changes, or just before the first, and starts a new service."""

    def __init__(self, site, changes: int) -> None:
        self._site, self._left, self._only, self.has_killed = site, changes, None, False

    def arm(self, only=None) -> None:
        self._only = only
        self._site.calls.pause_for(self._at_step)

    def _at_step(self, step) -> None:
        if self.has_killed or self._only not in (None, step.job):
            return
        self._left -= step.side == "after"
        if self._left <= 0:
            self._site.services[-1].kill()
            step.abandon()
            self._site.launch(*STEER, state=self._site.services[-1].state)
            self.has_killed = True


@pytest.mark.parametrize("scene", [placing, preempting, submitting])
def test_killing_shunter_at_any_step_loses_nothing(site, scene):
    site.serve(*STEER)
    for changes in count():
        killer = Killer(site, changes)
        scene(site, killer.arm, f"scene-{changes}")
        site.calls.stop_pausing()
        if not killer.has_killed:
            break
    assert changes > 1


@pytest.mark.parametrize("scene", [preempting, submitting])
def test_restarting_slurmctld_at_every_step_loses_nothing(site, scene):
    """Each sort of change fails once unmade, and is then made with its answer lost."""
    tries = Counter()

    def restart(step):
        # A submission that is tried again has new numbers and tokens.
        sort = step.side, re.sub(r"\S*[0-9]\S*", "", step.call)
        tries[sort] += 1
        if tries[sort] == 1:
            site.daemons.stop_controller()
            step.abandon()
            site.daemons.start_controller()

    service = site.serve(*STEER)
    scene(site, lambda only=None: site.calls.pause_for(restart), "scene")
    assert tries
    assert service.process.poll() is None


def test_changes_that_a_crashed_slurmctld_had_not_saved_are_made_again(site):
    crashed_at = set()

    def crash(step):
        if step.side == "after" and step.call not in crashed_at:
            crashed_at.add(step.call)
            site.daemons.stop_controller(kill=True)
            site.daemons.start_controller()

    job = site.sbatch("echo $SLURMD_NODENAME", "--gres=gpu:a100:2", *opt_in("kinds=v100"))
    # Slurm itself would lose a job that it had not saved.
    site.daemons.stop_controller()
    site.daemons.start_controller()
    site.calls.pause_for(crash)
    site.serve(*STEER)
    site.await_state("COMPLETED", job)
    assert crashed_at
    assert site.output(job)[-1] in ("n3", "n4")
