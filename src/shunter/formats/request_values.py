"""The values of a submission as people write them, here or for Slurm.

Each parser raises ValueError with the cause. Their results are parts of the API's submission.
"""

import re
import signal
from typing import Any

from shunter.formats.spans import parse_span
from shunter.formats.values import parse_duration, parse_positive_count, quoted

Fields = dict[str, Any]

_MAX_INDEXES = 1_000_000
"""Spares this process. The service has a lower limit of its own, and names it."""
_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2")
_CONDITIONS = ("afterok", "afterany", "afternotok")
_INDEXES = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_SLURM_DAYS = re.compile(r"([0-9]{1,9})-([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_SLURM_CLOCK = re.compile(r"(?:([0-9]{1,9}):(?=.*:))?([0-9]{1,9})(?::([0-9]{1,9}))?")


def parse_time_limit(text: str) -> float | None:
    """Seconds. As in sbatch, `30` is minutes, `1:30` minutes and seconds, and 0 no limit."""
    text = text.strip()
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    if match := _SLURM_DAYS.fullmatch(text) or _SLURM_CLOCK.fullmatch(text):
        parts = zip(reversed(match.groups("0")), (1, 60, 3600, 86400), strict=False)
        return sum(int(part) * unit_s for part, unit_s in parts) or None
    if re.fullmatch(r"[0-9]*\.[0-9]*", text):
        raise ValueError(f"{quoted(text)} needs a unit, as in 90s, 30m or 1.5h")
    return parse_duration(text) or None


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
        kind = kind or ("gpu" if span.least else "cpu")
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
    span = parse_span(text)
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


def parse_dependencies(text: str) -> list[Fields]:
    """`afterok:7:8,afterany:9`. A bare id is `afterany`, as in sbatch."""
    dependencies = []
    for part in text.split(","):
        condition, *jobs = part.strip().split(":")
        if condition[:1].isdigit():
            condition, jobs = "afterany", [condition, *jobs]
        if condition not in _CONDITIONS:
            raise ValueError(f"{quoted(condition)} is not one of {', '.join(_CONDITIONS)}")
        if not jobs or not all(re.fullmatch(r"[0-9]+(_[0-9]+)?", job) for job in jobs):
            raise ValueError(f"{quoted(part)} must list jobs' ids, as in {condition}:7:8")
        dependencies += [{"condition": condition, "job": job} for job in jobs]
    return dependencies


def parse_signal(text: str) -> Fields:
    """`USR1`, or sbatch's `[B:]USR1[@90]`, where `B:` is the main process and 90 the grace."""
    match = re.fullmatch(r"(?:([BR]{1,2}):)?(?:SIG)?(\w{1,9})(?:@([0-9]{1,9}))?", text.upper())
    names = {key: name for name in _SIGNALS for key in (name, f"{signal.Signals['SIG' + name]:d}")}
    if not match or match[2] not in names:
        raise ValueError(f"{quoted(text)} is not one of {', '.join(_SIGNALS)}")
    fields: Fields = {"signal": names[match[2]]}
    if "B" in (match[1] or ""):
        fields["recipient"] = "command"
    if match[3]:
        fields["grace_s"] = int(match[3])
    return fields
