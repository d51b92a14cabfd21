"""The back ends' contract, kept by the jobs that `shunter submit` gives to Slurm.

One case cannot apply: that closing leaves nothing. Jobs belong to Slurm, and must outlive the
service. The opposite is tested in its place. Another is restated below.
"""

import re
import time
from contextlib import closing, suppress
from itertools import count
from types import SimpleNamespace

import psutil
import pytest

from shunter.backends.slurm import sbatch
from shunter.backends.slurm.backend import SlurmAccess, SlurmBackend, survey
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.events import Outcome
from shunter.model.job import Config, Job
from tests.backends import test_contract as contract
from tests.backends.processes import is_gone, with_detached_worker, worker_in
from tests.engines.site_rig import SiteRig

CASES = {name: case for name, case in vars(contract).items() if name.startswith("test_")}
del CASES["test_closing_leaves_nothing_and_grants_no_grace"]
del CASES["test_workers_do_not_outlive_a_command_that_succeeds"]
globals().update(CASES)


class SlurmRig(SiteRig):
    """Its devices are the first node's."""

    def __init__(self, site) -> None:
        self._site, self.folder = site, site.folder
        self._launches, self._run_ids = {}, count(1)
        access = SlurmAccess(steers=True, poll_s=0.2, start_timeout_s=60, partition=None)
        self.backend = SlurmBackend(access, self.folder, self.launch, survey())

    def start(self, command, **options) -> Start:
        known = self._submitted()
        start = super().start(command, **options)
        self.serve_until(lambda: self._submitted() != known)
        return start

    def start_of(self, command, *, job="job", devices=(0,), sample=None, **launch) -> Start:
        self.remember(job, command, **launch)
        config = Config("a100", (len(devices),))
        self.backend.enlist(job, None, Job(job, time.time(), (config,)))
        return Start(next(self._run_ids), job, config, (Slot(0, devices),), None, sample)

    def output(self, start: Start) -> str:
        name = f"shunter-{start.job_id}{'-sample' if start.sample else ''}.out"
        return re.sub(r"(?m)^slurmstepd.*failed signal.*\n", "", (self.folder / name).read_text())

    def _submitted(self) -> set[str]:
        rows = self._site.run("squeue", "--noheader", "--states=all", "--format=%i %T").splitlines()
        return {row.split()[0] for row in rows if "PENDING" not in row}


@pytest.fixture(params=["with Shunter on the nodes", "without"])
def rig(site, request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(sbatch, "sys", SimpleNamespace(executable="/nowhere/python"))
    rig = SlurmRig(site)
    with closing(rig.backend):
        rig.survey()
        yield rig


def test_closing_leaves_jobs_running(rig, site):
    rig.start(with_detached_worker(obeys_term=True))
    worker = worker_in(rig.folder)
    rig.backend.close()
    (job,) = site.queue()
    assert site.state(job) == "RUNNING"
    assert not is_gone(worker)


def test_workers_do_not_outlive_a_command_that_succeeds(rig):
    """As in the contract, but the dead worker is init's to reap, which may take a moment."""
    rig.start(with_detached_worker(obeys_term=False, parent_exits=True), grace_s=0.1)
    assert rig.end().outcome is Outcome.COMPLETED
    with suppress(psutil.NoSuchProcess):
        assert is_gone(worker_in(rig.folder))
