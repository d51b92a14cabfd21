"""A job's traffic as text: `30`, or `20 at=10 all-to-all group=8 | 30 rate=0.5`."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from shunter.formats.limits import MAX_PHASES, MIN_ITERATION_MS
from shunter.formats.text.values import (
    number_text,
    parse_field,
    parse_milliseconds,
    parse_number,
    parse_positive_count,
)
from shunter.model.errors import quoted
from shunter.model.spelling import suggestion
from shunter.model.traffic import Collective, Phase, Traffic

_ROUNDING = 1e-9
"""Of an iteration. Phases that touch in decimals may overlap by this much as floats."""


def _parse_rate(text: str) -> float:
    if not 0 < (rate := parse_number(text)) <= 1:
        raise ValueError(f"{quoted(text)} must be above 0 and at most 1, the NIC's full rate")
    return rate


def _parse_group(text: str) -> int:
    if (group := parse_positive_count(text)) < 2:
        raise ValueError("must be at least 2")
    return group


_SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "at": ("start_ms", parse_milliseconds),
    "rate": ("rate", _parse_rate),
    "stride": ("stride", parse_positive_count),
    "group": ("group", _parse_group),
}


def parse_collective(text: str) -> Collective:
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    try:
        return Collective(name)
    except ValueError:
        known = [collective.value for collective in Collective]
        raise ValueError(f"unknown collective {quoted(text)}; {suggestion(name, known)}") from None


def parse_traffic(iteration_ms: float, comm: str, collective: str | None) -> Traffic | None:
    """None where `comm` is empty or 0. Raises ValueError with the cause."""
    usual = parse_collective(collective) if collective else Collective.RING
    if comm.count("|") >= MAX_PHASES:
        raise ValueError(f"the traffic is above the limit of {MAX_PHASES} phases")
    given = [_parse_phase(text) for text in comm.split("|") if text.strip()]
    if not any(fields["length_ms"] for fields in given):
        return None
    if not iteration_ms >= MIN_ITERATION_MS:
        raise ValueError(f"traffic needs iteration_ms, of at least {MIN_ITERATION_MS}")
    phases, end_ms = [], iteration_ms
    for fields in reversed(given):
        defaults = {"start_ms": max(0.0, end_ms - fields["length_ms"]), "collective": usual}
        phases.append(Phase(**defaults | fields))
        end_ms = phases[-1].start_ms
    traffic = Traffic(iteration_ms, tuple(phase for phase in reversed(phases) if phase.length_ms))
    _check_timing(traffic)
    return traffic


def check_groups(traffic: Traffic, devices: int) -> None:
    """Raises ValueError unless each phase's groups divide a job of this size."""
    for phase in traffic.phases:
        if devices % (ranks := phase.stride * (phase.group or 1)):
            raise ValueError(
                f"the stride and group of {_named(phase)} need a multiple of {ranks} devices,"
                f" not {devices}"
            )


def phases_text(traffic: Traffic) -> str:
    """What `parse_traffic` reads back, given the first phase's collective."""
    return " | ".join(_phase_text(phase, traffic) for phase in traffic.phases) or "0"


def _phase_text(phase: Phase, traffic: Traffic) -> str:
    plain = Phase(traffic.iteration_ms - phase.length_ms, phase.length_ms)
    words = [number_text(phase.length_ms)]
    if phase.collective != traffic.phases[0].collective:
        words.append(phase.collective)
    for key, (field, _) in _SETTINGS.items():
        if getattr(phase, field) != getattr(plain, field):
            words.append(f"{key}={number_text(getattr(phase, field))}")
    return " ".join(words)


def _parse_phase(text: str) -> dict[str, Any]:
    """The fields of Phase that the text gives."""
    joined = "=".join(map(str.strip, text.split("=")))
    length, *words = joined.replace(" ms", "ms").split()
    fields: dict[str, Any] = {"length_ms": parse_milliseconds(length)}
    for word in words:
        field, value = _parse_word(word)
        if field in fields:
            raise ValueError(f"{quoted(word)} repeats a setting; put '|' between phases")
        fields[field] = value
    return fields


def _parse_word(word: str) -> tuple[str, object]:
    key, equals, value = word.lower().partition("=")
    if word[0].isdigit():
        raise ValueError(f"{quoted(word)} is a second length; put '|' between phases")
    if not equals:
        return "collective", parse_collective(word)
    if key not in _SETTINGS:
        raise ValueError(f"unknown setting {quoted(key)}; {suggestion(key, _SETTINGS)}")
    field, parse = _SETTINGS[key]
    return field, parse_field(key, parse, value)


def _check_timing(traffic: Traffic) -> None:
    iteration_ms, phases = traffic
    slack_ms = iteration_ms * _ROUNDING
    if (up_ms := sum(phase.length_ms for phase in phases)) > iteration_ms + slack_ms:
        raise ValueError(
            f"{up_ms:g} ms of traffic is longer than the iteration of {iteration_ms:g} ms"
        )
    for phase in phases:
        if phase.start_ms + phase.length_ms > iteration_ms + slack_ms:
            raise ValueError(f"{_named(phase)} ends after the iteration of {iteration_ms:g} ms")
    for first, second in pairwise(phases):
        if second.start_ms + second.length_ms <= first.start_ms:
            raise ValueError(f"{_named(second)} is listed after {_named(first)}; keep time order")
        if first.start_ms + first.length_ms > second.start_ms + slack_ms:
            raise ValueError(f"{_named(first)} overlaps {_named(second)}")


def _named(phase: Phase) -> str:
    return f"the phase from {phase.start_ms:g} to {phase.start_ms + phase.length_ms:g} ms"
