"""A command as it is submitted: the caller's fields over those that its script asks for."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

from shunter.formats.jobs.file_patterns import literal
from shunter.formats.jobs.sbatch import Script, read_script
from shunter.formats.jobs.scripts import (
    COPY_PREFIX,
    is_readable,
    read_kept,
    script_word,
    scripts_of,
)
from shunter.formats.jobs.sources import recognise_files
from shunter.formats.jobs.values import Fields
from shunter.model.errors import InputError

FILES = ("output", "error_output", "input")


def with_script(
    command: list[str], flags: Fields, environment: Mapping[str, str], warn: Callable[[str], None]
) -> Fields:
    """A description's fields, with absolute paths. `warn` is told of each option not followed."""
    command, script = _find_script(command, flags, environment)
    for warning in script.warnings:
        warn(warning)
    fields: Fields = {"env": dict(environment)} | script.fields | flags | {"command": command}
    workdir = fields["workdir"] = str(Path(fields.get("workdir", ".")).absolute())
    for field in filter(fields.get, FILES):
        fields[field] = str(Path(literal(workdir), fields[field]))
    return fields


def from_files(job: Fields) -> Fields:
    """The fields that only its submitter can fill in: its scripts, and what they show of it."""
    scripts = scripts_of(job)
    return {"scripts": scripts, "recognition": asdict(recognise_files(job | {"scripts": scripts}))}


def _find_script(
    command: list[str], flags: Fields, environment: Mapping[str, str]
) -> tuple[list[str], Script]:
    """As with sbatch, a script need not be executable, nor be written with `./`."""
    folder = Path(flags.get("workdir", "."))
    word = script_word(command, folder) or command[0]
    at = command.index(word)
    search_path = {**environment, **flags.get("extra_env", {})}.get("PATH", os.defpath)
    on_path = shutil.which(word, path=search_path) if not (at or "/" in word) else None
    places = [Path(on_path)] if on_path else [folder / word, Path(word)]
    if not (path := next(filter(is_readable, places), None)):
        return command, Script({}, [], [])
    fields, warnings, interpreter = read_script(path, flags, environment)
    is_kept = interpreter and path.suffix[1:].isalpha() if on_path else path == folder / word
    # Only sbatch looks for a script here when the job is to run elsewhere.
    if not (fields or is_kept):
        return command, Script({}, [], [])
    # A script may submit itself, and is then known by the name of its copy.
    original = path.with_name(COPY_PREFIX.sub("", path.name) or path.name)
    # Its own --chdir must not hide it.
    is_plain = at and "workdir" not in fields and original == path
    words = [word if is_plain else str(original.absolute())]
    needs_interpreter = not (at or os.access(path, os.X_OK))
    if needs_interpreter and not interpreter:
        raise InputError("it is not executable, and has no #! line", path)
    if fields or needs_interpreter or original != path:
        fields["scripts"] = {words[0]: read_kept(Path(), str(path))}
    if needs_interpreter or (at and "slurm_env" in fields):
        fields.setdefault("name", original.name)
    words = [*interpreter, *words] if needs_interpreter else words
    return [*command[:at], *words, *command[at + 1 :]], Script(fields, warnings, interpreter)
