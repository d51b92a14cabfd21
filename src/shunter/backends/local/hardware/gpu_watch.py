"""What the real GPUs are doing, whoever makes them do it."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from shunter.backends.base import DeviceUse
from shunter.backends.local.hardware.machine import Machine
from shunter.model.cluster import Placement
from shunter.model.commands import Start

Place = tuple[int, int]
"""A node and a device."""


class _Reading(NamedTuple):
    """What a GPU is doing now. Each field is None, or empty, where the GPU does not say."""

    pids: tuple[int, ...]
    used_mib: int | None
    total_mib: int | None
    busy_percent: int | None


def places(placement: Placement) -> list[Place]:
    return [(node, device) for node, devices in placement for device in devices]


class GpuWatch:
    """Reads the GPUs through NVML. On one that a run holds, every process counts as that run's.

    Process ids would not tell: NVML's are the host's, and a job's may be a container's.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._idle_since_s: dict[Place, float] = {}
        self._peak_mib: dict[Place, int] = {}

    def observe(self, held: Collection[Place]) -> list[DeviceUse]:
        now_s, uses = time.monotonic(), []
        for place in self._handles:
            reading = self._read(place)
            if place in held:
                self._peak_mib[place] = max(self._peak_mib.get(place, 0), reading.used_mib or 0)
            if place not in held or reading.busy_percent != 0:
                self._idle_since_s.pop(place, None)
            else:
                self._idle_since_s.setdefault(place, now_s)
            idle_s = now_s - self._idle_since_s.get(place, now_s)
            outside = () if place in held else reading.pids
            uses.append(DeviceUse(*place, reading.used_mib, outside, idle_s))
        return uses

    def release(self, placement: Placement) -> None:
        for place in places(placement):
            self._idle_since_s.pop(place, None)
            self._peak_mib.pop(place, None)

    def outsider(self, start: Start, held: Collection[Place]) -> str:
        """Why it must not start, if a process has come since the last look."""
        for place in places(start.placement):
            if place in self._handles and place not in held and (pids := self._read(place).pids):
                return f"GPU {place[1]} is used by process {pids[0]}, which Shunter did not start"
        return ""

    def lack_of_memory(self, start: Start, need_mib: int | None) -> str:
        """Why it must not join the run on its GPU. An unstated need is taken to be that run's."""
        if not start.packed or (place := places(start.placement)[0]) not in self._handles:
            return ""
        _, used_mib, total_mib, _ = self._read(place)
        if used_mib is None or total_mib is None:
            return ""
        used_mib = max(used_mib, self._peak_mib.get(place, 0))
        if used_mib + (need_mib or used_mib) <= total_mib:
            return ""
        return f"the job that it would join uses {used_mib} of the GPU's {total_mib} MiB"

    @cached_property
    def _handles(self) -> dict[Place, Any]:
        """NVML stays open from here on, as opening it can take seconds."""
        import pynvml

        handles = {}
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for node, devices in enumerate(self._machine.devices):
                for index, device in enumerate(devices):
                    if device.gpu_uuid:
                        # A declared GPU that the machine lacks is not found.
                        with suppress(pynvml.NVMLError):
                            handles[node, index] = pynvml.nvmlDeviceGetHandleByUUID(device.gpu_uuid)
        return handles

    def _read(self, place: Place) -> _Reading:
        import pynvml

        handle, used_mib, total_mib, busy_percent = self._handles[place], None, None, None
        pids: tuple[int, ...] = ()
        with suppress(pynvml.NVMLError):
            pids = tuple(each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            used_mib, total_mib = memory.used >> 20, memory.total >> 20
        with suppress(pynvml.NVMLError):
            busy_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        return _Reading(pids, used_mib, total_mib, busy_percent)
