"""`shunter interleave`."""

from math import isfinite
from typing import Annotated

import typer

from shunter.cli.options import AsJson, print_json
from shunter.model.errors import InputError
from shunter.model.traffic import Phase, Traffic

_SHORTEST_PERIOD_MS = 0.001
_LONGEST_PERIOD_MS = 1e9


def interleave(
    profiles: Annotated[
        list[str],
        typer.Argument(
            metavar="PERIOD_MS:UP_MS...",
            help="Each job's iteration, and for how much of it the job fills the link.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Score how well jobs share one link, and find the time shifts that suit them best."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from shunter.policy.interleave import circle

    jobs = [_traffic(profile) for profile in profiles]
    best, unshifted, exact = circle.best_rotation(jobs), circle.score(jobs), circle.is_exact(jobs)
    if as_json:
        print_json({**best._asdict(), "unshifted_score": unshifted, "exact": exact})
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("job", "period (ms)", "Up (ms)", "shift (ms)"):
        table.add_column(heading, justify="right")
    for number, (job, shift_ms) in enumerate(zip(jobs, best.shifts_ms, strict=True), 1):
        times = (job.iteration_ms, job.phases[0].length_ms, shift_ms)
        table.add_row(str(number), *(f"{ms:.12g}" for ms in times))
    Console().print(table)
    print(f"Score: {best.score:.4f} with these shifts, {unshifted:.4f} without. 1 is no overlap.")
    if not exact:
        print("The common period is too long to walk, so the scores are approximate.")


def _traffic(profile: str) -> Traffic:
    source = repr(profile)
    try:
        period_ms, up_ms = map(float, profile.split(":"))
    except ValueError:
        raise InputError("expected PERIOD_MS:UP_MS, such as 255:114", source) from None
    if not (isfinite(period_ms) and isfinite(up_ms)):
        raise InputError("the times must be finite numbers", source)
    if period_ms <= 0:
        raise InputError("the period must be positive", source)
    if not _SHORTEST_PERIOD_MS <= period_ms <= _LONGEST_PERIOD_MS:
        limits = f"{_SHORTEST_PERIOD_MS} to {_LONGEST_PERIOD_MS:,.0f} ms"
        raise InputError(f"the period must be from {limits}", source)
    if up_ms < 0:
        raise InputError("the Up phase cannot be negative", source)
    if up_ms > period_ms:
        raise InputError("the Up phase is longer than the period", source)
    return Traffic(period_ms, (Phase(0.0, up_ms),))
