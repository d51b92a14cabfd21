"""Jobs go only where Slurm will take them, and so none is ever taken back."""

import json

import pytest

from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import OTHER_USER, STEER, opt_in, until
from tests.engines.slurm.test_steering import listed

WHERE = "echo $SLURMD_NODENAME"


def replace_in(path, *pairs):
    text = path.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text)


def releases(site, job):
    return sum(f"JobId={job} StartTime=now" in call for call in site.calls.changes())


def submitted_to(service, *flags):
    job = service.run("submit", "--id-only", *flags, "sh", "-c", WHERE).stdout.strip()
    assert service.run("wait", job).returncode == 0
    assert json.loads(service.run("status", "--json", job).stdout)["runs"] == 1
    return service.run("logs", job).stdout.strip()


def test_a_reservation_within_the_time_limit_closes_its_nodes(site_on):
    site = site_on(real_slurm())
    times = "StartTime=now+1hour", "Duration=60", "Users=root"
    site.run("scontrol", "create", "reservation", *times, "Nodes=n[1-3]", "ReservationName=repair")
    service = site.serve(*STEER)
    long = site.sbatch(WHERE, "--gres=gpu:1", "--time=2:00:00", *opt_in())
    short = site.sbatch(WHERE, "--gres=gpu:a100:1", "--time=10", *opt_in())
    barred = site.sbatch(WHERE, "--gres=gpu:a100:1", *opt_in())
    site.await_state("COMPLETED", long, short)
    assert (site.output(long), releases(site, long), releases(site, barred)) == (["n4"], 1, 0)
    assert "reserved for repair" in listed(service)[barred]["reason_words"]
    assert submitted_to(service, "--gpus=1", "--time=2h") == "n4"
    site.run("scontrol", "delete", "ReservationName=repair")
    site.await_state("COMPLETED", barred)


def test_a_partition_whose_limit_is_too_short_is_left_out(site_on):
    site = site_on(real_slurm())
    site.run("scontrol", "create", "PartitionName=short", "Nodes=n[1-3]", "MaxTime=10")
    site.run("scontrol", "create", "PartitionName=long", "Nodes=n4", "MaxTime=1-0")
    site.run("scontrol", "create", "PartitionName=staff", "Nodes=n1", "AllowGroups=root")
    site.serve(*STEER)
    job = site.sbatch(WHERE, "--gres=gpu:1", "-p", "short,staff,long", "--time=60", *opt_in())
    site.await_state("COMPLETED", job)
    assert (site.output(job), releases(site, job)) == (["n4"], 1)


def test_a_job_starts_in_whichever_of_its_partitions_has_the_node(site_on):
    site = site_on(real_slurm())
    site.run("scontrol", "create", "PartitionName=big", "Nodes=n[3-4]")
    site.serve(*STEER)
    jobs = [
        site.sbatch("true", "--gres=gpu:a100:1", "-p", it, *opt_in())
        for it in ("big,gpu", "gpu,big")
    ]
    site.await_state("COMPLETED", *jobs)
    assert [releases(site, job) for job in jobs] == [1, 1]


def test_shards_hold_their_gpus_and_untyped_gpus_are_read(site_on):
    def edit(folder):
        gres = ("gpu:a100:4", "gpu:4"), ("gpu:a100:4", "gpu:a100:4,shard:8")
        replace_in(folder / "slurm.conf", *gres)
        shards = "NodeName=n3", "NodeName=n2 Name=shard Count=8\nNodeName=n3"
        replace_in(folder / "gres.conf", ("Type=a100", "Cores=0-15"), shards)

    site = site_on(real_slurm(settings={"GresTypes": "gpu,shard"}, edit=edit))
    holders = [site.sbatch(until("all"), f"--gres={it}", "-w", "n2") for it in ("shard:1", "gpu:1")]
    site.await_state("RUNNING", *holders)
    service = site.serve(*STEER)
    assert service.logged("ready")[0]["devices"] == {"gpu": 4, "a100": 4, "v100": 8}
    jobs = [site.sbatch(WHERE, f"--gres=gpu:a100:{gpus}", *opt_in()) for gpus in (3, 2)]
    site.await_state("COMPLETED", jobs[1])
    assert [releases(site, job) for job in jobs] == [0, 1]
    assert submitted_to(service, "--gpus=gpu:4", "--cpus=1") in ("n1", "n3", "n4")


@pytest.mark.parametrize("limit", ["MaxTRESPerUser=gres/gpu=2", "MaxJobsPerUser=2"])
def test_a_job_that_its_qos_bars_is_not_released_and_others_pass_it(site_on, limit):
    # Slurm 26.05 keeps no accounts for the user "nobody".
    user = "bin"
    enforced = {"AccountingStorageEnforce": "limits,qos"}
    site = site_on(real_slurm(accounting=True, settings=enforced))
    for words in (
        f"qos capped {limit}",
        "account lab",
        f"user {user},{OTHER_USER} account=lab qos=capped",
    ):
        site.run("sacctmgr", "-i", "add", *words.split())
    site.await_that(lambda: f"UserName={user}" in site.run("scontrol", "show", "assoc_mgr"))
    jobs = [site.sbatch(until("all"), "--gres=gpu:1", *opt_in(), user=user) for _ in range(4)]
    other = site.sbatch("true", "--gres=gpu:1", *opt_in(), user=OTHER_USER)
    service = site.serve(*STEER)
    site.await_state("COMPLETED", other)
    assert sorted(releases(site, job) for job in jobs) == [0, 0, 1, 1]
    waiting = next(job for job in jobs if not releases(site, job))
    assert "QOS capped allows each user" in listed(service)[waiting]["reason_words"]
    site.finish("all")
    site.await_state("COMPLETED", *jobs)
    assert [releases(site, job) for job in jobs] == [1] * 4
