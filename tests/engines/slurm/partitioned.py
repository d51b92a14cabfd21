"""A real Slurm with overlapping partitions, a QOS cap and multifactor priority.

Its scheduler has Slurm's defaults, but for a priority that is worked out every minute.
"""

import re
from contextlib import contextmanager
from pathlib import Path

from tests.engines.slurm.config import GPUS_A_NODE, KINDS
from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import Site

ACCOUNT_OF = {"bin": "vision", "daemon": "vision", "sys": "speech", "games": "speech"}
"""Every Debian has these users."""
CAP = 4
"""In GPUs, for each user under the QOS `capped`."""

_SETTINGS = {
    "AccountingStorageEnforce": "limits,qos",
    "TopologyPlugin": "topology/default",
    "SchedulerParameters": "bf_interval=30",
    "PriorityType": "priority/multifactor",
    "PriorityWeightFairshare": 10000,
    "PriorityWeightAge": 1000,
    "PriorityWeightQOS": 2000,
    "PriorityWeightPartition": 1000,
    "PriorityCalcPeriod": 1,
}


@contextmanager
def partitioned_site(bought: str | None = None):
    """With one more node of the kind that was bought, in the partitions of that kind."""

    def edit(folder: Path) -> None:
        text = re.sub(r"(?m)^PartitionName=.*\n", "", (folder / "slurm.conf").read_text())
        nodes = dict(zip(KINDS, ("n[1-2]", "n[3-4]"), strict=True))
        if bought:
            like = re.search(rf"(?m)^NodeName=.*gpu:{bought}:.*\n", text)[0]
            text += re.sub(r"Port=\d+", "Port=17005", re.sub(r"NodeName=n\d", "NodeName=n5", like))
            nodes[bought] += ",n5"
            with (folder / "gres.conf").open("a") as gres:
                files = f"{folder}/gpu[0-{GPUS_A_NODE - 1}]"
                print(f"NodeName=n5 Name=gpu Type={bought} File={files}", file=gres)
        for kind, names in nodes.items():
            text += f"PartitionName={kind} Nodes={names} PriorityJobFactor=2 MaxTime=60\n"
        (folder / "slurm.conf").write_text(f"{text}PartitionName=any Nodes=ALL Default=YES\n")

    with (
        real_slurm(accounting=True, settings=_SETTINGS, edit=edit) as daemons,
        Site(daemons) as site,
    ):
        site.run(
            "sacctmgr",
            "-i",
            "add",
            "qos",
            "capped",
            "Priority=10",
            f"MaxTRESPerUser=gres/gpu={CAP}",
        )
        site.run("sacctmgr", "-i", "add", "account", "vision", "Fairshare=2")
        site.run("sacctmgr", "-i", "add", "account", "speech")
        for user, account in ACCOUNT_OF.items():
            site.run(
                "sacctmgr", "-i", "add", "user", user, f"account={account}", "qos=normal,capped"
            )
        site.await_that(lambda: f"UserName={user}" in site.run("scontrol", "show", "assoc_mgr"))
        yield site
