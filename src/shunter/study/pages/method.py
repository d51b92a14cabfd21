"""What a study was given, so that a reader of its page could repeat it."""

from dataclasses import fields
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from shunter.study.options import Options
from shunter.study.study import Study


class Method(NamedTuple):
    log: str
    clusters: dict[str, str]
    """By the user's name for each: its devices."""
    options: list[str]
    """Those that differ from their defaults."""
    account: list[str]
    version: str


def method_of(study: Study) -> Method:
    replays = study.replays
    clusters = {
        case.cluster: ", ".join(f"{n:,} {kind}" for kind, n in trial.cluster.devices.items())
        for case, trial in replays.trials.items()
    }
    flags = [
        _flag(field.name, value)
        for field in fields(Options)
        if (value := getattr(study.options, field.name)) != getattr(Options(), field.name)
        and value != []
    ]
    account = {line.strip(): None for each in replays.results.values() for line in each.account}
    log = Path(study.inputs.trace.source).name
    return Method(log, clusters, flags, list(account), version("shunter"))


def _flag(name: str, value: object) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, list | tuple):
        return " ".join(_flag(name, each) for each in value)
    if isinstance(value, dict):
        value = ",".join(f"{kind}={speed:g}" for kind, speed in value.items())
    elif isinstance(value, PathLike):
        value = Path(value).name
    return f"--{name} {value}"
