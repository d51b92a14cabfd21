"""Which runs would give way to a waiting job."""

from shunter.model.job import Config
from shunter.policy import tuning
from shunter.policy.cycle import Cycle
from shunter.policy.order.backlog import owner_of
from shunter.policy.order.claims import PricedOption
from shunter.policy.order.queue import kinds_of
from shunter.policy.order.turns import Turn
from shunter.policy.place.eviction import lost_work_s
from shunter.state.entries import Run


def victims(
    cycle: Cycle, turn: Turn, config: Config, option: PricedOption, by_s: float
) -> list[Run]:
    """Lower priorities, then far cheaper equals that started by then. The least loss is first."""
    queue, now_s, job = cycle.queue, cycle.draft.now_s, turn.state.job
    if not (queue.resumable and job.may_preempt):
        return []
    ranked = [
        (priority, lost_work_s(run, now_s), cost, newness, run)
        for (priority, _), runs in queue.resumable.items()
        if priority < job.priority
        for cost, newness, run in runs
    ]
    equals = queue.resumable.get((job.priority, config.kind), [])
    taker, value, pool = owner_of(turn.state), cycle.cache.accounts.value(config), None
    for cost, newness, run in equals[: tuning.VICTIMS_A_DEVICE * (config.devices + 2)]:
        if turn.claim.margin * cost > tuning.OVER_SHARE * option.cost and not turn.is_overdue:
            break
        cycle.runs_weighed += 1
        if run.sample or not run.launched or run.start_s > by_s or _is_upheld(cycle, turn, run):
            continue
        held = queue.claim(run.state).options[run.config]
        margin = 1 + lost_work_s(run, now_s) / (held.run_s + tuning.START_UP_S)
        if (giver := owner_of(run.state)) != taker:
            pool = pool or cycle.shares.of(kinds_of(turn.claim.options))
            advantage = pool.advantage(taker, value, giver)
            margin /= tuning.OVER_SHARE**advantage
            margin *= pool.unearned(taker, value, turn.claim.urgency) if advantage < 0 else 1
        if turn.outranks(option, job.priority, held, margin):
            ranked.append((job.priority, cost * margin, cost, newness, run))
    return [run for *_, run in sorted(ranked) if run.state.run is run]


def _is_upheld(cycle: Cycle, turn: Turn, run: Run) -> bool:
    """Whether a round has let the run keep devices since this job lost its own.

    Only another round may reverse that. A pass counts fewer rivals, and the two would take turns.
    """
    state, round_s = turn.state, cycle.cache.memory.last_round.at_s
    bids = cycle.queue.choosers and state.job.preemptible and not turn.is_overdue
    return bool(bids and state.runs and state.waiting_since_s <= run.start_s <= round_s)
