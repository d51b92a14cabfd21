"""A back end with two devices, set up for tests. RIGS has those that need no other engine."""

import os
import time
from itertools import count
from pathlib import Path

import pytest

from shunter.backends.launch import Launch
from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.hardware.gpus import Gpu
from shunter.backends.local.hardware.machine import Hardware, build_machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.jobs_file import SlotKind
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.events import RunEnded
from shunter.model.job import Config
from tests.backends.processes import PATIENCE_S


def launch_of(command, workdir="/", **fields) -> Launch:
    """Each field goes to the launch or to its description, whichever has it."""
    own = {name: fields.pop(name) for name in Launch.__dataclass_fields__.keys() & fields}
    fields = {"env": {"PATH": os.environ["PATH"]}} | fields
    return Launch(JobDescription(command=list(command), workdir=str(workdir), **fields), **own)


class Rig:
    """A subclass gives `backend`, `folder`, `start_of` and `output`."""

    def launch(self, start: Start) -> Launch:
        return self._launches[start.job_id]

    def remember(self, job, command, sample_command=None, **fields) -> None:
        fields.setdefault("workdir", self.folder)
        self._launches[job] = launch_of(command, sample=sample_command, **fields)

    def hear(self) -> list:
        return self.backend.wait(1.0)

    def start(self, command, **options) -> Start:
        start = self.start_of(command, **options)
        self.backend.send([start])
        return start

    def ends(self, expected: int) -> list[RunEnded]:
        events, deadline = [], time.monotonic() + PATIENCE_S
        while len(events) < expected:
            assert time.monotonic() < deadline, "gave up waiting"
            events += self.hear()
        return sorted(events, key=lambda event: event.run_id)

    def end(self) -> RunEnded:
        (event,) = self.ends(1)
        return event


class LocalRig(Rig):
    """Its devices are two pretended GPUs, and then one real core."""

    def __init__(self, folder: Path, state: Path | None = None, cgroups=None) -> None:
        self.folder, self._cgroups = folder, cgroups
        self.core = max(os.sched_getaffinity(0))
        self.logs = LogFolder(folder / "logs")
        hardware = Hardware([Gpu("h100", "GPU-a"), Gpu("h100", "GPU-b")], [self.core], 1024)
        self._state = state
        self._machine = build_machine(hardware, [SlotKind("core", env={"FROM_SLOT": "yes"})])
        self._launches = {}
        self._run_ids = count(1)
        self.backend = self.new_backend()

    def new_backend(self) -> LocalBackend:
        return LocalBackend(
            self._machine,
            self.logs,
            Switches(self._machine.cluster, NetworkAccess()),
            self._state or self.folder / "scratch",
            self.launch,
            lasting=bool(self._state),
            cgroups=self._cgroups,
        )

    def end_all(self) -> None:
        self.backend.close()

    def start_of(self, command, *, job="job", devices=(0,), sample=None, batch_size=None, **launch):
        kind = "core" if devices == (2,) else "h100"
        self.remember(job, command, **launch)
        config, placement = Config(kind, (len(devices),)), (Slot(0, devices),)
        return Start(next(self._run_ids), job, config, placement, batch_size, sample)

    def output(self, start: Start) -> str:
        lines = self.logs.of_run(start).read_text().splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith("[shunter]"))


class LastingRig(LocalRig):
    def __init__(self, folder: Path, state: Path | None = None, cgroups=None) -> None:
        super().__init__(folder, state or folder, cgroups)

    def end_all(self) -> None:
        """A back end kills the runs that nobody asks for."""
        self.backend.close()
        self.recover([])
        self.backend.close()

    def recover(self, live, stopping=(), ends=0) -> list[RunEnded]:
        """As a new service, once the last has gone."""
        self.backend = self.new_backend()
        events = self.backend.recover(live, stopping)
        return sorted(events + self.ends(ends - len(events)), key=lambda event: event.run_id)


def require_root() -> None:
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("only root can act as other users or mount a small disk")


RIGS = [LocalRig, LastingRig]
