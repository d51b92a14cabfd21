"""Finds the oldest Python that the client runs on. As a program, it prints its path or fails."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.install.stranger import ROOT

NAME = "python3.9"


def find():
    folders = [*os.get_exec_path(), ROOT / ".engines" / NAME / "bin"]
    if shutil.which("pyenv"):
        root = subprocess.check_output(["pyenv", "root"], text=True).strip()
        folders += Path(root).glob("versions/*/bin")
    for folder in folders:
        program = shutil.which(NAME, path=folder)
        # pyenv's shim is there even when the version is not selected, and then fails.
        if program and subprocess.run([program, "-V"], capture_output=True).returncode == 0:
            return program
    return None


if __name__ == "__main__":
    print(find() or sys.exit(f"there is no {NAME}"))
