"""What the real GPUs are doing, whoever makes them do it."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from shunter.backends.base import DeviceUse
from shunter.backends.local.hardware import amdgpu, nvml, sysfs
from shunter.backends.local.hardware.machine import Machine
from shunter.model.cluster import Placement, Slot
from shunter.model.commands import Start

Place = tuple[int, int]
"""A node and a device."""

_FIRST_PRETENDED = 1000
"""No real GPU has such an index."""
_UPGRADED = "its driver has been upgraded; reboot, and if that is done, restart Shunter"


class _Reading(NamedTuple):
    """What a GPU is doing now. Each field is None, or empty, where the GPU does not say."""

    pids: tuple[int, ...]
    used_mib: int | None
    total_mib: int | None
    busy_percent: int | None
    fault: str


def places(placement: Placement) -> list[Place]:
    return [(node, device) for node, devices in placement for device in devices]


class GpuWatch:
    """Asks the GPUs' drivers. On one that a run holds, every process counts as that run's.

    Process ids would not tell: a driver's are the host's, and a job's may be a container's.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._idle_since_s: dict[Place, float] = {}
        self._peak_mib: dict[Place, int] = {}

    def observe(self, held: Collection[Place]) -> list[DeviceUse]:
        now_s, uses = time.monotonic(), []
        for place, reading in self._read(self._uuids):
            if place in held:
                self._peak_mib[place] = max(self._peak_mib.get(place, 0), reading.used_mib or 0)
            if place not in held or reading.busy_percent != 0:
                self._idle_since_s.pop(place, None)
            else:
                self._idle_since_s.setdefault(place, now_s)
            idle_s = now_s - self._idle_since_s.get(place, now_s)
            outside = () if place in held else reading.pids
            busy = None if reading.busy_percent is None else reading.busy_percent / 100
            uses.append(DeviceUse(*place, reading.used_mib, outside, idle_s, reading.fault, busy))
        return uses

    def release(self, placement: Placement) -> None:
        for place in places(placement):
            self._idle_since_s.pop(place, None)
            self._peak_mib.pop(place, None)

    def obstacle(self, start: Start, held: Collection[Place], need_mib: int | None) -> str:
        """Why it must not start, by what has happened since the last look."""
        for place, reading in self._read(places(start.placement)):
            if reading.fault:
                return f"GPU {place[1]} is out of use: {reading.fault}"
            if place not in held and reading.pids:
                pid = reading.pids[0]
                return f"GPU {place[1]} is used by process {pid}, which Shunter did not start"
            if start.packed:
                return self._obstacle_to_packing(place, reading, need_mib)
        return ""

    def indexes(self, slot: Slot, *, sees_only_these: bool) -> list[int]:
        """Of a run's GPUs on one node, as CUDA numbers them in the order of the bus, or ROCm."""
        import pynvml

        own = {at: self._uuids.get((slot.node, at)) for at in slot.devices}
        orders = [[card.uuid for card in amdgpu.cards()]]
        with suppress(pynvml.NVMLError):
            seen = nvml.cards() if _of_nvidia(own.values()) else []
            orders.append([card.get("UUID") for card in seen if not nvml.is_withheld(card)])
        numbers: dict[str, int] = {}
        for order in orders:
            shown = [uuid for uuid in order if uuid in own.values() or not sees_only_these]
            numbers |= {uuid: number for number, uuid in enumerate(shown)}
        before = _FIRST_PRETENDED + sum(map(len, self._machine.devices[: slot.node]))
        return [
            numbers[uuid] if uuid and uuid in numbers else before + at
            for at, uuid in own.items()
            if self._machine.devices[slot.node][at].gpu_uuid
        ]

    def variables(self, slot: Slot, *, sees_only_these: bool) -> dict[str, str]:
        """Those that show a run its own GPUs on one node, and no other."""
        uuids = [each.gpu_uuid for each in self._machine.devices_at(slot) if each.gpu_uuid]
        own = list(zip(uuids, self.indexes(slot, sees_only_these=sees_only_these), strict=True))
        cuda = ",".join(str(index) for uuid, index in own if not amdgpu.is_amd(uuid))
        # Ray refuses ROCm's variable in some versions, so it is not set without need.
        real = list(self._uuids.values())
        if not (any(map(amdgpu.is_amd, real)) if real else amdgpu.cards()):
            return {"CUDA_VISIBLE_DEVICES": cuda}
        # An index depends on which GPUs the job's user may open, and a UUID does not.
        rocr = [
            uuid if uuid.startswith("GPU-") else str(index)
            for uuid, index in own
            if amdgpu.is_amd(uuid)
        ]
        hip = ",".join(map(str, range(len(rocr))))
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(rocr),
            "HIP_VISIBLE_DEVICES": hip,
            # Scripts count their GPUs by it, whoever made them.
            "CUDA_VISIBLE_DEVICES": hip if hip and not sysfs.has_nvidia_gpu() else cuda,
        }

    def minors(self, slot: Slot) -> list[int] | None:
        """The numbers of its NVIDIA GPUs' device files. None if the driver has no such files."""
        uuids = _of_nvidia(map(self._uuids.get, places((slot,))))
        minors = [nvml.Card("UUID", uuid).get("MinorNumber") for uuid in uuids]
        return None if None in minors else minors

    def other_amd_minors(self, slot: Slot) -> list[int]:
        """The numbers in /dev/dri of the AMD GPUs that are not its own."""
        own = set(map(self._uuids.get, places((slot,))))
        others = (card for card in amdgpu.cards() if card.uuid not in own)
        return sorted({minor for card in others for minor in card.minors()})

    def _obstacle_to_packing(self, place: Place, reading: _Reading, need_mib: int | None) -> str:
        """An unstated need is taken to be that of the run that is there."""
        uuid = self._uuids[place]
        if not amdgpu.is_amd(uuid) and nvml.Card("UUID", uuid).is_exclusive():
            return f"GPU {place[1]} is in exclusive mode, and so takes one job at a time"
        if reading.used_mib is None or reading.total_mib is None:
            return ""
        used_mib = max(reading.used_mib, self._peak_mib.get(place, 0))
        if used_mib + (need_mib or used_mib) <= reading.total_mib:
            return ""
        return f"the job that it would join uses {used_mib} of the GPU's {reading.total_mib} MiB"

    @cached_property
    def _uuids(self) -> dict[Place, str]:
        """Of the GPUs that are not pretended. NVML stays open, as opening it can take seconds."""
        import pynvml

        uuids = {
            (node, index): device.gpu_uuid
            for node, devices in enumerate(self._machine.devices)
            for index, device in enumerate(devices)
            if device.gpu_uuid and not device.is_pretended
        }
        with suppress(pynvml.NVMLError):
            if _of_nvidia(uuids.values()):
                pynvml.nvmlInit()
            return uuids
        return {place: uuid for place, uuid in uuids.items() if amdgpu.is_amd(uuid)}

    def _read(self, wanted: Iterable[Place]) -> Iterator[tuple[Place, _Reading]]:
        """Those that are not pretended."""
        uuids = {place: self._uuids[place] for place in wanted if place in self._uuids}
        amd = (
            {it.uuid: it for it in amdgpu.cards()}
            if any(map(amdgpu.is_amd, uuids.values()))
            else {}
        )
        for place, uuid in uuids.items():
            yield (
                place,
                _read_amd(amd.get(uuid)) if amdgpu.is_amd(uuid) else self._read_nvidia(place),
            )

    def _read_nvidia(self, place: Place) -> _Reading:
        card = nvml.Card("UUID", self._uuids[place])
        pids = tuple(each.pid for each in card.get("ComputeRunningProcesses") or ())
        memory, rates = card.get("MemoryInfo"), card.get("UtilizationRates")
        fault = card.obstacle() or _UPGRADED * nvml.is_library_replaced()
        if card.handle is None and not fault:
            fault = self._machine.devices[place[0]][place[1]].fault or f"NVML says: {card.error}"
        used_mib, total_mib = memory and memory.used >> 20, memory and memory.total >> 20
        return _Reading(pids, used_mib, total_mib, rates and rates.gpu, fault)


def _read_amd(card: amdgpu.Card | None) -> _Reading:
    if not card:
        return _Reading((), None, None, None, "its driver no longer lists it")
    pids = tuple(card.users())
    return _Reading(pids, card.used_mib(), card.total_mib(), card.busy_percent(), card.obstacle())


def _of_nvidia(uuids: Iterable[str | None]) -> list[str]:
    return [uuid for uuid in uuids if uuid and not amdgpu.is_amd(uuid)]
