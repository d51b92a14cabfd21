"""A cgroup for each run, in a cgroup v2 subtree that was delegated to the service."""

import os
from contextlib import suppress
from pathlib import Path

from shunter.backends.local.confinement import device_filter
from shunter.model.errors import InputError

SUBJECTS = DEVICES, MEMORY, PROCESSES = "devices", "memory", "processes"

_MOUNT = Path("/sys/fs/cgroup")
_LEAF = "service"
"""A cgroup that shares out controllers may hold no processes itself, so the service moves here."""
_DELEGATION_MARKS = ("trusted.delegate", "user.delegate")
_MOST_TASKS = 65_536


class Cgroups:
    """The delegated subtree, and what it can enforce."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.gaps: dict[str, str] = {}
        """Why not, for each thing that is not enforced."""
        try:
            (root / "cgroup.controllers").stat()
            if root.is_mount() and not (root / "cgroup.type").exists():
                raise OSError(0, "it is the whole machine's")
            if os.getpid() in members_of(root):
                (root / _LEAF).mkdir(exist_ok=True)
                join(str(root / _LEAF))
        except OSError as error:
            raise InputError(f"cannot use this cgroup: {error.strerror}", root) from None
        for controller, subject in (("memory", MEMORY), ("pids", PROCESSES)):
            try:
                self._enable(controller)
            except OSError as error:
                self.gaps[subject] = f"its {controller} controller is off ({error.strerror})"
        with suppress(OSError):
            # Then jobs share busy cores evenly, however many threads each has.
            self._enable("cpu")
        try:
            (root / "probe").mkdir(exist_ok=True)
            device_filter.allow_only(root / "probe", ())
        except OSError as error:
            self.gaps[DEVICES] = f"the kernel refuses a device filter ({error.strerror})"
        remove_cgroup(root / "probe")

    def limit(self, name: str, memory_mib: int) -> Path:
        """Makes a run's cgroup, or sets its limits again. Raises OSError."""
        (cgroup := self.root / name).mkdir(exist_ok=True)
        if memory_mib and MEMORY not in self.gaps:
            (cgroup / "memory.max").write_text(str(memory_mib << 20))
        if PROCESSES not in self.gaps:
            on_machine = int(Path("/proc/sys/kernel/pid_max").read_text())
            (cgroup / "pids.max").write_text(str(min(_MOST_TASKS, on_machine // 2)))
        return cgroup

    def _enable(self, controller: str) -> None:
        if controller not in (self.root / "cgroup.controllers").read_text().split():
            raise OSError(0, "it was not delegated")
        with (self.root / "cgroup.subtree_control").open("a") as control:
            control.write(f"+{controller}\n")


def delegated_cgroup(
    mount: Path = _MOUNT, listing: Path = Path("/proc/self/cgroup")
) -> Path | None:
    """This process's own, if systemd has marked it as delegated and nobody else is in it."""
    with suppress(OSError):
        for line in listing.read_text().splitlines():
            if line.startswith("0::/") and (own := mount / line[4:]) != mount:
                root = own.parent if own.name == _LEAF else own
                if _is_marked(root) and members_of(root) <= {os.getpid()}:
                    return root
    return None


def join(cgroup: str) -> None:
    """Raises OSError."""
    Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))


def members_of(cgroup: str | Path) -> set[int]:
    with suppress(OSError):
        return set(map(int, Path(cgroup, "cgroup.procs").read_text().split()))
    return set()


def has_run_out_of_memory(cgroup: str) -> bool:
    with suppress(OSError):
        return "oom_kill 0" not in Path(cgroup, "memory.events").read_text().splitlines()
    return False


def remove_cgroup(cgroup: str | Path) -> None:
    with suppress(OSError):
        Path(cgroup).rmdir()


def _is_marked(cgroup: Path) -> bool:
    marks = set(os.listxattr(cgroup)).intersection(_DELEGATION_MARKS)
    return any(os.getxattr(cgroup, mark) == b"1" for mark in marks)
