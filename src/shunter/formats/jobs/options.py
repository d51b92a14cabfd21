"""The options of a job. Each is a flag of `submit` and a key of the jobs file.

They are apart from the description, whose checks would double the time that `submit` takes.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from shunter.formats.jobs import values as job
from shunter.formats.jobs.values import Fields as Fields
from shunter.formats.logs.pattern import parse_pattern
from shunter.formats.text.durations import parse_duration, parse_slurm_duration
from shunter.formats.text.values import (
    parse_count,
    parse_integer,
    parse_memory_mib,
    parse_number,
    parse_positive_count,
    parse_truth,
    plain_name,
)
from shunter.formats.traffic import parse_collective

TIME = "TIME"
_NEEDS, _WHEN, _STOPS = "What it needs", "When it runs", "How it stops"
_MODEL, _SENDS = "What it trains", "Network and research"


@dataclass(frozen=True)
class JobOption:
    """One way to set some fields of a job's description."""

    name: str
    """The key. With dashes it is the flag."""
    panel: str | None
    metavar: str | None
    """None for a switch."""
    help: str
    parse: Callable[[str], Any] = str
    _: KW_ONLY
    field: str = ""
    """If it has another name. A parser that gives a dict names its own."""
    aliases: tuple[str, ...] = ()
    repeats: bool = False
    """Whether the flag may be given again, as if with a comma between."""
    is_key: bool = True

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    def read(self, text: str) -> Fields:
        """Raises ValueError with the cause."""
        value = self.parse(text) if self.metavar else parse_truth(text)
        return value if isinstance(value, dict) else {self.field or self.name: value}


_ALL = (
    JobOption(
        "gpus",
        _NEEDS,
        "[KIND:]N",
        "Such as 2 or a100:2. Repeat for alternatives. 0 is a CPU slot; 1-4 may be resized.",
        job.parse_gpus,
        aliases=("-G",),
        repeats=True,
    ),
    JobOption("image", _NEEDS, "IMAGE", "Under Kubernetes: the container image.", is_key=False),
    JobOption("cpus", _NEEDS, "N", "Cores in all.", parse_number, aliases=("-c",)),
    JobOption(
        "memory",
        _NEEDS,
        "SIZE",
        "Host memory, such as 16G.",
        parse_memory_mib,
        field="memory_mib",
        aliases=("--mem",),
    ),
    JobOption(
        "device_memory",
        _NEEDS,
        "SIZE",
        "Memory needed on each GPU.",
        parse_memory_mib,
        field="device_memory_mib",
        aliases=("--gpu-memory",),
    ),
    JobOption("pack", _NEEDS, None, "It may share its device."),
    JobOption(
        "time_limit",
        _NEEDS,
        TIME,
        "Such as 4h or 90s. As in sbatch, 30 is minutes.",
        lambda text: parse_slurm_duration(text) or None,
        field="time_limit_s",
        aliases=("--time", "-t"),
    ),
    JobOption(
        "endless", _NEEDS, None, "It runs until ended, so no job waits for it.", is_key=False
    ),
    JobOption(
        "array",
        _WHEN,
        "0-15%2",
        "An array: tasks 0 to 15, two at a time.",
        job.parse_array,
        aliases=("-a",),
        is_key=False,
    ),
    JobOption(
        "throttle", _WHEN, "N", "The most tasks at once.", parse_positive_count, is_key=False
    ),
    JobOption(
        "dependency",
        _WHEN,
        "afterok:ID",
        "Wait for another job. Also afterany, afternotok, singleton, none.",
        job.parse_dependencies,
        aliases=("-d",),
        repeats=True,
        is_key=False,
    ),
    JobOption("priority", _WHEN, "N", "Higher goes first. Above 0 needs an admin.", parse_integer),
    JobOption("team", _WHEN, "NAME", "Whose quota it counts against.", plain_name),
    JobOption("hold", _WHEN, None, "Wait for `release`.", is_key=False),
    JobOption("retries", _WHEN, "N", "How often to run again after a failure.", parse_count),
    JobOption(
        "notify",
        _WHEN,
        "NAME",
        "Notify this destination of the site's.",
        job.parse_destinations,
        repeats=True,
        is_key=False,
    ),
    JobOption(
        "notify_on",
        _WHEN,
        "EVENTS",
        "Any of start,end,fail,idle; by default end,idle.",
        job.parse_occasions,
        repeats=True,
        is_key=False,
    ),
    JobOption("preemptible", _STOPS, None, "It may be stopped for others, and will resume."),
    JobOption(
        "signal",
        _STOPS,
        "NAME",
        "What tells it to stop: TERM, or as sbatch: B:USR1@90.",
        job.parse_warning,
    ),
    JobOption(
        "recipient", _STOPS, "tree|command", "Which processes get the signal.", job.parse_recipient
    ),
    JobOption(
        "grace", _STOPS, TIME, "From the signal to the kill.", parse_duration, field="grace_s"
    ),
    JobOption("model", _MODEL, "NAME", "Such as ResNet-50.", plain_name),
    JobOption("batch_size", _MODEL, "N[-N]", "Over all devices.", job.parse_batch_size),
    JobOption(
        "max_batch_per_device",
        _MODEL,
        "N",
        "The largest batch that fits, if it is resized.",
        parse_positive_count,
    ),
    JobOption("steps", _MODEL, "N", "Training steps in all.", parse_positive_count),
    JobOption(
        "progress_pattern",
        _MODEL,
        "TEXT",
        "How it prints its progress, if not in a known way: 'game {done}/{total}'.",
        parse_pattern,
    ),
    JobOption("sample", _MODEL, "COMMAND", "A short run, to time each kind.", job.split_command),
    JobOption("iteration_ms", _SENDS, "MS", "The time of one training step.", parse_number),
    JobOption("comm_ms", _SENDS, "MS", "The part of each step in which it sends, as in a trace."),
    JobOption("collective", _SENDS, "NAME", "Such as ring or all-to-all.", parse_collective),
    JobOption("name", None, "TEXT", "The job's name; by default the program's.", aliases=("-J",)),
    JobOption("workdir", None, "DIR", "Run there, not here.", aliases=("--chdir", "-D")),
    JobOption("output", None, "FILE", "The log; %j is the id.", aliases=("-o",), is_key=False),
    JobOption("key", None, "TEXT", "A repeat with this key adds no job.", is_key=False),
)
OPTIONS = {option.name: option for option in _ALL}
