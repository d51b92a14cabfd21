"""The values of a job as people write them, here, for Slurm or for Kubernetes.

Each parser raises ValueError with the cause. Those that give `Fields` set several of a description.
"""

import re
import shlex
from enum import StrEnum
from signal import Signals
from typing import Any

from shunter.formats.text.values import parse_positive_count, parse_span, plain_name
from shunter.model.errors import quoted
from shunter.model.limits import MAX_NAME_CHARACTERS

Fields = dict[str, Any]

ANY_GPU = "gpu"
ANY_CPU = "cpu"
FRACTION = "{fraction}"
DEFAULT_GRACE_S = 10.0
RUN_TOKEN = "SHUNTER_RUN_TOKEN"
RESERVED = frozenset(
    {
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "SHUNTER_ARRAY_JOB_ID",
        "SHUNTER_ARRAY_TASK_COUNT",
        "SHUNTER_ARRAY_TASK_ID",
        "SHUNTER_BATCH_SIZE",
        "SHUNTER_CADENCE",
        "SHUNTER_DEVICES",
        "SHUNTER_GPU_UUIDS",
        "SHUNTER_JOB_ID",
        "SHUNTER_JOB_NONCE",
        "SHUNTER_KIND",
        "SHUNTER_PASSES",
        "SHUNTER_REPORTS",
        "SHUNTER_RESTART_COUNT",
        "SHUNTER_SAMPLE",
        "SHUNTER_STOP_SIGNAL",
        RUN_TOKEN,
    }
)
"""Variables that only the scheduler sets. They are never inherited or taken from a job."""

_MAX_INDEXES = 1_000_000
"""Spares this process. The service has a lower limit of its own, and names it."""
_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "URG", "ALRM", "XCPU", "KILL")
_CONDITIONS = ("afterok", "afterany", "afternotok")
_INDEXES = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_NEEDS_SHELL = re.compile(r"^\w+=|[|&;<>]+|[`\n]|\$[\w{(]+")


class Occasion(StrEnum):
    """When a job's owner may be notified."""

    START = "start"
    END = "end"
    FAIL = "fail"
    """Any end but a success."""
    IDLE = "idle"


def split_command(text: str) -> list[str]:
    """Quoted as for a shell. Text that would mean something else without one is refused."""
    text = text.replace("\\\n", "").strip()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from None
    if syntax := _NEEDS_SHELL.search(_QUOTED.sub("-", text)):
        script = text if len(text) <= 80 and text.isprintable() else "..."
        raise ValueError(
            f"{syntax[0]!r} needs a shell, and commands are not given to one; "
            f"""write [sh, -c, '{script.replace("'", "''")}']"""
        )
    return words


