"""The installed programs, behind launchers that tie them to one rig."""

import os
import shlex
from pathlib import Path

VERSION = os.environ.get("TESTED_SLURM", "24.11")
INSTALLED = Path(__file__).parents[3] / f".engines/slurm-{VERSION}"
INTERFACE = "slurm-rig"
"""It exists only in a rig's network namespace."""

_LAUNCHER = """#!/bin/sh
[ -e /proc/sys/net/ipv4/conf/{interface} ] || {{ echo "not in the rig's network" >&2; exit 1; }}
export SLURM_CONF={conf}
exec {command} "$@"
"""


def plugins() -> Path:
    for found in INSTALLED.glob("usr/lib/*/slurm-wlm"):
        return found
    raise OSError("Slurm is not installed; `make test-engines` installs it")


def write_launchers(folder: Path) -> Path:
    """Gives a folder for PATH. They refuse to run against any other Slurm."""
    conf = shlex.quote(str(folder / "slurm.conf"))
    (folder / "bin").mkdir()
    for program in INSTALLED.glob("programs/*"):
        command = shlex.quote(str(program))
        launcher = folder / "bin" / program.name
        launcher.write_text(_LAUNCHER.format(interface=INTERFACE, conf=conf, command=command))
        launcher.chmod(0o755)
    return folder / "bin"
