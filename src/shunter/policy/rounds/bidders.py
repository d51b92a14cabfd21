"""What each way of running is worth to a job, net of the restart that a change would cost."""

from dataclasses import dataclass
from math import exp
from typing import NamedTuple

from shunter.estimate.totals import SHORTEST_S
from shunter.model.job import NO_DEVICE, WHOLE, Way
from shunter.model.references import Estimate
from shunter.policy.queueing import QueueingPolicy
from shunter.policy.rounds.market import Offer
from shunter.state.entries import JobState, Run

_LEAST_GAIN = 0.02
"""A move must gain this much even if restarts are free, or drifting estimates would cause churn."""

_LEAST_RESTARTS_A_STAY = 12

_OPTIMISM = 1.0
"""In spreads. A kind that looks slow only by guess would otherwise never be tried."""


def is_movable(state: JobState) -> bool:
    return state.job.preemptible and state.configs[0].kind != NO_DEVICE


@dataclass(slots=True, eq=False)
class Menu:
    """A job's ways. It holds from round to round, until the job's estimates or run change."""

    source: dict[Way, Estimate]
    run: Run | None
    ways: list[Way]
    speeds: list[Offer]
    """Valued as fractions of the speed in `best_s`."""
    best_s: float
    """The whole job, at its declared size on its best kind."""
    present: int | None
    """The way that it runs in."""
    shared: dict[int, int]
    """By kind, the way in which it could share a device."""


class Prospect(NamedTuple):
    state: JobState
    menu: Menu
    best_s: float
    """Its remaining time at its declared size, on its best kind."""


@dataclass(slots=True, eq=False)
class Bidder:
    state: JobState
    menu: Menu
    offers: list[Offer]
    """One for each way, net of a restart unless it `stays` there."""
    moving_weight: float
    """What its best speed is worth after a restart."""
    stays: int | None
    pinned: bool = False
    """Whether it must come out of this round no worse off."""

    def value(self, at: int) -> float:
        return self.offers[at][2]

    def after_moving(self, at: int) -> float:
        return self.moving_weight * self.menu.speeds[at][2]


class Appraiser:
    def __init__(self, policy: QueueingPolicy) -> None:
        self._policy = policy
        self._kinds = {kind: index for index, kind in enumerate(policy.ledger.cluster.devices)}
        self._menus: dict[JobState, Menu] = {}

    def prospects(self, states: list[JobState]) -> list[Prospect]:
        policy, known, now_s = self._policy, self._menus, self._policy.ledger.now_s
        self._menus, prospects = {}, []
        for state in states:
            totals = policy.ways(state) if state.job.preemptible else self._declared(state)
            menu = known.get(state)
            if not (
                menu and menu.run is state.run and (menu.source is totals or menu.source == totals)
            ):
                menu = self._menu(state, totals)
            self._menus[state] = menu
            best_s = policy.estimator.left(state, now_s) * menu.best_s
            prospects.append(Prospect(state, menu, max(best_s, SHORTEST_S)))
        return prospects

    def bidder(self, prospect: Prospect, weight: float) -> Bidder:
        """Value is weight times speed, as a fraction of the speed on its best kind."""
        state, menu, best_s = prospect
        run, stays, restart_s = state.run, menu.present, self._policy.settings.restart_cost_s
        if run and run.launched and stays is not None:
            # A gain is counted over twice the time that the present stay has lasted, or to its end.
            lasted_s = self._policy.ledger.now_s - run.start_s
            expected_s = max(2 * lasted_s, _LEAST_RESTARTS_A_STAY * restart_s, 1.0)
            kept = max(1 - restart_s / min(best_s / menu.speeds[stays][2], expected_s), 0.0)
        else:
            stays, kept = None, best_s / (best_s + restart_s)
        moving = weight * kept * (1 - _LEAST_GAIN)
        offers = [(kind, size, moving * speed) for kind, size, speed in menu.speeds]
        if stays is not None:
            kind, size, speed = menu.speeds[stays]
            offers[stays] = kind, size, weight * speed
        return Bidder(state, menu, offers, moving, stays)

    def _declared(self, state: JobState) -> dict[Way, Estimate]:
        """A job that cannot resume is held to what the queue would give it."""
        policy = self._policy
        ways = (Way(config, policy.batch_size(state, config)) for config in policy.options(state))
        return {way: policy.estimator.total(state.job, way) for way in ways}

    def _menu(self, state: JobState, totals: dict[Way, Estimate]) -> Menu:
        job, run = state.job, state.run
        estimator, settings = self._policy.estimator, self._policy.settings
        totals_s = {way: total.value for way, total in totals.items()}
        present = run.way if run else None
        if present and (job.elastic or present not in totals_s):
            # Last, so that a pair that runs now is valued as it runs. It may be of an odd size.
            totals_s.pop(present, None)
            totals_s[present] = estimator.total(job, present).value
        if job.elastic:
            best_s = min([estimator.total_s(job, config.kind) for config in state.configs])
        else:
            best_s = min(totals_s.values())
            # Only for a job whose reports would soon put a wrong guess right.
            for way, total in totals.items() if job.sample_kinds or state.done else ():
                totals_s[way] *= exp(-_OPTIMISM * total.spread)
        if not settings.choose_kind:
            blind_s = {way.config.parts: time_s for way, time_s in totals_s.items()}
            totals_s = {way: blind_s[way.config.parts] for way in totals_s}
        ways, kinds = list(totals_s), self._kinds
        speeds = [
            (kinds[config.kind], config.size, best_s / time_s)
            for (config, _), time_s in totals_s.items()
        ]
        shared = {
            kinds[config.kind]: at
            for at, (config, _) in enumerate(ways if settings.packing and job.preemptible else ())
            if config.kind in job.pack_kinds and config.parts == (1,) and config.share == WHOLE
        }
        return Menu(totals, run, ways, speeds, best_s, present and ways.index(present), shared)
