"""An ordinary user imports a real site's rules, and they come back as they were set."""

import re
import time
from contextlib import ExitStack

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.site_rules import Account, Partition, Qos
from tests.engines.slurm.conftest import started
from tests.engines.slurm.partitioned import CAP, partitioned_site


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield started(stack, partitioned_site())


def test_partitions_caps_weights_and_downtime_are_imported(site):
    site.run(
        "sacctmgr", "-i", "modify", "account", "speech", "set", "GrpTRES=gres/gpu:v100=6,node=3"
    )
    site.run("sacctmgr", "-i", "modify", "account", "root", "set", "GrpJobs=50")
    site.run("sacctmgr", "-i", "modify", "user", "sys", "set", "MaxJobs=2")
    site.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=secret")
    reserving = "create reservation StartTime=now Duration=10 Users=root Nodes=n4"
    site.run("scontrol", *reserving.split())
    site.await_state("COMPLETED", site.sbatch("sleep 2", "--gres=gpu:1", "-p", "v100", user="bin"))
    site.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    site.await_that(lambda: "COMPLETED" in site.run("sacct", "-aXn"))
    time.sleep(1)

    said = site.shunter("import", "slurm", "--since=1h", "--out=plain", user="bin")
    assert "Rules: 3 partitions, 1 QOS cap, 1 outage, 1 reservation" in said
    rules = read_cluster(str(site.folder / "plain/cluster.yaml")).rules
    assert rules.partitions == {
        "a100": Partition(0b0011, priority=2, max_time_s=3600),
        "v100": Partition(0b1100, priority=2, max_time_s=3600),
        "any": Partition(0b1111, is_default=True),
    }
    assert rules.qos == {"normal": Qos(), "capped": Qos(10, per_user={"gpus": CAP})}
    assert rules.accounts["vision"] == Account("root", shares=2)
    assert ("account root", "jobs", 50) in rules.caps("bin", "vision", "normal", "any")
    assert rules.accounts["speech"].limit == {"v100": 6}
    assert rules.accounts["speech"].users["sys"].limit == {"jobs": 2}
    assert rules.scheduler.weights == {
        "fairshare": 10000,
        "age": 1000,
        "qos": 2000,
        "partition": 1000,
    }
    assert (rules.scheduler.calc_period_s, rules.scheduler.half_life_s) == (60, 7 * 86400)
    assert (rules.features, rules.node_weights) == ({"a100": 0b0011, "v100": 0b1100}, {2: 0b1100})
    assert rules.not_replayed == ("caps on node",)
    (outage,), (reservation,) = rules.outages, rules.reservations
    assert outage.nodes == 0b0010 and 2 <= outage.end_s - outage.start_s < 120
    assert (reservation.nodes, reservation.end_s - reservation.start_s) == (0b1000, 600)

    site.shunter("import", "slurm", "--since=1h", "--out=hidden", "--anonymise", user="bin")
    text = "".join(path.read_text() for path in (site.folder / "hidden").iterdir())
    assert [
        it
        for it in ("vision", "speech", "capped", "secret", "sys", "n2")
        if re.search(rf"\b{it}\b", text)
    ] == []
    log = "hidden/jobs.sacct", "--cluster=hidden/cluster.yaml"
    assert "inferred" not in site.shunter("compare", *log, "--policy=fifo", user="bin")