def parse_name(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_NAME_CHARACTERS:
        raise ValueError(f"a name has 1 to {MAX_NAME_CHARACTERS} characters")
    return plain_name(text)


def parse_model(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{quoted(text)} is not a model's name")
    return parse_name(text)


def parse_kind(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", parse_name(text)):
        advice = "list several as [a100, cpu]" if "," in text else "use letters, digits and . _ -"
        raise ValueError(f"{quoted(text)} cannot name a kind; {advice}")
    return text.strip().lower()


def parse_kind_list(text: str) -> frozenset[str]:
    return frozenset(map(parse_kind, re.split("[,|]", text)))


def parse_variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("write a variable as `NAME: value`")
    if name in RESERVED:
        raise ValueError(f"Shunter sets {name} itself")
    return name


def parse_signal(text: str) -> Signals:
    """From `USR1`, `SIGUSR1` or a number."""
    name = text.strip().upper().removeprefix("SIG")
    for each in _SIGNALS:
        if name in (each, str(Signals[f"SIG{each}"].value)):
            return Signals[f"SIG{each}"]
    raise ValueError(f"{quoted(text)} is not one of {', '.join(_SIGNALS)}")


def parse_warning(text: str) -> Fields:
    """A signal, or sbatch's `[B:]USR1[@90]`, where `B:` is the main process and 90 the grace."""
    match = re.fullmatch(r"(?i)(?:([BR]{1,2}):)?(.*?)(?:@([0-9]{1,9}))?", text, re.DOTALL)
    assert match
    fields: Fields = {"signal": parse_signal(match[2]).name[3:]}
    if "B" in (match[1] or "").upper():
        fields["recipient"] = "command"
    if match[3]:
        fields["grace_s"] = int(match[3])
    return fields


def parse_recipient(text: str) -> str:
    if (word := text.strip().lower()) not in ("tree", "command"):
        raise ValueError("the recipient is tree or command")
    return word


def parse_destinations(text: str) -> list[str]:
    names = [] if text.strip().lower() == "none" else text.split(",")
    return list(dict.fromkeys(map(parse_name, names)))


def parse_occasions(text: str) -> list[str]:
    words = list(dict.fromkeys(word.strip().lower() for word in text.split(",")))
    if unknown := [word for word in words if word not in set(Occasion)]:
        raise ValueError(f"{quoted(unknown[0])} is not one of {', '.join(Occasion)}")
    return words


def parse_gpus(text: str) -> Fields:
    """`2`, `1-4`, `a100:2`, or alternatives such as `a100:2,v100:4,cpu:1`. 0 is a CPU slot."""
    spans = {}
    for part in re.split(r"[,|]", text):
        kind, _, count = (word.strip().lower() for word in part.rpartition(":"))
        if not kind and count[:1].isalpha():
            kind, count = count, "1"
        span = parse_span(count)
        if not span.least and kind:
            raise ValueError(f"{quoted(part)} asks for none; leave the kind out")
        kind = kind or (ANY_GPU if span.least else ANY_CPU)
        if kind in spans:
            raise ValueError(f"{quoted(kind)} is named twice")
        spans[kind] = span
    first, *others = set(spans.values())
    if not others:
        most = first.most if first.is_range else None
        kinds: Fields = {kind: {} for kind in spans}
        return {"kinds": kinds, "devices": first.least or 1, "max_devices": most}
    if any(span.is_range for span in spans.values()):
        raise ValueError("a range must be the same for every kind")
    kinds = {kind: {"devices": span.least or 1} for kind, span in spans.items()}
    return {"kinds": kinds, "devices": 1, "max_devices": None}


def parse_batch_size(text: str) -> Fields:
    if not (span := parse_span(text)).least:
        raise ValueError("must be at least 1")
    return {"batch_size": span.least, "max_batch_size": span.most if span.is_range else None}


def parse_array(text: str) -> Fields:
    """`0-15`, `1,3,5` or `0-15:4`, then perhaps a throttle such as `%2`."""
    listed, has_throttle, throttle = text.partition("%")
    indexes: list[int] = []
    for part in listed.split(","):
        if not (match := _INDEXES.fullmatch(part.strip())):
            raise ValueError(f"{quoted(text)} is not an array such as 0-15, 1,3,5 or 0-15:4%2")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError(f"{quoted(part)} holds no index")
        if len(indexes) + len(more := range(first, last + 1, step)) > _MAX_INDEXES:
            raise ValueError(f"{quoted(text)} holds more than {_MAX_INDEXES:,} tasks")
        indexes += more
    most = parse_positive_count(throttle) if has_throttle else None
    return {"array": list(dict.fromkeys(indexes)), "throttle": most}


def parse_dependencies(text: str) -> Fields:
    """`afterok:7:8,afterany:9,singleton`. A bare id is `afterany`, as in sbatch."""
    fields: Fields = {"dependencies": [], "singleton": False}
    if text.strip().lower() in ("", "none"):
        return fields
    if "?" in text:
        raise ValueError("`?` is not supported: a dependency must list jobs that are all awaited")
    for part in map(str.strip, text.split(",")):
        condition, *jobs = part.split(":")
        if condition[:1].isdigit():
            condition, jobs = "afterany", [condition, *jobs]
        if part == "singleton":
            fields["singleton"] = True
        elif condition not in _CONDITIONS:
            raise ValueError(
                f"{quoted(condition)} is not one of {', '.join(_CONDITIONS)}, singleton"
            )
        elif not jobs or not all(re.fullmatch(r"[0-9]+(_[0-9]+)?", job) for job in jobs):
            raise ValueError(f"{quoted(part)} must list jobs' ids, as in {condition}:7:8")
        fields["dependencies"] += [{"condition": condition, "job": job} for job in jobs]
    return fields
