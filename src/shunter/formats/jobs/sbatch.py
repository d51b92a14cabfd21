"""The `#SBATCH` lines of a script, as fields of a job's description."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from shunter.formats.jobs.options import OPTIONS, Fields
from shunter.formats.slurm.gres import split_gres
from shunter.formats.text.values import parse_count, parse_memory_mib, parse_positive_count
from shunter.model.errors import InputError, quoted
from shunter.model.spelling import likely

MAX_SCRIPT_BYTES = 4 * 2**20
"""Lines beyond this are not looked at."""
MAX_DIRECTIVES = 1000
MAX_DIRECTIVE_CHARACTERS = 10_000

_MARK = re.compile(r"\s*#SBATCH(?=\s|$)")
_SHORT = {
    "D": "chdir",
    "G": "gpus",
    "H": "hold",
    "J": "job-name",
    "N": "nodes",
    "a": "array",
    "c": "cpus-per-task",
    "d": "dependency",
    "n": "ntasks",
    "o": "output",
    "t": "time",
}


class Script(NamedTuple):
    """What the head of a script says."""

    fields: Fields
    warnings: list[str]
    interpreter: list[str]
    """From its `#!` line."""


def _gpus(text: str) -> Fields:
    if "," in text:
        raise ValueError("a job runs on one kind of GPU")
    return OPTIONS["gpus"].read(text)


def _gpus_in(entry: str) -> str | None:
    """`gpu:a100:2` as `--gpus` has it. Any other resource is ignored, and so is not checked."""
    name, *rest = split_gres(entry)
    return (":".join(rest) or "1") if name.lower() == "gpu" and all(rest) else None


def _gres_fields(text: str) -> Fields:
    wanted = [gpus for entry in text.split(",") if (gpus := _gpus_in(entry))]
    return {"gpus_per_node": _gpus(",".join(wanted))} if wanted else {}


_PARSERS: dict[str, Callable[[str], Fields]] = {
    "job-name": OPTIONS["name"].read,
    "time": OPTIONS["time_limit"].read,
    "chdir": OPTIONS["workdir"].read,
    **{name: OPTIONS[name].read for name in ("array", "dependency", "signal", "output")},
    "nice": lambda text: {"priority": -parse_count(text)},
    "gpus": _gpus,
    # The rest count for each node, task, GPU or CPU, and `_totals` adds them up.
    "gres": _gres_fields,
    "gpus-per-node": lambda text: {"gpus_per_node": _gpus(text)},
    "gpus-per-task": lambda text: {"gpus_per_task": _gpus(text)},
    "nodes": lambda text: {"nodes": parse_positive_count(text.partition("-")[0])},
    "ntasks": lambda text: {"tasks": parse_positive_count(text)},
    "ntasks-per-node": lambda text: {"tasks_per_node": parse_positive_count(text)},
    "cpus-per-task": lambda text: {"cpus_per_task": parse_positive_count(text)},
    "cpus-per-gpu": lambda text: {"cpus_per_gpu": parse_positive_count(text)},
    "mem": lambda text: {"mib_per_node": parse_memory_mib(text)},
    "mem-per-cpu": lambda text: {"mib_per_cpu": parse_memory_mib(text)},
    "mem-per-gpu": lambda text: {"mib_per_gpu": parse_memory_mib(text)},
}
_FLAGS: dict[str, Fields] = {
    "hold": {"hold": True},
    "requeue": {"preemptible": True},
    "no-requeue": {"preemptible": False},
}
_LOOK_ALIKES = re.compile(r"(?:ntasks|gpus|cores|threads)-per-(?:core|socket|gpu)|tres-per-task")
"""sbatch's own options, which are no misspellings of those above."""


