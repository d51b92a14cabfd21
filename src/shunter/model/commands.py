"""What the engine tells the world. A repeated command for one run id changes nothing."""

from dataclasses import dataclass

from shunter.model.cluster import Placement
from shunter.model.fabric import Route
from shunter.model.job import Config
from shunter.model.traffic import Cadence


@dataclass(frozen=True, slots=True)
class Start:
    """Launch a run of a job on these devices."""

    run_id: int
    job_id: str
    config: Config
    placement: Placement
    batch_size: int | None = None
    sample: float | None = None
    """Run only this fraction of the job. The work counts only if the job is preemptible."""
    packed: bool = False
    """Whether it joins another job on its device."""
    route: Route | None = None
    """For a gang that spans leaves, under a routing that plans its paths."""


@dataclass(frozen=True, slots=True)
class Stop:
    """Tell a run to save its work and leave."""

    run_id: int


@dataclass(frozen=True, slots=True)
class SetPhase:
    """Give a run's iterations a cadence, so that it takes turns on its links."""

    run_id: int
    cadence: Cadence | None
    """None lets the job run freely again."""


@dataclass(frozen=True, slots=True)
class SetRoute:
    """Move a run's flows to other links, while it goes on."""

    run_id: int
    route: Route


Command = Start | Stop | SetPhase | SetRoute
