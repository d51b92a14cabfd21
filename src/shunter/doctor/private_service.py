"""A service of the doctor's own, and the jobs that it runs there."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Event
from typing import Any

from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.confinement.cgroups import Cgroups
from shunter.backends.local.hardware.gpus import Gpu
from shunter.backends.local.hardware.machine import Hardware, build_machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.network.switches import Switches
from shunter.doctor.jobs import probes
from shunter.doctor.results import FailedError, SkippedError, redacted
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.config.service_options import LiveOptions
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.jobs_file import SlotKind
from shunter.formats.jobs.values import ANY_CPU
from shunter.model.logs import NOTE_MARK
from shunter.model.settings import Settings
from shunter.policy.registry import policy_named
from shunter.report.reasons import describe_refusal
from shunter.service.access import Caller
from shunter.service.answers import JobPhase, JobView
from shunter.service.service import Service
from shunter.service.setup import Setup

PATIENCE_S = 60.0
"""CUDA can take half a minute to start on a large server without persistence mode."""
_LOOK_EVERY_S = 0.03
_LAST_BYTES = 2048


@dataclass(frozen=True)
class Host:
    """What all the checks share."""

    hardware: Hardware
    cgroups: Cgroups | None
    interrupted: Event

    def until(self, condition: Callable[[], object], patience_s: float) -> bool:
        """Ctrl-C takes effect only here, so it never cuts a start or a clean-up short."""
        end_s = time.monotonic() + patience_s
        while not self.interrupted.is_set():
            if (is_met := bool(condition())) or time.monotonic() >= end_s:
                return is_met
            self.interrupted.wait(_LOOK_EVERY_S)
        raise KeyboardInterrupt

    @contextmanager
    def service(self, gpu: Gpu | None) -> Iterator["PrivateService"]:
        """It has this GPU and one CPU slot. Its jobs and its folder end with this process."""
        hardware = self.hardware._replace(gpus=[gpu] if gpu else [])
        machine = build_machine(hardware, [SlotKind(ANY_CPU, count=1)])
        with TemporaryDirectory(prefix="shunter-doctor-", ignore_cleanup_errors=True) as name:
            folder, switches = Path(name), Switches(machine.cluster, NetworkAccess())
            parts = machine, LogFolder(folder / "logs"), switches, folder
            # Without `references` and `remember`, it neither reads nor writes a database.
            setup = Setup(
                machine.cluster,
                policy_named(LiveOptions().policy),
                Settings(min_run=0.0),
                partial(LocalBackend, *parts, lasting=False, cgroups=self.cgroups),
                partial(describe_refusal, machine.cluster),
                machine.slot_cores,
            )
            with Service(setup, None) as service:
                yield PrivateService(self, service, folder)


@dataclass(frozen=True)
class PrivateService:
    """Takes the checks' jobs."""

    host: Host
    service: Service
    folder: Path

    def probe(self, probe: Callable[..., None], *numbers: int, **fields: Any) -> "ProbeJob":
        words = sys.executable, "-Pm", probes.__name__, probe.__name__, *map(str, numbers)
        return self.submit(words, **fields)

    def submit(self, command: Sequence[str], **fields: Any) -> "ProbeJob":
        workdir = mkdtemp(dir=self.folder)
        # CUDA and PyTorch would leave caches in the home folder and the temporary one.
        env = {"CUDA_CACHE_DISABLE": "1", "TMPDIR": workdir, **import_path()}
        job = JobDescription(command=list(command), workdir=workdir, extra_env=env, **fields)
        return ProbeJob(self, self.service.submit(_admin(), job).id, Path(workdir))


@dataclass(frozen=True)
class ProbeJob:
    """A submitted job, with what it has told the doctor."""

    owner: PrivateService
    id: str
    folder: Path

    @property
    def view(self) -> JobView:
        return self.owner.service.status(_admin(), self.id)[0]

    def messages(self, key: str) -> list[dict[str, Any]]:
        with suppress(FileNotFoundError):
            # The last line may be half written.
            lines = (self.folder / probes.MESSAGES).read_text().split("\n")[:-1]
            return [each for each in map(json.loads, lines) if key in each]
        return []

    def told(self, key: str) -> list[Any]:
        return [each[key] for each in self.messages(key)]

    def allow(self, flag: str) -> None:
        (self.folder / flag).touch()

    def hear(self, key: str) -> Any:
        """Waits for the job to tell this."""
        self.owner.host.until(lambda: self.told(key) or self._is_over(), PATIENCE_S)
        if not (values := self.told(key)):
            raise self._trouble(PATIENCE_S)
        return values[0]

    def end(self, patience_s: float | None = None) -> JobView:
        patience_s = patience_s or PATIENCE_S
        self.owner.host.until(self._is_over, patience_s)
        if not (view := self.view).state.has_ended:
            raise self._trouble(patience_s)
        return view

    def finish(self, patience_s: float | None = None) -> JobView:
        if (view := self.end(patience_s)).state is not JobPhase.FINISHED:
            raise self._trouble(0)
        return view

    def _is_over(self) -> bool:
        view = self.view
        return view.state.has_ended or (not view.start_s and self._is_displaced())

    def _is_displaced(self) -> bool:
        (node,) = self.owner.service.nodes()
        return any(device.held_outside for device in node.devices)

    def _trouble(self, waited_s: float) -> Exception:
        view = self.view
        if errors := self.told("error"):
            advice = "If other CUDA programs fail here too, mend the driver; if not, send us this."
            return FailedError(redacted(errors[0]), advice)
        if view.state.has_ended:
            log = self.owner.service.read_log(_admin(), self.id, -_LAST_BYTES).data
            lines = log.decode(errors="replace").splitlines()
            # The supervisor's own notes hold the command, and repeat the error.
            last = [line for line in lines if line.strip() and not line.startswith(NOTE_MARK)][-1:]
            cause = ": ".join([view.error or "it ended early", *last])
            return FailedError(f"the job failed: {redacted(cause)}")
        if view.state is JobPhase.WAITING and self._is_displaced():
            return SkippedError("somebody else began to use the GPU", "Try again when it is free.")
        return FailedError(f"the job was still {view.state} after {waited_s:.0f} s")


def import_path() -> dict[str, str]:
    """Jobs run in other folders, where a relative PYTHONPATH would not lead to Shunter."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in entries)}


def _admin() -> Caller:
    return Caller(os.geteuid(), "doctor", is_admin=True)
