"""Options that many commands take, and parsers for values."""

from math import isfinite
from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DatabaseOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The reference database.",
        show_default="$SHUNTER_PROFILES, or your own",
    ),
]


def duration(text: str | float) -> float:
    from shunter.formats.values import parse_duration

    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def finite(value: float | None) -> float | None:
    """A range check alone lets not-a-number through."""
    if value is not None and not isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value
