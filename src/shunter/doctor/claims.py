"""Which GPUs are somebody else's, and so must be left alone."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from psutil import Error, Process, process_iter

from shunter.backends.local.hardware.gpus import find_gpus
from shunter.backends.peers import peer_of
from shunter.doctor.inventory import FoundGpu
from shunter.doctor.results import SkippedError
from shunter.remote import Client, ServiceError
from shunter.remote.places import socket_address, states_to_try

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_MOST_IDLE_MIB = 2048
"""More than a driver and a desktop take. In a container, NVML may list nobody else's processes."""
_ANSWER_S = 5.0
_WHEN_FREE = "Run the doctor again when it is free."
_RELEASE = (
    "Stop that service, or `shunter drain` its node and name its state folder in SHUNTER_STATE."
    " Or give --ignore-service, with CUDA_VISIBLE_DEVICES set to the GPUs that it can spare."
)


def obstacle_on(gpu: FoundGpu) -> SkippedError | None:
    """Why it is not idle, if so."""
    use = gpu.read()
    if use.fault:
        return SkippedError("it is out of use; see the check of discovery")
    if use.outside_pids:
        return SkippedError("somebody computes on it", _WHEN_FREE)
    if (use.used_mib or 0) > _MOST_IDLE_MIB:
        return SkippedError(f"somebody holds {use.used_mib:,} MiB of its memory", _WHEN_FREE)
    return None


def require_unclaimed(gpu: FoundGpu, *, ignore_service: bool) -> None:
    """By another Shunter, which may start a job on a GPU that looks idle."""
    uuid = gpu.gpu.uuid
    # Jobs outlive their service, and may hold a GPU long before they compute on it.
    if any(uuid in (_variable(each.pid, "SHUNTER_GPU_UUIDS") or "") for each in process_iter()):
        raise SkippedError("a Shunter job holds it", _WHEN_FREE)
    if not ignore_service and any(_may_hand_out(pid, uuid) for pid in _active_schedulers()):
        raise SkippedError("a running Shunter service may hand it out", _RELEASE)


def _active_schedulers() -> list[int]:
    is_drained = dict.fromkeys(_scheduler_pids(), False)
    for state in states_to_try():
        with suppress(OSError):
            pid = _listener(state)
            is_drained[pid] = _is_drained(state)
    return [pid for pid in is_drained if not is_drained[pid]]


def _scheduler_pids() -> Iterator[int]:
    """Of `shunter serve` and `shunter run`, whoever started them and wherever their state is."""
    for process in process_iter():
        with suppress(Error):
            words = process.cmdline()
            # Wrappers such as sudo hold the same words, and are not the scheduler.
            if words and Path(words[0]).name.startswith(("python", "shunter")):
                pairs = {(Path(first).name, second) for first, second in pairwise(words)}
                if pairs & {("shunter", "serve"), ("shunter", "run")}:
                    yield process.pid


def _listener(state: Path) -> int:
    """The id of the process that serves this state folder. Raises OSError if none does."""
    with socket.socket(socket.AF_UNIX) as link, socket_address(state) as address:
        link.settimeout(_ANSWER_S)
        link.connect(address)
        return peer_of(link).pid


def _is_drained(state: Path) -> bool:
    with suppress(ServiceError), Client(state, timeout_s=_ANSWER_S) as client:
        return all(node["state"] == "drained" for node in client.nodes()["nodes"])
    return False


def _may_hand_out(pid: int, uuid: str) -> bool:
    """It may, unless its environment can be read and says otherwise."""
    if (theirs := _variable(pid, _VISIBLE)) is None:
        return True
    return any(gpu.uuid == uuid for gpu in find_gpus(env={**os.environ, _VISIBLE: theirs}))


def _variable(pid: int, name: str) -> str | None:
    with suppress(Error, OSError):
        environment: dict[str, str] = Process(pid).environ()
        return environment.get(name)
    return None
