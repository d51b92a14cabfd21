"""Slurm's files and the service's, for Debian's and Ubuntu's packages, and how to install them."""

import re
import secrets
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from pathlib import Path

from shunter.formats.slurm.gres import UNTYPED
from shunter.model.cluster import Node
from shunter.model.errors import InputError, quoted
from shunter.model.gpu_names import parse_gpu_name

_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_KIND = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_FIRST_RENDER_MINOR = 128
_MEMORY_FOR_JOBS = 0.95
"""Slurm also closes a node that reports less than it was said to have, as after a new kernel."""

_SLURM = """\
# Written by `shunter setup slurm`. Every server needs the same file.
ClusterName=lab
SlurmctldHost={controller}
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
MailProg=/bin/true
MpiDefault=none
{tracking}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
DefMemPerCPU=1024
# Cores are counted and not confined, so a job that asks for none can use whichever are idle.
DefCpuPerGPU=1
PropagateResourceLimits=NONE
SchedulerParameters=batch_sched_delay=0
# A server that has rebooted takes jobs again.
ReturnToService=2
# From this file the service learns how jobs ended while it was away.
JobCompType=jobcomp/filetxt
JobCompLoc=/var/lib/slurm/slurmctld/ended-jobs

{nodes}PartitionName=all Nodes=ALL Default=YES
"""
_TRACKING = {
    True: "ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup",
    False: "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none",
}
_CGROUPS = {
    True: "ConstrainDevices=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n",
    False: "CgroupPlugin=disabled\n",
}
_SERVICE = """\
backend: slurm
shadow: false
state: /var/lib/shunter
poll: 1s
"""
_UNIT = """\
[Unit]
Description=Shunter job scheduler
After=network.target nss-user-lookup.target remote-fs.target munge.service slurmctld.service

[Service]
Type=exec
ExecStart="{python}" -m shunter serve --config /etc/shunter/shunter.yaml
StateDirectory=shunter
# Users pass through the folder to reach the socket, and cannot list it.
StateDirectoryMode=0711
# It also ends if Slurm does not answer at its start.
Restart=on-failure
RestartSec=5
# A signal to a job, once noted, must still be sent.
KillMode=process
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
"""


def write_files(
    folder: Path,
    nodes: Sequence[Node],
    device_files: Mapping[str, Sequence[str]],
    controller: str,
    *,
    cgroups: bool,
) -> None:
    """Raises InputError."""
    _check(nodes, controller)
    lines = "".join(map(_node_line, nodes))
    texts = {
        "slurm.conf": _SLURM.format(
            controller=controller, tracking=_TRACKING[cgroups], nodes=lines
        ),
        "gres.conf": "".join(it for node in nodes for it in _gres_lines(node, device_files)),
        "cgroup.conf": _CGROUPS[cgroups],
        "shunter.yaml": _SERVICE,
        "shunter.service": _UNIT.format(python=sys.executable.replace("%", "%%")),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    # Whoever has the key can act as any user of the cluster.
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))


def instructions(folder: Path, nodes: Sequence[Node], controller: str) -> str:
    others = [node.name for node in nodes if node.name != controller]
    enter = f"cd {shlex.quote(folder.resolve().name)}"
    steps = {controller: _commands(["slurmctld", *["slurmd"] * (len(others) < len(nodes))])}
    steps[controller] += [
        "install -D --backup -m 644 shunter.yaml /etc/shunter/shunter.yaml",
        "install --backup -m 644 shunter.service /etc/systemd/system/",
        "systemctl daemon-reload",
        "systemctl enable shunter",
        "systemctl restart shunter",
    ]
    steps |= {", ".join(others): _commands(["slurmd"])} if others else {}
    parts = [
        f"Nothing has been installed. Copy {folder} to each server. It holds the cluster's secret"
        " key, so let only root read it, and delete it afterwards."
    ]
    for hosts, commands in steps.items():
        parts.append(f"As root on {hosts}:\n" + "\n".join(f"    {it}" for it in (enter, *commands)))
    return "\n\n".join([*parts, f"Then run `shunter setup check` on {controller}."])


def _commands(daemons: list[str]) -> list[str]:
    names = " ".join(daemons)
    return [
        f"apt-get install --yes munge slurm-client {names}",
        "install --backup -m 644 slurm.conf gres.conf cgroup.conf /etc/slurm/",
        "install --backup -m 400 -o munge -g munge munge.key /etc/munge/",
        f"systemctl enable munge {names}",
        f"systemctl restart munge {names}",
    ]


def _check(nodes: Sequence[Node], controller: str) -> None:
    names = Counter(node.name for node in nodes)
    for name in (controller, *names):
        if not _HOST.fullmatch(name):
            raise InputError(f"{quoted(name)} is not a host's name as `hostname --short` gives it")
        if names[name] > 1:
            raise InputError(f"the server {name} is described twice")
    for node in nodes:
        if inf in (node.cpu_milli, node.memory_mib) or node.cpu_milli < 1000:
            cause = f"Slurm must know the cpus and the memory of {node.name}"
            raise InputError(f"{cause}; `shunter setup node` there prints them")
        if odd := next((kind for kind in node.devices if not _KIND.fullmatch(kind)), None):
            raise InputError(f"{quoted(odd)} cannot be a type in Slurm; name it as in rtx3090")


def _gpus(node: Node) -> list[str]:
    return [kind for kind in node.devices if kind.lower() != "cpu"]


def _node_line(node: Node) -> str:
    counts = Counter(_gpus(node)).items()
    gres = ",".join(f"gpu:{n}" if kind == UNTYPED else f"gpu:{kind}:{n}" for kind, n in counts)
    sizes = (
        f"CPUs={int(node.cpu_milli // 1000)} RealMemory={int(node.memory_mib * _MEMORY_FOR_JOBS)}"
    )
    return f"NodeName={node.name} {sizes}{f' Gres={gres}' if gres else ''}\n"


def _gres_lines(node: Node, device_files: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """In the order of the files' numbers, which is how Slurm numbers the GPUs."""
    usual = [
        f"/dev/dri/renderD{_FIRST_RENDER_MINOR + at}"
        if parse_gpu_name(kind).is_amd
        else f"/dev/nvidia{at}"
        for at, kind in enumerate(_gpus(node))
    ]
    gpus = zip(device_files.get(node.name) or usual, _gpus(node), strict=False)
    for file, kind in sorted(gpus, key=lambda gpu: (len(gpu[0]), gpu[0])):
        typed = "" if kind == UNTYPED else f" Type={kind}"
        yield f"NodeName={node.name} Name=gpu{typed} File={file}\n"
