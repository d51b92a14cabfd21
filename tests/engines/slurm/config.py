"""The test site's files: two racks of two nodes, with four GPUs a node and one type a rack."""

import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

RACK_OF = {"n1": 0, "n2": 0, "n3": 1, "n4": 1}
KINDS = ("a100", "v100")
"""By rack. Left to itself, Slurm prefers the first."""
GPUS_A_NODE = 4
CLUSTER = "test"


def _write(path: Path, settings: Mapping[str, object], *lines: str) -> None:
    pairs = [f"{key}={value}" for key, value in settings.items()]
    path.write_text("".join(f"{line}\n" for line in (*pairs, *lines)))


def write_site(
    folder: Path, plugins: Path, kinds: Sequence[str], settings: Mapping[str, str]
) -> None:
    defaults = {
        "ClusterName": CLUSTER,
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmUser": "root",
        "PluginDir": plugins,
        "PlugStackConfig": folder / "plugstack.conf",
        "AuthInfo": f"socket={folder}/munge.sock",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool/%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "SlurmctldLogFile": folder / "slurmctld.log",
        "SlurmdLogFile": folder / "%n.log",
        "MailProg": "/bin/true",
        "MpiDefault": "none",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "GresTypes": "gpu",
        "TopologyPlugin": "topology/tree",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
        "JobCompType": "jobcomp/filetxt",
        "JobCompLoc": folder / "jobcomp.txt",
        "ReturnToService": 2,
        "MinJobAge": 3600,
        "KillWait": 2,
    }
    nodes = [
        f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port}"
        f" CPUs=16 RealMemory=64000 Gres=gpu:{kinds[rack]}:{GPUS_A_NODE}"
        f" Features={kinds[rack]} Weight={rack + 1}"
        for port, (name, rack) in enumerate(RACK_OF.items(), 17001)
    ]
    partition = "PartitionName=gpu Nodes=ALL Default=YES State=UP"
    _write(folder / "slurm.conf", defaults | dict(settings), *nodes, partition)
    _write(folder / "cgroup.conf", {"CgroupPlugin": "disabled"})
    _write(
        folder / "topology.conf",
        {},
        "SwitchName=rack1 Nodes=n[1-2]",
        "SwitchName=rack2 Nodes=n[3-4]",
        "SwitchName=spine Switches=rack[1-2]",
    )
    files = f"{folder}/gpu[0-{GPUS_A_NODE - 1}]"
    gres = [
        f"NodeName={name} Name=gpu Type={kinds[rack]} File={files}"
        for name, rack in RACK_OF.items()
    ]
    _write(folder / "gres.conf", {}, *gres)
    for index in range(GPUS_A_NODE):
        # slurmd wants a device for each GPU. These are copies of /dev/null.
        os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    for name in ("state", "spool"):
        (folder / name).mkdir()


def power_down(folder: Path) -> None:
    """Slurm then gives its nodes to jobs, and waits for ever for them to boot.

    That needs no slurmd, which in 22.05 does not start without a cgroup.
    """
    text = (folder / "slurm.conf").read_text().replace(" Weight=", " State=CLOUD Weight=")
    programs = {f"{it}Program": "/bin/true" for it in ("Resume", "Suspend")}
    settings = {"SuspendTime": 3600, "ResumeTimeout": 3600, "PrivateData": "cloud"}
    _write(folder / "slurm.conf", programs | settings, text)


def write_accounting(folder: Path, plugins: Path, kinds: Sequence[str]) -> dict[str, str]:
    """Gives what slurm.conf must then say."""
    settings = {
        "DbdHost": "localhost",
        "DbdAddr": "127.0.0.1",
        "SlurmUser": "root",
        "PluginDir": plugins,
        "AuthInfo": f"socket={folder}/munge.sock",
        "PidFile": folder / "slurmdbd.pid",
        "LogFile": folder / "slurmdbd.log",
        "StorageType": "accounting_storage/mysql",
        "StorageHost": "127.0.0.1",
        "StorageUser": "root",
    }
    (folder / "slurmdbd.conf").touch(0o600)
    _write(folder / "slurmdbd.conf", settings)
    typed = "".join(f",gres/gpu:{kind}" for kind in kinds)
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": "127.0.0.1",
        "AccountingStoragePass": f"{folder}/munge.sock",
        "AccountingStorageTRES": f"gres/gpu{typed}",
        "AccountingStoreFlags": "job_comment",
    }
