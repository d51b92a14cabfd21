"""Starts `shunter run` as a real process."""

import json
import os
import subprocess
import sys

from tests.backends.processes import PATIENCE_S

# The hang-up is reset because these tests may themselves run under nohup.
MAIN = "import signal as s; s.signal(s.SIGHUP, s.SIG_DFL); import shunter.cli.app as a; a.main()"


def launcher(tmp_path):
    """The body of a fixture. Modules in `tmp_path` come first, so a test can fake NVML."""
    started = []
    (tmp_path / "tmp").mkdir()

    def launch(jobs, *options, output=subprocess.PIPE, **keys):
        (tmp_path / "jobs.yaml").write_text(json.dumps({"jobs": jobs, **keys}))
        process = subprocess.Popen(
            [sys.executable, "-c", MAIN, "run", "jobs.yaml", *options],
            cwd=tmp_path,
            env=os.environ
            | {
                "CUDA_VISIBLE_DEVICES": "0" if (tmp_path / "pynvml.py").exists() else "",
                "TMPDIR": str(tmp_path / "tmp"),
                "TERM": "xterm",
                "COLUMNS": "100",
            },
            stdout=output,
            stderr=output,
            text=True,
        )
        started.append(process)
        return process

    yield launch
    for process in started:
        with process:
            process.kill()


def finish(process):
    out, err = process.communicate(timeout=PATIENCE_S)
    return process.returncode, out, err
