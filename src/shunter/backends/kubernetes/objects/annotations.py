"""What an owner tells Shunter in a pod's annotations."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

PREFIX = "shunter/"
CADENCE = f"{PREFIX}cadence"

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd])")
_MOST_CHARACTERS = 200


class Declared(NamedTuple):
    """Each is the annotation of its name, with dashes."""

    preemptible: bool = False
    time_limit: float | None = None
    """In seconds."""
    model: str | None = None
    batch_size: int | None = None
    """Over all devices."""
    steps: int | None = None
    kinds: frozenset[str] = frozenset()
    gang: bool | None = None
    pods_per_node: int | None = None
    rank: int | None = None
    progress: float | None = None
    """The fraction that is done, which a running pod may keep up to date."""


def read_declared(annotations: Mapping[str, str]) -> tuple[Declared, list[str]]:
    """With a message for each one that is malformed."""
    values, faults = {}, []
    for key, text in annotations.items():
        if not key.startswith(PREFIX):
            continue
        name = key.removeprefix(PREFIX)
        try:
            if parse := _PARSERS.get(name):
                if len(text) > _MOST_CHARACTERS:
                    raise ValueError(f"is over {_MOST_CHARACTERS} characters")
                values[name.replace("-", "_")] = parse(text.strip())
            elif meant := get_close_matches(name.lower(), _PARSERS, 1, 0.8):
                # Other names are let be: the scheduler keeps its own notes under this prefix.
                faults.append(f"the annotation {key} is unknown; did you mean {PREFIX}{meant[0]}?")
        except ValueError as error:
            faults.append(f"the annotation {key}: {text[:40]!r} {error}")
    return Declared(**values), faults


def whole_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text) or int(text) < least:
        raise ValueError(f"is not a whole number from {least} on")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("is neither true nor false")
    return text.lower() == "true"


def _seconds(text: str) -> float:
    """A bare number would be seconds to Kubernetes and minutes to Slurm, so it is refused."""
    seconds = sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _TERM.findall(text))
    if not seconds or _TERM.sub("", text):
        raise ValueError("is not a duration such as 90s, 30m, 1h30m or 2d")
    return seconds


def _fraction(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", text) or float(text) > 1:
        raise ValueError("is not a fraction from 0 to 1")
    return float(text)


def _model(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("is not a model's name")
    return text


def _kinds(text: str) -> frozenset[str]:
    kinds = frozenset(each.strip().lower() for each in re.split("[,|]", text))
    if not all(re.fullmatch(r"\w[\w.-]*", kind) for kind in kinds):
        raise ValueError("is not a list of kinds such as a100,h100")
    return kinds


_PARSERS: dict[str, Callable[[str], Any]] = {
    "preemptible": _truth,
    "time-limit": _seconds,
    "model": _model,
    "batch-size": whole_number,
    "steps": whole_number,
    "kinds": _kinds,
    "gang": _truth,
    "progress": _fraction,
    "pods-per-node": whole_number,
    "rank": lambda text: whole_number(text, least=0),
}
