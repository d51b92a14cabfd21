"""The test site's files: two racks of two nodes, with four GPUs a node and one type a rack."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

NODES = {"n1": "a100", "n2": "a100", "n3": "v100", "n4": "v100"}
GPUS_A_NODE = 4
CLUSTER = "test"


def _write(path: Path, settings: Mapping[str, object], *lines: str) -> None:
    pairs = [f"{key}={value}" for key, value in settings.items()]
    path.write_text("".join(f"{line}\n" for line in (*pairs, *lines)))


def write_site(folder: Path, plugins: Path, settings: Mapping[str, str]) -> None:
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
        f" CPUs=16 RealMemory=64000 Gres=gpu:{kind}:{GPUS_A_NODE}"
        for port, (name, kind) in enumerate(NODES.items(), 17001)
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
    gres = [f"NodeName={name} Name=gpu Type={kind} File={files}" for name, kind in NODES.items()]
    _write(folder / "gres.conf", {}, *gres)
    for index in range(GPUS_A_NODE):
        # slurmd wants a device for each GPU. These are copies of /dev/null.
        os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    for name in ("state", "spool"):
        (folder / name).mkdir()


def write_accounting(folder: Path, plugins: Path) -> dict[str, str]:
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
    kinds = "".join(f",gres/gpu:{kind}" for kind in dict.fromkeys(NODES.values()))
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": "127.0.0.1",
        "AccountingStoragePass": f"{folder}/munge.sock",
        "AccountingStorageTRES": f"gres/gpu{kinds}",
        "AccountingStoreFlags": "job_comment",
    }
