"""What a Slurm script asks for, as fields of a job's description."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from shunter.formats.jobs import file_patterns, slurm_variables
from shunter.formats.jobs.options import OPTIONS, Fields
from shunter.formats.jobs.sbatch_lines import Given, options_in, options_of
from shunter.formats.jobs.scripts import MAX_SCRIPT_BYTES
from shunter.formats.slurm.gres import split_gres
from shunter.formats.text.values import parse_integer, parse_memory_mib, parse_positive_count
from shunter.model.errors import InputError, quoted
from shunter.model.spelling import likely

_WARN_AHEAD_S = 60
_LONGEST_LINE = 1000
_LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "LANG")
_LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_COMMAND = r"(?<![\w./-])"
_SLURM_PROGRAM = re.compile(
    rf"{_COMMAND}(sbatch|scancel|squeue|sacct|sinfo|sstat|sbcast|scontrol(?! +show +hostnames?))\s"
)
_SRUN_OPTION = re.compile(rf"{_COMMAND}srun(?:\s+(?:-n *\S+|--ntasks[= ]\S+|-u))*+\s+(-\S+)")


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
    if name.lower() == "none":
        return "0"
    return (":".join(rest) or "1") if name.lower() == "gpu" and all(rest) else None


def _gres_fields(text: str) -> Fields:
    wanted = [gpus for entry in text.split(",") if (gpus := _gpus_in(entry))]
    return {"gpus_per_node": _gpus(",".join(wanted))} if wanted else {}


def _signal(text: str) -> Fields:
    fields = OPTIONS["signal"].read(text)
    return fields | {"warn_ahead_s": fields.get("grace_s", _WARN_AHEAD_S)}


def _pattern(field: str) -> Callable[[str], Fields]:
    def read(text: str) -> Fields:
        return {field: file_patterns.literal(text.replace("\\", "")) if "\\" in text else text}

    return read


def _open_mode(text: str) -> Fields:
    if text[0].lower() not in "at":
        raise ValueError("it is append or truncate")
    return {"truncate": text[0].lower() == "t"}


def _refuse(cause: str) -> Callable[[str], Fields]:
    def refuse(_: str) -> Fields:
        raise ValueError(cause)

    return refuse


_PARSERS: dict[str, Callable[[str], Fields]] = {
    "job-name": OPTIONS["name"].read,
    "time": OPTIONS["time_limit"].read,
    "chdir": OPTIONS["workdir"].read,
    **{name: OPTIONS[name].read for name in ("array", "dependency")},
    "signal": _signal,
    "output": _pattern("output"),
    "error": _pattern("error_output"),
    "input": _pattern("input"),
    "open-mode": _open_mode,
    "export": lambda text: {"export": text},
    "nice": lambda text: {"priority": -parse_integer(text)},
    "hold": lambda _: {"hold": True},
    "requeue": lambda _: {"preemptible": True},
    "no-requeue": lambda _: {"preemptible": False},
    "test-only": _refuse("use `shunter submit --dry-run`"),
    "gpus": lambda text: _gpus(text) | {"SLURM_GPUS": text},
    # The rest count for each node, task, GPU or CPU, and `_totals` adds them up.
    "gres": _gres_fields,
    "gpus-per-node": lambda text: {"gpus_per_node": _gpus(text), "SLURM_GPUS_PER_NODE": text},
    "gpus-per-task": lambda text: {"gpus_per_task": _gpus(text), "SLURM_GPUS_PER_TASK": text},
    "nodes": lambda text: {"nodes": parse_positive_count(text.partition("-")[0])},
    "ntasks": lambda text: {"tasks": parse_positive_count(text)},
    "ntasks-per-node": lambda text: {"tasks_per_node": parse_positive_count(text)},
    "cpus-per-task": lambda text: {"cpus_per_task": parse_positive_count(text)},
    "cpus-per-gpu": lambda text: {"cpus_per_gpu": parse_positive_count(text)},
    "mem": lambda text: {"mib_per_node": parse_memory_mib(text)},
    "mem-per-cpu": lambda text: {"mib_per_cpu": parse_memory_mib(text)},
    "mem-per-gpu": lambda text: {"mib_per_gpu": parse_memory_mib(text)},
}
_DEFAULTS = {"nice": "100"} | dict.fromkeys(("hold", "requeue", "no-requeue", "test-only"), "on")
_LOOK_ALIKES = re.compile(
    r"(?:ntasks|gpus|cores|threads)-per-(?:core|socket|gpu)|tres-per-task|export-file|time-min"
)
"""sbatch's own options, which are no misspellings of those above."""


