"""What the links between switches carried in a replay."""

from typing import NamedTuple

from shunter.model.traffic import Cadence, Phase


class LinkTurn(NamedTuple):
    """One job's part in a meeting."""

    job_id: str
    cadence: Cadence
    bursts: tuple[Phase, ...]
    """On this link, from the start of an iteration. Rates are shares of the link."""


class Meeting(NamedTuple):
    """All the jobs on one link, over a time in which each kept one cadence."""

    link: str
    start_s: float
    end_s: float
    turns: tuple[LinkTurn, ...]


class LinkLog(NamedTuple):
    """The load on the links, as means over equal slices of a replay.

    A load is a share of one direction of a link.
    """

    slice_s: float
    busiest: dict[str, list[float]]
    """The load of each leaf's busiest link."""
    mean: list[float]
    crowded_jobs: list[float]
    """How many jobs were sending over a link that was asked for more than it has."""
    sharing_jobs: int
    """How many ever had another job on one of their links."""
    meetings: list[Meeting]
    """The few longest, each of other jobs."""
