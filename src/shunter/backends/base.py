"""What the service needs from anything that can run jobs."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from shunter.backends.launch import User
from shunter.backends.tails import LogTail
from shunter.model.commands import Command, Start
from shunter.model.events import Event
from shunter.model.job import Job


class Allocation(NamedTuple):
    """A run of Slurm's, and the setting in which another step joins it."""

    site_id: str
    workdir: str
    env: dict[str, str]


class Exit(NamedTuple):
    """What a run's end adds to its RunEnded."""

    code: int | None
    """As a shell has it: 128 + N for signal N, 127 for a missing command. None if unknown."""
    ran_s: float
    ended_at: float
    """Unix time. It may lie long before the recovery that found it."""
    timed_out: bool = False
    cancelled: bool = False
    """Whether somebody ended it in the site, behind the service's back."""
    held_s: float = 0.0
    """If its processes held the devices for longer than its command ran."""


class DeviceUse(NamedTuple):
    """What a real GPU was last seen to do."""

    node: int
    device: int
    used_mib: int | None
    outside_pids: tuple[int, ...]
    """Compute processes on a GPU that no run holds. While there are any, start nothing here."""
    idle_s: float
    """For how long a run has held it without using it."""
    fault: str = ""
    """Why no job can use it, if so."""
    busy: float | None = None
    """Its utilisation, from 0 to 1."""


class Backend(Protocol):
    """One thread uses a back end. Only `wake` and `open_log` may come from another.

    It asks for the launch of each Start that is sent or recovered. Store a Start or Stop before
    sending it, and never use a run id twice.
    """

    def send(self, commands: Iterable[Command]) -> None:
        """Carry out commands without waiting for their effect.

        A repeated command changes nothing, and nor does a Stop for an ended or unknown run.
        Every Start leads to a RunEnded, even if the run cannot begin.
        """

    def wait(self, timeout_s: float) -> list[Event]:
        """Sleep until something happens, `wake` is called or the time (maybe infinite) is up.

        It may return early with nothing. A run has ended only when all its processes have.
        """

    def wake(self) -> None:
        """Cut short the current `wait`, or else the next."""

    def recover(self, live: Iterable[Start], stopping: Container[int] = ()) -> list[Event]:
        """Call once, before all else, with each stored Start whose end is not stored.

        A run that is alive is adopted, and one that never began begins now. Those in `stopping`
        are stopped. The result has the ends that are already known; a run that a reboot or a dead
        supervisor took ends as LOST, maybe in a later `wait`. Any other run is killed unreported.
        """

    def why_limit_stays(self, start: Start, job: Job, is_for_admin: bool) -> str:
        """Why a run cannot be given this job's time limit, if so."""

    def update(self, job_id: str, start: Start | None) -> None:
        """A job's launch has changed. If it has a run, that takes the new time limit."""

    def join(self, start: Start, command: list[str], terminal: str) -> Allocation | None:
        """Runs a terminal's command inside a run, or says how srun can.

        Raises InputError.
        """

    def exit_of(self, run_id: int) -> Exit:
        """From the run's RunEnded until it is acknowledged."""

    def acknowledge(self, run_id: int) -> None:
        """The run's end is stored, so all trace of it may go. Until then `recover` repeats it."""

    def close(self) -> None:
        """Let go of the runs. They go on, for the next service to recover."""

    def observe(self) -> list[DeviceUse]:
        """Ask the devices now. Call it every few seconds, and before the first start."""

    def tail(self, start: Start) -> LogTail | None:
        """The output of a run that was sent, recovered or adopted, if it may be within reach."""

    def open_log(self, job_id: str, log: Path | None, user: User | None) -> BinaryIO:
        """For reading, from any thread. `log` is the launch's, made absolute. Raises OSError."""