def read_script(path: Path, flags: Fields, environment: Mapping[str, str]) -> Script:
    """Without `#SBATCH` lines it has no fields. `flags` are those that will overrule them."""
    with path.open("rb") as file:
        data = file.read(MAX_SCRIPT_BYTES)
    text = data.decode("utf-8-sig", "replace")
    lines = [] if data.startswith(b"\x7fELF") else text.split("\n")
    interpreter = lines[0][2:].strip().split(None, 1) if text.startswith("#!") else []
    if interpreter and "\r" in lines[0] and "#SBATCH" in text:
        raise InputError("the lines end as on Windows, which a shell misreads", path, 1)
    if not (options := list(options_in(lines, path))):
        unset = slurm_variables.read_in(_code(text)) if lines else []
        cause = f"it has no #SBATCH line, so these variables are not set: {', '.join(unset[:8])}"
        return Script({}, [f"{path}: {cause}"] * bool(unset), interpreter)
    if interpreter and not data.startswith(b"#!"):
        raise InputError("a byte-order mark hides its #! line; save it without one", path, 1)
    given, warnings = _read_options([*options, *options_of(environment)], path)
    given.setdefault("truncate", True)
    fields, tasks = _totals(given)
    variables = fields["slurm_env"] = slurm_variables.from_options(given, tasks, flags)
    variables |= {"SLURM_SUBMIT_DIR": str(Path.cwd()), "SLURM_SUBMIT_HOST": os.uname().nodename}
    if exported := fields.pop("export", None):
        fields["env"] = _exported(exported, environment)
    differences = _differences(text, given, fields | flags)
    return Script(fields, warnings + [f"{path}: {each}" for each in differences], interpreter)


def _read_options(options: list[Given], path: Path) -> tuple[Fields, list[str]]:
    fields: Fields = {}
    warnings, arrays = [], [each for each in options if each.name == "array"]
    for option in options:
        name, value, written, line, remark = option
        if name == "array" and option is not arrays[-1]:
            continue  # The last one holds, and each may take long to expand.
        try:
            found = _fields_of(name, value)
        except ValueError as error:
            raise InputError(f"{f'--{name}' if line else written}: {error}", path, line) from None
        if name.startswith("mem") and found:
            fields = {key: each for key, each in fields.items() if not key.startswith("mib_per")}
        fields |= found
        place = f"{path}, line {line}" if line else str(path)
        if not found:
            warnings.append(f"{place}: ignored {quoted(written)}{remark or _hint(name)}")
        elif name == "gres" and not all(map(_gpus_in, value.split(","))):
            warnings.append(f"{place}: ignored all but the GPUs of {quoted(written)}")
    return fields, warnings


def _hint(name: str) -> str:
    return "" if name in _PARSERS or _LOOK_ALIKES.fullmatch(name) else likely(name, _PARSERS)


def _fields_of(name: str, value: str) -> Fields:
    if name not in _PARSERS:
        return {}
    if not (value := value or _DEFAULTS.get(name, "")):
        raise ValueError("a value is needed")
    return _PARSERS[name](value)


def _totals(given: Fields) -> tuple[Fields, int | None]:
    """With the count of tasks, if it was asked for."""
    fields = {key: value for key, value in given.items() if not key.startswith("SLURM")}
    nodes, per_node = fields.pop("nodes", 1), fields.pop("tasks_per_node", None)
    asked = fields.pop("tasks", per_node and nodes * per_node)
    tasks = asked or nodes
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
    return fields, asked


def _exported(text: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Where sbatch would load a login environment, the job gets a plain one."""
    words = [word for word in text.split(",") if word]
    modes = {word.upper() for word in words} & {"ALL", "NONE", "NIL"}
    passed = {name: environment[name] for name in _LOGIN_VARIABLES if name in environment}
    passed = dict(environment) if "ALL" in modes else passed | {"PATH": _LOGIN_PATH}
    if "NIL" in modes:
        return {}
    for name, has_value, value in (word.partition("=") for word in words):
        if has_value or name in environment:
            passed[name] = value if has_value else environment[name]
    return passed


def _code(text: str) -> str:
    lines = (line for line in text.split("\n") if line.lstrip()[:1] != "#")
    return "\n".join(line[:_LONGEST_LINE] for line in lines).replace("\\\n", " ")


def _differences(text: str, given: Fields, job: Fields) -> Iterator[str]:
    """What is followed, but not as by Slurm."""
    if "kinds" not in job:
        yield "it asks for no GPU, and gets one if there are any; `--gpus 0` asks for none"
    if "output" not in job:
        yield "it names no --output, so `shunter logs` has its output, and not slurm-ID.out"
    if given.get("nodes", 1) > 1:
        yield "--nodes only multiplies what it asks for; Shunter chooses how many nodes that takes"
    if given.get("mib_per_node") == 0:
        yield "--mem=0 books no memory, and not all of a node's"
    if "gpus_per_task" in given and job["slurm_env"].get("SLURM_NTASKS", "1") != "1":
        yield "--gpus-per-task binds no task to its GPUs; each sees all of the job's"
    if "export" in given and "ALL" not in given["export"].upper().split(","):
        yield "--export does not load a login environment; use `#!/bin/bash -l` for that"
    for field in ("output", "error_output", "input"):
        if unknown := file_patterns.unknown_symbols(job.get(field) or ""):
            yield f"{', '.join(unknown[:8])} in a file's name is left as it is"
    code = _code(text)
    if options := sorted(set(_SRUN_OPTION.findall(code))):
        yield f"without Slurm, srun ignores every option but --ntasks, such as {quoted(options[0])}"
    if programs := sorted(set(_SLURM_PROGRAM.findall(code))):
        yield f"it calls {', '.join(programs)}, which Shunter's jobs are unknown to"
    if unset := slurm_variables.unset_in(code, job["slurm_env"], is_array=bool(job.get("array"))):
        yield f"these variables are not set: {', '.join(unset[:8])}"
