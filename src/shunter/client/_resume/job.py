"""Which job this process belongs to, and so which saves are its own."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from shunter.client._resume.saves import Saves

_FOLDER = "_shunter"
"""The Trainer uploads nothing to the Hub whose name begins with an underscore."""
_ADDED_FOR_A_RANK = re.compile(r"--local[-_]rank=|hydra\.(run\.dir|job\.name|output_subdir)=")

_trainings: Counter[Path] = Counter()


class Job(NamedTuple):
    name: str
    restarts: int | None
    """None if nothing counts them. The name is then the user's, and is trusted not to repeat."""

    def next_saves(self, folder: str | os.PathLike[str]) -> Saves:
        """One job may train several times: by several commands, or in turn within one."""
        if "://" in str(folder):
            raise ValueError(f"{folder} is not on a file system; name a folder that is")
        home = Path(folder).resolve() / _FOLDER
        _trainings[home] += 1
        words = [word for word in sys.argv[1:] if not _ADDED_FOR_A_RANK.match(word)]
        # Lightning starts its other ranks by the script's full path.
        command = self.name, Path(sys.argv[0]).name, words
        digest = sha256(ascii(command).encode()).hexdigest()[:12]
        label = re.sub(r"[^\w-]", "_", self.name, flags=re.ASCII)[:64]
        return Saves(home / f"{label}-{digest}-{_trainings[home]}", self.restarts)


def this_job() -> Job | None:
    """None outside a job, and in a sample, whose work is thrown away."""
    env = os.environ
    if env.get("SHUNTER_SAMPLE"):
        return None
    if name := env.get("SHUNTER_JOB_ID"):
        restarts = env.get("SHUNTER_RESTART_COUNT")
        # Ids begin again in each state folder.
        name = "-".join(filter(None, [name, env.get("SHUNTER_JOB_NONCE")]))
        return Job(f"job-{name}", int(restarts) if restarts else None)
    if name := env.get("SLURM_JOB_ID"):
        return Job(f"slurm-{name}", int(env.get("SLURM_RESTART_COUNT") or 0))
    if env.get("KUBERNETES_SERVICE_HOST"):
        warnings.warn("this pod will not resume, as it sets no SHUNTER_JOB_ID", stacklevel=4)
    return None
