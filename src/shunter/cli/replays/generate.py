"""`shunter generate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.options import finite
from shunter.formats.traces.native import write_native
from shunter.model.errors import InputError
from shunter.sim import generate as workloads


def generate(
    preset: Annotated[
        str, typer.Argument(help="example, or a paper's set-up: allox or vclos.")
    ] = "example",
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=2_000_000, help="How many jobs.", show_default="the preset's"),
    ] = None,
    users: Annotated[
        int | None,
        typer.Option(min=1, help="How many users submit them.", show_default="the preset's"),
    ] = None,
    load: Annotated[
        float,
        typer.Option(min=0.001, callback=finite, help="Work offered over the preset's capacity."),
    ] = 0.9,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same log.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write it.", show_default="standard output"),
    ] = None,
) -> None:
    """Write a synthetic job log in the native CSV format."""
    if (chosen := workloads.PRESETS.get(preset)) is None:
        known = ", ".join(workloads.PRESETS)
        raise InputError(f"there is no preset {preset!r}; choose from {known}")
    rows = workloads.generate(chosen, jobs or chosen.jobs, users or chosen.users, load, seed)
    if out:
        with out.open("w", encoding="utf-8", newline="") as file:
            write_native(rows, file)
    else:
        write_native(rows, sys.stdout)
    print(f"{len(rows):,} synthetic jobs, for --cluster {chosen.cluster}", file=sys.stderr)
