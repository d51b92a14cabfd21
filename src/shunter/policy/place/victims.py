"""Which runs would give way to a waiting job."""

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.backlog import owner_of
from shunter.policy.order.claims import Option
from shunter.policy.order.turns import Turn
from shunter.policy.place.eviction import lost_work_s
from shunter.state.entries import Run


def victims(
    cycle: Cycle, turn: Turn, config: Config, option: Option, started_by_s: float
) -> list[Run]:
    """Lower priorities, and then equals that cost far less. Those that lose least come first."""
    queue, now_s, job = cycle.queue, cycle.draft.now_s, turn.state.job
    if not (queue.resumable and job.may_preempt) or cycle.failures >= tuning.MOST_TRIED:
        return []
    ranked = [
        (priority, lost_work_s(run, now_s), cost, newness, run)
        for (priority, _), runs in queue.resumable.items()
        if priority < job.priority
        for cost, newness, run in runs
    ]
    most, taker = (
        len(ranked) + tuning.VICTIMS_A_DEVICE * (config.devices or 1),
        owner_of(turn.state),
    )
    for cost, newness, run in queue.resumable.get((job.priority, config.kind), ()):
        held = queue.claim(run.state).options[run.config]
        if len(ranked) >= most or not turn.outranks(
            option, job.priority, held, 1 / tuning.OVER_SHARE
        ):
            break
        if run.sample or not run.launched or run.start_s > started_by_s:
            continue
        margin = 1 + lost_work_s(run, now_s) / (held.stay_s + tuning.START_UP_S)
        if (giver := owner_of(run.state)) != taker:
            advantage = cycle.shares.advantage(taker, cycle.cache.accounts.value(config), giver)
            # Waiting behind one's own jobs earns nothing against others.
            margin *= turn.claim.urgency if advantage < 0 else 1
            margin /= tuning.OVER_SHARE**advantage
        if turn.outranks(option, job.priority, held, margin):
            ranked.append((job.priority, cost * margin, cost, newness, run))
    return [run for *_, run in sorted(ranked) if run.state.run is run]
