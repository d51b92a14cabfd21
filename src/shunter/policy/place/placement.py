"""Where on the cluster a job goes."""

from shunter.model.cluster import Placement
from shunter.model.job import Config
from shunter.model.reasons import BehindReservation, Reason
from shunter.policy.cycle import Cycle
from shunter.policy.order.claims import Offers
from shunter.policy.order.turns import Turn
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.place.least_waste import LeastWaste
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Chooser, Draft
from shunter.state.entries import JobState, Run


def filters_and_scores(network: Chooser | None, waste: LeastWaste) -> Chooser:
    """Every start of the default policy is placed by this, through `Draft.find`.

    The filters are quotas, healthy and eligible nodes with room, and reservations (`allowed`).
    The scores are the cost on the network, or else best fit, and then the least stranded capacity.
    """

    def choose(
        draft: Draft, state: JobState, config: Config, allowed: NodeFilter | None
    ) -> Placement | None:
        fit = (
            network(draft, state, config, allowed)
            if network
            else draft.capacity.find(config, allowed)
        )
        return fit and waste.improve(config, allowed, fit)

    return choose


def place(cycle: Cycle, turn: Turn, offers: Offers, held: Backfilling) -> Run | Reason | None:
    """Start a job on idle devices, in the first of its options that has some."""
    draft, state, reason, kept_for = cycle.draft, turn.state, None, {}
    for config, option in offers.items():
        if not (placement := draft.find(state, config)):
            continue
        if held.reserve() and (barring := held.barring(turn, option)):
            if not (placement := draft.find(state, config, barring.beside(config))):
                first = barring.want(config) or barring[0]
                reason = BehindReservation(first.state.job.id, first.start_s)
                draft.decline(state, state.configs[0], reason)
                kept_for[config.kind] = reason.job_id
                continue
            barring.charge(config, placement)
        sample = turn.claim.samples[config] if turn.is_sample else None
        return draft.start(state, config, placement, sample, option.batch_size)
    cycle.reserved_for |= kept_for
    return reason
