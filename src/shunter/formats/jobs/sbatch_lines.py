"""Where sbatch takes its options from: a script's `#SBATCH` lines, then `SBATCH_` variables."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from shunter.model.errors import InputError

MAX_DIRECTIVES = 1000
MAX_DIRECTIVE_CHARACTERS = 10_000

_MARK = re.compile(r"\s*#SBATCH(?=\s|$)")
_OTHER_MARK = re.compile(r"#(PBS|BSUB|SLURM)\s")
_SHORT = {
    "D": "chdir",
    "G": "gpus",
    "H": "hold",
    "J": "job-name",
    "N": "nodes",
    "a": "array",
    "c": "cpus-per-task",
    "d": "dependency",
    "e": "error",
    "i": "input",
    "n": "ntasks",
    "o": "output",
    "t": "time",
}
_SWITCHES = ("hold", "requeue", "no-requeue", "test-only")
_OPTION_OF = {"array-inx": "array", "timelimit": "time", "mem-per-node": "mem"}
"""For the variables that are not named after their options."""


class Given(NamedTuple):
    """One option. It has no name if sbatch would not read it, or its letter is unknown."""

    name: str
    value: str
    written: str
    line: int | None
    """None for a variable."""
    remark: str = ""


def options_in(lines: list[str], path: Path) -> Iterator[Given]:
    in_head, count = True, 0
    for number, line in enumerate(lines, 1):
        if not (mark := _MARK.match(line)):
            if in_head and count < MAX_DIRECTIVES and _OTHER_MARK.match(line):
                count += 1
                yield Given("", "", line.strip(), number, "; only #SBATCH lines are read")
            in_head = in_head and line.lstrip()[:1] in ("", "#")
            continue
        count += 1
        if count > MAX_DIRECTIVES or len(line) > MAX_DIRECTIVE_CHARACTERS:
            limit = f"{MAX_DIRECTIVES:,} lines of {MAX_DIRECTIVE_CHARACTERS:,} characters"
            raise InputError(f"#SBATCH is limited to {limit}", path, number)
        if not (in_head and line.startswith("#")):
            remark = "; #SBATCH must start a line, above the first command"
            yield Given("", "", line.strip(), number, remark)
            continue
        try:
            words = shlex.split(line[mark.end() :], comments=True)
        except ValueError as error:
            raise InputError(str(error).lower(), path, number) from None
        if words[:1] in (["hetjob"], ["packjob"]):
            raise InputError("a job of unlike parts is not supported", path, number)
        yield from _options(words, number)


def options_of(environment: Mapping[str, str]) -> Iterator[Given]:
    for variable, value in environment.items():
        if variable.startswith("SBATCH_"):
            name = variable.removeprefix("SBATCH_").lower().replace("_", "-")
            is_on = value in ("", "yes") or (value.isdecimal() and value.strip("0"))
            if is_on or name not in _SWITCHES:
                value = "" if name in _SWITCHES else value
                yield Given(_OPTION_OF.get(name, name), value, variable, None)


def _options(words: list[str], line: int) -> Iterator[Given]:
    rest = words[::-1]
    while rest:
        written = rest.pop()
        if written.startswith("--"):
            name, has_value, value = written[2:].partition("=")
        elif written.startswith("-"):
            name, has_value, value = _SHORT.get(written[1:2], ""), written[2:], written[2:]
        else:
            name = has_value = value = ""
        if name in _SWITCHES and value and written[1] != "-":
            rest.append(f"-{value}")
        elif not has_value and name not in _SWITCHES and rest and not rest[-1].startswith("-"):
            value = rest.pop()
            written += f" {value}"
        yield Given(name, value, written, line)
