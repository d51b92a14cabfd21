"""What differs between versions and needs no slurmd. TESTED_SLURM chooses the version."""

import re
import time

import pytest

from shunter.backends.slurm.backend import survey
from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.programs import VERSION
from tests.engines.slurm.site import STEER, Site, opt_in
from tests.engines.slurm.test_hand_back import hand_back
from tests.engines.slurm.test_steering import await_listed


@pytest.fixture
def site(site_on):
    return site_on(real_slurm(accounting=True, has_nodes=False))


def test_the_version_and_its_fields_are_read(site):
    site.run("scontrol", "update", "PartitionName=gpu", "MaxTime=60")
    site.run(
        "scontrol", "create", "res", "StartTime=now+1hour", "Duration=9", "Nodes=n4", "Users=root"
    )
    forms = "--exclude=n[1,3]", "--exclusive", "--exclusive=user"
    jobs = [site.sbatch("true", "--gres=gpu:2", form, *opt_in()) for form in forms]
    polled = survey()
    assert (polled.rules.config.version, polled.rules.config.unknown_version) == (VERSION, "")
    assert polled.fleet.cluster.devices == {"a100": 8, "v100": 8}
    assert polled.rules.partition("gpu").longest_s == 3600
    assert [each.nodes for each in polled.rules.reservations] == ["n4"]
    requests = [polled.entries[job].request for job in jobs]
    assert [(it.excluded, it.exclusive) for it in requests] == [
        ("n[1,3]", "NO"),
        ("", "NODE"),
        ("", "USER"),
    ]
    assert all(polled.entries[job].has_opt_in_delay for job in jobs)


@pytest.mark.parametrize(("gpus", "node"), [("--gres=gpu:2", "n4"), ("--gpus=a100:2", "n2")])
def test_a_job_is_placed_off_the_nodes_that_it_excludes(site, gpus, node):
    kinds = "kinds=v100" if node == "n4" else "kinds=a100"
    job = site.sbatch("true", gpus, "--exclude=n1,n3", *opt_in(kinds))
    site.serve(*STEER)
    site.await_that(lambda: site.field(job, "NodeList"))
    assert (site.field(job, "NodeList"), site.field(job, "ReqNodes")) == (node, node)


@pytest.mark.parametrize("gpus", ["--gres=gpu:a100:2", "--gpus=a100:2"])
def test_a_type_is_changed_only_where_that_works(site, gpus):
    job = site.sbatch("true", gpus, *opt_in("kinds=v100"))
    site.serve(*STEER)
    site.await_that(lambda: site.field(job, "NodeList"))
    is_left = "cannot be told the type" in site.field(job, "Comment")
    assert (is_left, site.field(job, "NodeList") in ("n1", "n2")) == (VERSION == "22.05",) * 2


def test_waiting_jobs_are_handed_back_as_they_were(site):
    site.run("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    site.run("scontrol", "create", "PartitionName=more", "Nodes=n1", "State=DOWN")
    note = "--comment=shunter; placed ReqNodeList={} Gres=gpu:a100:2 Partition=more,gpu"
    placed = "--gres=gpu:v100:2", "--nodelist=n3", "--begin=2099-01-01"
    job = site.sbatch("true", *placed, note.format(""))
    array = site.sbatch("true", "--gres=gpu:a100:2", "--array=1-2,4", *opt_in(begin="2099-01-01"))
    held = site.sbatch("true", "--gres=gpu:1", "--hold", *opt_in(begin="2099-01-01"))
    assert hand_back(site) == [job, *(f"{array}_{task}" for task in (1, 2, 4)), held]
    for each in (job, f"{array}_4"):
        assert (site.field(each, "ReqNodes"), site.field(each, "tres-per-node")[-6:]) == (
            "",
            "a100:2",
        )
        assert not site.field(each, "EligibleTime").startswith("2099")
    assert {*site.field(job, "Partition").split(",")} == {"more", "gpu"}
    assert site.field(held, "PriorityLong") == "0"

    stuck = site.sbatch("true", *placed, note.format("gone"))
    with pytest.raises(AssertionError, match=f"job {stuck} is not handed back"):
        hand_back(site)
    assert not site.field(stuck, "EligibleTime").startswith("2099")


def test_other_peoples_submissions_do_not_hurry_shadow_mode(site: Site):
    service = site.serve("--poll=5s")
    await_listed(site, service, site.sbatch("true", "--gres=gpu:1", "--hold"))
    site.run("sdiag", "--reset")
    began_s = time.monotonic()
    for _ in range(60):
        site.sbatch("true", "--gres=gpu:1", "--hold")
        time.sleep(0.1)
    reads = re.search(r"REQUEST_NODE_INFO .*?count:(\d+)", site.run("sdiag"))
    assert 1 <= int(reads[1]) <= 1 + (time.monotonic() - began_s) / 5
