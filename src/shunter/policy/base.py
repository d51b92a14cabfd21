"""What every policy is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shunter.estimate.estimator import Estimator
from shunter.model.job import Config, RunOption
from shunter.policy import tuning
from shunter.state.draft import Chooser, Draft
from shunter.state.entries import JobState, Run
from shunter.state.ledger import Ledger, Listener

if TYPE_CHECKING:
    from shunter.policy.network.sharing import Sharing

Options = tuple[Config, ...]
"""The configurations that a policy would give a job, the preferred one first."""

Holding = tuple[tuple[str, str], Config, float, float]
"""A team and user, the devices that they held, and from when until when."""


class Policy(Listener, ABC):
    """Decides which jobs run. It reads the ledger and estimator, and writes only to a draft."""

    needs_oracle = False
    """Whether it is defined on true durations, and so can only be simulated."""

    replans_on_progress = False
    """Whether a job's progress report alone calls for a pass."""

    interleaves = False
    """Whether jobs that share links get time shifts, where the operator does not say."""

    forecasts_by_script = False
    """Whether history is kept by script. Otherwise it is as the published baselines keep it."""

    def __init__(self, ledger: Ledger, estimator: Estimator) -> None:
        self.ledger = ledger
        self.estimator = estimator
        self.settings = estimator.settings
        ledger.listeners.append(self)

    @abstractmethod
    def plan(self, draft: Draft) -> None:
        """Start and stop runs, and say why the jobs that are left must wait."""

    def commit(self, draft: Draft | None) -> None:
        """The ledger's changes are now final: those of events, or of this accepted draft."""

    def snapshot(self) -> object:
        """All that it remembers beyond the ledger, as plain values."""

    def restore(self, memory: object) -> None:
        """Carry on from another policy's snapshot, once the ledger has its jobs and runs."""

    def recall(self, past: Iterable[Holding]) -> None:
        """Before any job is entered: who held what, in place of a snapshot's account of it."""

    def chooser(self, sharing: "Sharing | None") -> Chooser | None:
        """What picks a job's place, given what weighs the network. None is best fit."""
        return sharing.choose if sharing else None

    def urgency(self, state: JobState) -> float:
        """What a second of a job's delay costs."""
        return 1.0

    def queue_share(self, config: Config) -> float:
        """How much longer the whole queue waits for each second that these devices are held."""
        share = config.size / (sum(self.ledger.cluster.devices.values()) or 1)
        return tuning.QUEUE_GROWTH * share * len(self.ledger.waiting)

    def cost_of_waiting(self, state: JobState, config: Config) -> float:
        """For a second, by a job that could start. It holds up all those behind it."""
        return len(self.ledger.waiting) + self.queue_share(config)

    def fastest_first(self, state: JobState) -> Options:
        if len(state.configs) == 1:
            return state.configs
        total_s = self.estimator.total_s
        return tuple(sorted(state.configs, key=lambda config: total_s(state.job, config.kind)))

    def safe_until_s(self, run: Run) -> float:
        """The end of the minimum run time, before which nobody takes a run's devices."""
        return run.safe_until_s(self.settings.safe_s)

    def batch_size(self, state: JobState, config: Config) -> int | None:
        return state.job.batch_size

    def stay_s(self, state: JobState, config: Config) -> float:
        """How long the job would hold its devices if it started now."""
        total = self.estimator.total(state.job, RunOption(config, self.batch_size(state, config)))
        restart_s = self.estimator.restart_s(state.job) if state.runs else 0.0
        return restart_s + self.estimator.left(state, self.ledger.now_s) * total.value


def start_if_free(draft: Draft, state: JobState, options: Options) -> bool:
    for config in options:
        if placement := draft.find(state, config):
            draft.start(state, config, placement)
            return True
    return False
