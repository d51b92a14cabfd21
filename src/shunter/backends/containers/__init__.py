"""Keeps a job's containers to its own GPUs, and ends them with it.

A job that has a container engine on its PATH finds `wrapper.py` there first, under that name.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from shunter.backends.containers import wrapper


def with_wrappers(env: Mapping[str, str]) -> dict[str, str]:
    """Call it as the job's user, whose folders these are."""
    path = env.get("PATH", os.defpath)
    folders = [
        str(wrapper.FOLDERS / name) for name in wrapper.ENGINES if shutil.which(name, path=path)
    ]
    python = sys.executable if os.access(sys.executable, os.X_OK) else "python3"
    wrapped = {"PATH": os.pathsep.join([*folders, path]), "SHUNTER_PYTHON": python}
    return {**env, **(wrapped if folders else {})}


def command_to_end(env: Mapping[str, str]) -> list[str]:
    """For the job's user. Empty unless the run has started a container that might outlive it."""
    has_any = os.path.lexists(wrapper.note_path(env))
    script = '[ -x "$0" ] && exec "$0" -IS "$1"; exec python3 -IS "$1"'
    return ["/bin/sh", "-c", script, sys.executable, wrapper.__file__] * has_any


def refusal(command: Sequence[str]) -> str:
    """Why a job with this command could not keep or end its container, if that shows already."""
    program, *words = command
    if Path(program).name == "sudo" and (
        name := next((it for it in words if it in wrapper.DAEMONS), "")
    ):
        return f"a container that root starts cannot be ended; use `{name}` alone, or Apptainer"
    if (name := Path(program).name) not in wrapper.DAEMONS:
        return ""
    if name != program:
        return (
            f"write `{name}` without its folder, so that its container gets the job's GPUs and ends"
        )
    try:
        call = wrapper.read_call(name, words)
    except wrapper.Refused as error:
        return str(error)
    if call.verb in wrapper.ENTERING:
        return f"that container would outlive the job; {wrapper.ALTERNATIVE}"
    if call.verb == "run" and any(it.name in ("-d", "--detach") for it in call.options):
        return "the job would end at once, and its container with it; leave out -d"
    return ""
