"""Which Slurm is there, and those of its settings that Shunter must heed."""

import re
from typing import NamedTuple

from shunter.backends.slurm.programs import Programs

KNOWN_VERSIONS = ("22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05")

_VERSION = re.compile(r"[0-9]{2}\.[0-9]{2}")


class SlurmConfig(NamedTuple):
    """From `scontrol show config`."""

    version: str
    """Of the client programs, which decide what is printed."""
    controller_version: str
    identity: str
    """It differs between clusters."""
    counts_memory: bool
    enforces_limits: bool
    remembers_s: float
    """For how long an ended job is listed, and so can be requeued. Zero is for ever."""
    job_defaults: str
    preempts_by_partition: bool
    slurmd_port: int
    log: str
    """The controller's."""

    @property
    def unknown_version(self) -> str:
        """In words, if there is one."""
        for version in (self.version, self.controller_version):
            if version not in KNOWN_VERSIONS:
                known = f"{KNOWN_VERSIONS[0]} to {KNOWN_VERSIONS[-1]}"
                return f"this is Slurm {version}, and Shunter knows only {known}"
        return ""

    @property
    def lists_excluded_nodes(self) -> bool:
        """Under a long name. Earlier versions print nothing for it, and have only `%x`."""
        return self.version >= "24.05"

    @property
    def changes_gpu_types(self) -> bool:
        """22.05 shows a waiting job's new type, and then never starts it. 24.11 is known to."""
        return self.controller_version >= "24.11"

    @property
    def lists_exclusive(self) -> bool:
        """Since then `OverSubscribe` is `NO` for ordinary jobs too."""
        return self.version >= "26.05"


def read_config(programs: Programs) -> SlurmConfig:
    """Raises SlurmError."""
    text = programs.read("scontrol", "show", "config")
    values = dict(re.findall(r"(?m)^(\S+) *= (.*)", text))
    age = values.get("MinJobAge", "").partition(" ")[0]
    return SlurmConfig(
        _version(programs.read("squeue", "--version")),
        _version(values.get("SLURM_VERSION", "")),
        " ".join(values.get(it, "") for it in ("ClusterName", "SlurmctldHost[0]", "SlurmctldPort")),
        "MEMORY" in values.get("SelectTypeParameters", ""),
        "limits" in values.get("AccountingStorageEnforce", ""),
        int(age) if age.isdecimal() else 0,
        values.get("JobDefaults", ""),
        "partition_prio" in values.get("PreemptType", ""),
        int(port) if (port := values.get("SlurmdPort", "")).isdecimal() else 0,
        values.get("SlurmctldLogFile", ""),
    )


def _version(text: str) -> str:
    return found[0] if (found := _VERSION.search(text)) else "of no stated version"
