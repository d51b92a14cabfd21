"""Moves a gang that can resume away from the jobs that it meets, where that is worth a restart."""

from typing import TYPE_CHECKING

from shunter.estimate.estimator import Estimator
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.turns import Turn
from shunter.policy.place.backfilling import Backfilling
from shunter.policy.place.preemption import lost_work_s
from shunter.state.entries import Run

if TYPE_CHECKING:
    from shunter.policy.network.sharing import Sharing


def move_apart(cycle: Cycle, held: Backfilling, sharing: "Sharing", estimator: Estimator) -> None:
    """Only for traffic that is known, and only onto idle devices and the gang's own."""
    draft, senders = cycle.draft, sharing.loads.senders
    for run in [run for run in senders if _may_move(run) and senders[run].traffic]:
        if not (sharing.may_wait and draft.capacity.free(run.config.kind)):
            continue
        if (loss := sharing.loss_of(run)).slowdown < tuning.LEAST_SLOWDOWN:
            continue
        if (safe_until_s := run.safe_until_s(estimator.settings.safe_s)) > draft.now_s:
            draft.wake_at(safe_until_s)
            continue
        state, config, mark = run.state, run.config, draft.mark()
        restart_s = estimator.restart_s(state.job) + lost_work_s(run, draft.now_s)
        most = loss.total - tuning.MOVE_MARGIN * restart_s * sharing.price(state, config)
        most = min(most, (1 - tuning.LEAST_MOVE_GAIN) * loss.total)
        claim = cycle.queue.fresh_claim(state)
        held.reserve()
        barring = held.barring(Turn(state, claim), claim.options[config])
        draft.stop(run)
        if placement := draft.find(state, config, barring.beside(config) if barring else None):
            moved = draft.start(state, config, placement, batch_size=run.batch_size)
            if sharing.loss_of(moved).total < most:
                if barring:
                    barring.charge(config, placement)
                continue
        draft.undo(mark)


def _may_move(run: Run) -> bool:
    return run.state.job.resumes and run.launched and not (run.sample or run.partner)
