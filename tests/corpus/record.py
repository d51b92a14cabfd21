"""Records the corpus anew: `python -m tests.corpus.record [NAME]...`. Keras must be installed too.

A recording has a row for each write: its time, the steps of training done by then, and its text.
"""

import gzip
import json
import os
import subprocess
import sys
import sysconfig
import time
from codecs import getincrementaldecoder
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from shunter.formats.jobs.sources import recognise_files

SCRIPTS, LOGS = Path(__file__).with_name("scripts"), Path(__file__).with_name("logs")
ARGUMENTS = {path.stem: [] for path in sorted(SCRIPTS.glob("*.py")) if path.stem != "work"} | {
    "trainer.evaluates_first": ["--evaluate-first"],
    "trainer.quiet": ["--quiet"],
    "lightning_fit.tqdm": ["--tqdm"],
}


def command_of(name):
    return [sys.executable, str(SCRIPTS / f"{name.partition('.')[0]}.py"), *ARGUMENTS[name]]


def recognition_of(name):
    return recognise_files({"workdir": str(SCRIPTS), "command": command_of(name)})


def read_recording(name):
    return json.loads(gzip.decompress((LOGS / f"{name}.json.gz").read_bytes()))


def record(name):
    env = os.environ | {
        "CORPUS_MARKS": "1",
        "PYTHONUNBUFFERED": "1",
        "KERAS_BACKEND": "torch",
        "OMP_NUM_THREADS": "1",
    }
    env |= {"TTY_COMPATIBLE": "1"} if recognition_of(name).draws_with_rich else {}
    rows, steps, decode = [], 0, getincrementaldecoder("utf-8")().decode
    with TemporaryDirectory() as folder:
        began_s, pipes = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command_of(name), cwd=folder, env=env, **pipes) as process:
            while data := os.read(process.stdout.fileno(), 1 << 20):
                steps, text = steps + data.count(0), decode(data.replace(b"\0", b""))
                for path in (folder, sysconfig.get_path("purelib"), str(SCRIPTS)):
                    text = text.replace(path, ".")
                rows.append([round(time.monotonic() - began_s, 2), steps, text])
    assert process.returncode == 0, rows[-5:]
    rows.append([round(time.monotonic() - began_s, 2), steps, ""])
    (LOGS / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(rows).encode(), mtime=0))


if __name__ == "__main__":
    LOGS.mkdir(exist_ok=True)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(record, sys.argv[1:] or ARGUMENTS))
