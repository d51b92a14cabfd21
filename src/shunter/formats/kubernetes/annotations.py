"""What an owner tells Shunter in a pod's annotations."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from shunter.formats.jobs.values import parse_kind_list, parse_model
from shunter.formats.text.durations import parse_duration_with_unit
from shunter.formats.text.values import parse_count, parse_positive_count, parse_truth

PREFIX = "shunter/"
CADENCE = f"{PREFIX}cadence"

_MOST_CHARACTERS = 200


class Annotations(NamedTuple):
    """A pod's `shunter/` annotations. Each field is the one of its name, with dashes."""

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


def read_annotations(annotations: Mapping[str, str]) -> tuple[Annotations, list[str]]:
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
            faults.append(f"the annotation {key}: {error}")
    return Annotations(**values), faults


def _fraction(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", text) or float(text) > 1:
        raise ValueError(f"{text[:40]!r} is not a fraction from 0 to 1")
    return float(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "preemptible": parse_truth,
    "time-limit": lambda text: parse_duration_with_unit(text) or None,
    "model": parse_model,
    "batch-size": parse_positive_count,
    "steps": parse_positive_count,
    "kinds": parse_kind_list,
    "gang": parse_truth,
    "progress": _fraction,
    "pods-per-node": parse_positive_count,
    "rank": parse_count,
}
