"""A new user: a clean environment, an empty home, and the examples but none of the source."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_S = 300


def code_blocks(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


class Stranger:
    def __init__(self, folder, pins):
        self.home, self._programs = folder / "home", folder / "venv" / "bin"
        shutil.copytree(ROOT / "examples", self.home / "examples")
        venv.create(self._programs.parent)
        self._pins = pins
        path = f"{self._programs}{os.pathsep}{os.defpath}"
        self.env = {"PATH": path, "HOME": str(self.home), "TMPDIR": str(folder), "LANG": "C.UTF-8"}

    def install(self, requirement):
        pip = [sys.executable, "-m", "pip", "--python", self._programs / "python"]
        options = ["--quiet", "--no-compile", "--constraint", self._pins]
        subprocess.run([*pip, "install", *options, requirement], check=True)

    @contextmanager
    def started(self, script, output):
        """Whatever the script leaves running ends with it."""
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.home,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()

    def run(self, script, status=0):
        """Gives its output and errors together."""
        with tempfile.TemporaryFile("w+") as output:
            with self.started(script, output) as shell, suppress(subprocess.TimeoutExpired):
                shell.wait(PATIENCE_S)
            output.seek(0)
            said = output.read()
        assert shell.returncode == status, said
        return said
