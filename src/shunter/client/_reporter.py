"""Writes to the file that SHUNTER_REPORTS names."""

from __future__ import annotations

import atexit
import os
from time import monotonic

IS_FIRST_RANK = os.environ.get("RANK", os.environ.get("NODE_RANK", "0")) == "0"

_SHORTEST_GAP_S = 0.25
"""Also the wait for the first line, as the first steps fill caches and choose kernels."""
_LONGEST_GAP_S = 10.0
_GAP_A_SECOND_RUN = 0.05


class ProgressReporter:
    """Turns a call at every step into an occasional line in the report file."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._first_call_s: float | None = None
        self._due_s = 0.0
        self._samples = 0
        self._noise_scale: float | None = None
        self._unsent: tuple[float, float] | None = None

    def note(self, done: float, samples: int, noise_scale: float | None) -> None:
        if not self._path:
            return
        now_s = monotonic()
        self._samples += samples
        self._unsent = done, now_s
        if noise_scale is not None:
            self._noise_scale = noise_scale
        if self._first_call_s is None:
            self._first_call_s, self._due_s = now_s, now_s + _SHORTEST_GAP_S
            # The last call says how much a job that was stopped has saved.
            atexit.register(self.flush)
        elif now_s >= self._due_s:
            gap_s = (now_s - self._first_call_s) * _GAP_A_SECOND_RUN
            self._due_s = now_s + min(max(gap_s, _SHORTEST_GAP_S), _LONGEST_GAP_S)
            self.flush()

    def checkpointed(self, *, is_stopping: bool) -> None:
        if self._path:
            self.flush()
            append_line(self._path, "checkpoint stopping" if is_stopping else "checkpoint")

    def flush(self) -> None:
        if not (self._path and self._unsent):
            return
        (done, time_s), self._unsent = self._unsent, None
        try:
            # Only here do values become floats: for a tensor, that waits for the GPU.
            line = f"progress {float(done)} time_s={time_s:.4f}"
            if self._samples:
                line += f" samples={float(self._samples)}"
            if self._noise_scale is not None:
                line += f" noise_scale={float(self._noise_scale)}"
        except (TypeError, ValueError):
            return
        append_line(self._path, line)


this_process = ProgressReporter(os.environ.get("SHUNTER_REPORTS"))


def append_line(path: str, line: str) -> None:
    try:
        file = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, f"{line}\n".encode())
        finally:
            os.close(file)
    except OSError:
        # No report is worth failing a training for.
        pass
