"""Sampling, resizing, rounds and packing, as parts that a queueing policy can take on."""

from shunter.model.job import Config, Way
from shunter.policy.base import Options
from shunter.policy.place.packing import Packer
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.rounds import Rounds, Weigh
from shunter.state.draft import Draft
from shunter.state.entries import JobState

_UNFAMILIAR_SPREAD = 0.5
_SAMPLE_S = 120.0

LEAST_EFFICIENCY = 0.75
"""A job that may keep its size to the end grows only while its devices stay this useful."""


class Parts:
    def __init__(self, policy: QueueingPolicy, weigh: Weigh) -> None:
        self._policy = policy
        self._estimator = policy.estimator
        settings = self._settings = policy.settings
        self._packer = Packer(policy, self.moves) if settings.packing else None
        self._rounds = Rounds(policy, weigh) if settings.rounds else None

    def before_queue(self, draft: Draft) -> None:
        if self._packer:
            self._packer.split_slow_pairs(draft)

    @property
    def has_choices(self) -> bool:
        """Whether a round could give some job another kind, size or partner."""
        return bool(self._rounds and self._rounds.has_choices)

    @property
    def is_round_due(self) -> bool:
        return bool(self._rounds and self._rounds.is_due)

    def after_queue(self, draft: Draft, hold_rounds: bool = True) -> None:
        if self._packer and self._packer.hosts:
            self._pack_waiting(draft, self._packer)
        if self._rounds and hold_rounds:
            self._rounds.hold_if_due(draft)

    def moves(self, state: JobState) -> bool:
        """Whether a poor start can be put right in a later round."""
        return self._settings.rounds and state.job.preemptible

    def resizes(self, state: JobState) -> bool:
        return self._settings.resize and state.job.elastic is not None

    def sample_if_unfamiliar(self, state: JobState, config: Config) -> float | None:
        job = state.job
        if self._estimator.total(job, Way(config, job.batch_size)).spread <= _UNFAMILIAR_SPREAD:
            return None
        return self._estimator.next_sample(job, config.kind, _SAMPLE_S)

    def batch_size(self, state: JobState, config: Config) -> int | None:
        ways = self._estimator.ways(state) if state.job.elastic else ()
        return next((way.batch_size for way in ways if way.config == config), state.job.batch_size)

    def sizes(self, state: JobState, least_efficiency: float = LEAST_EFFICIENCY) -> Options:
        """The quickest first, so that a job takes less when its first choice is not free."""
        totals = self._policy.ways(state)
        times_s = {way.config: total.value for way, total in totals.items()}
        # Until its scaling has been measured, the owner's own size is taken to be a sound one.
        guessed = max(total.spread for total in totals.values()) > _UNFAMILIAR_SPREAD
        sound = state.configs[0].size if guessed and not self.moves(state) else 0
        cheapest: dict[str, float] = {}
        for config in sorted(times_s, key=lambda config: times_s[config] * config.size):
            cheapest.setdefault(config.kind, times_s[config] * config.size)
        efficient = [
            config
            for config in sorted(times_s, key=times_s.__getitem__)
            if config.size <= sound
            or cheapest[config.kind] >= least_efficiency * times_s[config] * config.size
        ]
        quickest_s = {config.kind: times_s[config] for config in reversed(efficient)}
        return tuple(each for each in efficient if times_s[each] <= 2 * quickest_s[each.kind])

    def _pack_waiting(self, draft: Draft, packer: Packer) -> None:
        policy = self._policy
        for lane in sorted(policy.backlog.lanes(), key=lambda lane: -lane.priority):
            while lane.by_age and packer.takes(state := policy.head(lane)):
                if not packer.pack(draft, state, policy.permitted(draft, lane, state)):
                    break