def read_script(path: Path) -> Script:
    """A program that is not a script has no fields."""
    with path.open("rb") as file:
        data = file.read(MAX_SCRIPT_BYTES)
    text = data.decode("utf-8-sig", "replace")
    lines = [] if data.startswith(b"\x7fELF") else text.split("\n")
    interpreter = lines[0][2:].strip().split(None, 1) if text.startswith("#!") else []
    if interpreter and lines[0].endswith("\r") and "#SBATCH" in text:
        raise InputError("the lines end as on Windows, which a shell misreads", path, 1)
    fields: Fields = {}
    warnings = []
    directives = [
        (n, None if words is None else list(_options(words)))
        for n, words in _directives(lines, path)
    ]
    arrays = [each for _, options in directives for each in options or () if each[0] == "array"]
    for number, options in directives:
        place = f"{path}, line {number}"
        if options is None:
            warnings.append(f"{place}: ignored; #SBATCH must start a line, above the first command")
            continue
        for option in options:
            name, value, written = option
            if name == "array" and option is not arrays[-1]:
                continue  # The last one holds, and each may take long to expand.
            try:
                found = _fields_of(name, value)
            except ValueError as error:
                raise InputError(f"--{name}: {error}", path, number) from None
            fields |= found
            if not found:
                warnings.append(f"{place}: ignored {quoted(written)}{_hint(name)}")
            elif name == "gres" and not all(map(_gpus_in, value.split(","))):
                warnings.append(f"{place}: ignored all but the GPUs of {quoted(written)}")
    if (
        fields.get("nodes", 1) > 1
        or max(fields.get("tasks", 1), fields.get("tasks_per_node", 1)) > 1
    ):
        warnings.append(f"{path}: nodes and tasks count only towards the totals; there is no srun")
    if fields and (used := sorted(set(re.findall(r"\$\{?(SLURM_\w+)", text)))):
        warnings.append(f"{path}: Slurm's variables are not set: {', '.join(used[:8])}")
    return Script(_totals(fields), warnings, interpreter)


def _hint(name: str) -> str:
    is_known = name in _PARSERS or _LOOK_ALIKES.fullmatch(name)
    return "" if is_known else likely(name, [*_PARSERS, *_FLAGS])


def _fields_of(name: str, value: str) -> Fields:
    if name not in _PARSERS:
        return _FLAGS.get(name, {})
    if not value and name != "nice":
        raise ValueError("a value is needed")
    return _PARSERS[name](value or "100")


def _directives(lines: list[str], path: Path) -> Iterator[tuple[int, list[str] | None]]:
    """Each line's words, or None for a line that sbatch too would pass over."""
    in_head, count = True, 0
    for number, line in enumerate(lines, 1):
        if not (mark := _MARK.match(line)):
            in_head = in_head and line.lstrip()[:1] in ("", "#")
            continue
        count += 1
        if count > MAX_DIRECTIVES or len(line) > MAX_DIRECTIVE_CHARACTERS:
            limit = f"{MAX_DIRECTIVES:,} lines of {MAX_DIRECTIVE_CHARACTERS:,} characters"
            raise InputError(f"#SBATCH is limited to {limit}", path, number)
        if not (in_head and line.startswith("#")):
            yield number, None
            continue
        try:
            words = shlex.split(line[mark.end() :], comments=True)
        except ValueError as error:
            raise InputError(str(error).lower(), path, number) from None
        if words[:1] in (["hetjob"], ["packjob"]):
            raise InputError("a job of unlike parts is not supported", path, number)
        yield number, words


def _options(words: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each option's long name and value, and how it was written."""
    rest = words[::-1]
    while rest:
        written = rest.pop()
        if written.startswith("--"):
            name, has_value, value = written[2:].partition("=")
        elif written.startswith("-"):
            name, has_value, value = _SHORT.get(written[1:2], ""), written[2:], written[2:]
        else:
            name = has_value = value = ""
        if not has_value and name not in _FLAGS and rest and not rest[-1].startswith("-"):
            value = rest.pop()
            written += f" {value}"
        yield name, value, written


def _totals(given: Fields) -> Fields:
    fields = dict(given)
    nodes = fields.pop("nodes", 1)
    tasks = fields.pop("tasks", nodes * fields.pop("tasks_per_node", 1))
    for key, times in (("gpus_per_node", nodes), ("gpus_per_task", tasks)):
        if (each := fields.pop(key, None)) and "devices" not in fields:
            fields |= each | {"devices": each["devices"] * times}
    gpus = fields.get("devices", 1)
    cpus = fields.pop("cpus_per_task", 0) * tasks or tasks * (tasks > 1)
    if cpus := fields.pop("cpus_per_gpu", 0) * gpus or cpus:
        fields["cpus"] = cpus
    for key, times in (("mib_per_cpu", cpus or 1), ("mib_per_gpu", gpus), ("mib_per_node", nodes)):
        if key in fields:
            fields["memory_mib"] = fields.pop(key) * times
    return fields
