"""AlloX's matching: the schedule of one-device jobs with the least total completion time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment


class BusyDevice(NamedTuple):
    """A device, and how long it is still busy."""

    kind: int
    busy_s: float


def match(
    times_s: ArrayLike, devices: Sequence[BusyDevice], behind: Sequence[float] = ()
) -> list[list[int]]:
    """Each device's jobs, in running order.

    `times_s[job][kind]` is infinite where a kind cannot run a job; each job needs one that can.
    The k-th job from last on a device delays k jobs, so that slot costs k * time + busy time.
    `behind[kind]` further jobs, which are not matched here, follow on each device of a kind.
    """
    times = np.asarray(times_s, dtype=float)
    owners, places = _slots(devices, len(times))
    kinds, busy_s = (np.array(column)[owners] for column in zip(*devices, strict=True))
    delayed = places + np.array(behind)[kinds] if any(behind) else places
    jobs, slots = linear_sum_assignment(times[:, kinds] * delayed + busy_s)
    queues: list[list[int]] = [[] for _ in devices]
    for index in np.argsort(-places[slots], kind="stable").tolist():
        queues[owners[slots[index]]].append(int(jobs[index]))
    return queues


def _slots(devices: Sequence[BusyDevice], jobs: int) -> tuple[np.ndarray, np.ndarray]:
    """The device and the place from last of each slot that an optimum may need.

    Among devices of one kind, some optimum gives no more jobs to a later-free device than to an
    earlier one. So the r-th to come free gets at most jobs / r, which keeps the matrix narrow.
    """
    depths = [0] * len(devices)
    seen: dict[int, int] = {}
    for index in sorted(range(len(devices)), key=lambda index: devices[index].busy_s):
        kind = devices[index].kind
        seen[kind] = seen.get(kind, 0) + 1
        depths[index] = jobs // seen[kind]
    owners = np.repeat(np.arange(len(devices)), depths)
    firsts = np.cumsum(depths) - depths
    return owners, np.arange(len(owners)) - firsts[owners] + 1
