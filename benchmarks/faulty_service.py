"""A real service to which things are done: kills, clock steps, a full disk and restores."""

import encodings.utf_8_sig  # noqa: F401 (its users may be unable to read Python's own files)
import multiprocessing
import os
import shutil
import sys
import time
from contextlib import suppress
from ctypes import c_double
from pathlib import Path
from threading import Timer
from typing import Any

import psutil

from shunter.cli.app import main
from shunter.remote import Client, Unreachable
from shunter.service.store import upkeep
from shunter.service.store.database import store_path

PATIENCE_S = 120.0
DEVICES = 4

_LOADED = ["shunter.api.app", "shunter.api.server", "shunter.backends.local.backend"]


class FaultyService:
    """It is started again whenever a call finds it dead. `disk` is a small one of its own."""

    def __init__(self, folder: Path, disk: Path) -> None:
        self.crashes = 0
        self._folder, self._state, self._filler = folder, disk / "state", disk / "filler"
        # Forked with its modules loaded, so that it is back while its jobs still run.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, *_LOADED])
        self._clock_ahead_s = self._context.RawValue(c_double)
        self.start()

    def start(self) -> None:
        arguments = self._folder, self._state, self._clock_ahead_s
        self._process = self._context.Process(target=_be_the_service, args=arguments)
        self._process.start()

    def call(self, uid: int, method: str, *arguments: object, **fields: object) -> Any:
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            os.seteuid(uid)
            try:
                with Client(self._state, patience_s=0) as client:
                    answer = getattr(client, method)(*arguments, **fields)
                    return b"".join(answer) if method == "logs" else answer
            except Unreachable:
                if time.monotonic() > deadline_s:
                    raise
            finally:
                os.seteuid(os.getuid())
            if not self._process.is_alive():
                self.stop()
                self.start()
            time.sleep(0.02)

    def stop(self, *, kill: bool = True) -> None:
        (self._process.kill if kill else self._process.terminate)()
        self._process.join()
        self.crashes += (self._process.exitcode or 0) > 0

    def kill_in(self, delay_s: float) -> Timer:
        (timer := Timer(delay_s, self._process.kill)).start()
        return timer

    def kill_a_supervisor(self, choose: Any) -> str | None:
        """Gives the name of its job."""
        records = sorted(self._state.glob("runs/v1/*/*.record"))
        with suppress(OSError, IndexError, ValueError, KeyError, psutil.Error):
            record = choose(records).read_text()
            command = psutil.Process(int(record.split('"command": "')[1].split()[0]))
            env, supervisor = command.environ(), command.parent()
            name = f"{env['NAME']}/{env.get('SHUNTER_ARRAY_TASK_ID', '')}"
            if supervisor and "supervision.forker" in " ".join(supervisor.cmdline()):
                supervisor.kill()
                return name
        return None

    def set_clock(self, ahead_s: float) -> None:
        self._clock_ahead_s.value = ahead_s

    def fill_disk(self) -> None:
        with suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            for size in (1 << 20, 4096):
                with suppress(OSError):
                    while filler.write(bytes(size)) == size:
                        pass

    def free_disk(self) -> None:
        self._filler.unlink(missing_ok=True)

    def back_up(self, name: str) -> Path:
        upkeep.back_up(self._state, backup := self._folder / name)
        return backup

    def restore(self, backup: Path, *, by_hand: bool) -> None:
        if by_hand:
            shutil.copyfile(backup, store_path(self._state))
        elif replaced := upkeep.restore(self._state, backup).replaced:
            Path(replaced).unlink()

    def trim_logs(self) -> None:
        """As an admin would, so that the disk is full only when it is meant to be."""
        for log in self._state.glob("logs/*.log"):
            if log.stat().st_size > 4096:
                os.truncate(log, 4096)


def _be_the_service(folder: Path, state: Path, clock_ahead_s: c_double) -> None:
    real_time = time.time
    time.time = lambda: real_time() + clock_ahead_s.value
    os.environ |= {"SHUNTER_PROFILES": str(folder / "profiles.db"), "CUDA_VISIBLE_DEVICES": ""}
    os.dup2(os.open(folder / "service.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    options = ["--state", str(state), "--cluster", f"gpu=1x{DEVICES}", "--min-run", "0s"]
    sys.argv = ["shunter", "serve", *options]
    main()
