"""Real jobs that are hard to end, and ways to watch them without timing anything."""

import sys
import time
from pathlib import Path

import psutil

PATIENCE_S = 60

_DETACHED_WORKER = """
import os, signal, sys, time
ready, told = os.pipe()
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    def on_term(*_):
        open("warned", "w").close()
        if sys.argv[1] == "obeys":
            os._exit(0)
    signal.signal(signal.SIGTERM, on_term)
    with open("worker.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename("worker.tmp", "worker")
    os.write(told, b"!")
    time.sleep(120)
    os._exit(0)
os.read(ready, 1)
time.sleep(float(sys.argv[2]))
"""


def with_detached_worker(*, obeys_term: bool, parent_exits: bool = False) -> list[str]:
    """Its worker writes its id to the file `worker`, and creates `warned` on TERM."""
    manner = "obeys" if obeys_term else "ignores"
    return [sys.executable, "-Sc", _DETACHED_WORKER, manner, "0" if parent_exits else "120"]


def eventually(condition, every_s: float = 0.01, patience_s: float = PATIENCE_S) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every_s)


def worker_in(folder: Path) -> psutil.Process:
    eventually((folder / "worker").exists)
    return psutil.Process(int((folder / "worker").read_text()))


def is_gone(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
