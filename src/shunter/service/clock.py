"""Tells a clock that was set from time that has passed."""

import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

_SMALLEST_STEP_S = 2.0
"""A lesser difference is drift, or a delay between reading the two clocks."""


class ClockReading(NamedTuple):
    """The wall clock, beside one that nobody can set."""

    wall_s: float
    since_boot_s: float
    boot: str

    def step_since(self, earlier: "ClockReading") -> float:
        """By how much the wall clock has been set forward, as far as that can be told."""
        step_s = self.wall_s - earlier.wall_s - max(self.since_boot_s - earlier.since_boot_s, 0.0)
        return step_s if self.boot == earlier.boot and abs(step_s) > _SMALLEST_STEP_S else 0.0


def read_clock() -> ClockReading:
    return ClockReading(time.time(), time.clock_gettime(time.CLOCK_BOOTTIME), _boot())


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
