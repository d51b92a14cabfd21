"""Small made-up workloads in which owners compete. The policy's tests replay them too."""

from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from shunter.formats.clusters.reader import read_cluster
from shunter.model.replay import JobOutcome, Replay
from shunter.model.settings import Settings
from shunter.model.trace import Trace, TraceRow
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

HOUR_S = 3600.0
_TASK_GAP_S = 300.0
SLOW = 2.0
"""How much longer a job takes on the slow kind."""


class Arena(NamedTuple):
    cluster: str
    preemptible: bool

    def job(self, id: str, submit_s: float, devices: int, run_s: float, **fields: Any) -> TraceRow:
        if "slow" in self.cluster:
            fields["durations_s"] = {"fast": run_s, "slow": SLOW * run_s}
        else:
            fields["duration_s"] = run_s
        return TraceRow(id, submit_s, devices, preemptible=self.preemptible, **fields)

    def replay(self, rows: list[TraceRow], policy: str, **settings: Any) -> Replay:
        trace, scenario = Trace("made up", "native", rows, []), Scenario(Settings(**settings))
        return Simulation(trace, read_cluster(self.cluster), policy, scenario).run()


ARENAS = {
    "no preemption": Arena("gpu=2x8", False),
    "preemption": Arena("gpu=2x8", True),
    "two kinds": Arena("fast=1x8,slow=1x8", True),
}


class Task(NamedTuple):
    submit_s: float
    devices: int
    run_s: float
    limit_s: float
    whole: int
    """Which of its owner's real tasks it is a part of. Negative for filler."""


def _flood(task: Task) -> list[Task]:
    return [task, *[task._replace(whole=-1)] * 4]


def _split_in_time(task: Task) -> list[Task]:
    return [task._replace(run_s=task.run_s / 6, limit_s=task.limit_s / 6)] * 6


TRICKS: dict[str, Callable[[Task], list[Task]]] = {
    "none": lambda task: [task],
    "floods": _flood,
    "splits in time": _split_in_time,
    "splits in size": lambda task: [task._replace(devices=1)] * task.devices,
    "overstates GPUs": lambda task: [task._replace(devices=2 * task.devices)],
    "overstates time": lambda task: [task._replace(limit_s=10 * task.limit_s)],
}


class Fate(NamedTuple):
    mean_jct_s: float
    """Of its real tasks, each done when its last part is."""
    share: float
    """Of the device time given out while each wanted the whole cluster, a slow device's halved."""


def contest(
    arena: Arena, trick: str, policy: str, seed: int, tasks: int = 60, **settings: Any
) -> dict[str, Fate]:
    """Two users submit the same work, each enough to fill the cluster. One plays a trick.

    Both want more than their half even without one, so whatever a trick gains is the other's due.
    """
    chance, wholes = Random(seed), {}
    rows: list[TraceRow] = []
    for whole in range(tasks):
        run_s = chance.uniform(0.5, 1.5) * HOUR_S
        for user in chance.sample(["honest", "gamer"], 2):
            task = Task(whole * _TASK_GAP_S, 2, run_s, 2.5 * run_s, whole)
            for part in TRICKS[trick if user == "gamer" else "none"](task):
                wholes[id := str(len(rows))] = user, part.whole
                rows.append(arena.job(id, *part[:3], user=user, time_limit_s=part.limit_s))
    replay = arena.replay(rows, policy, **settings)
    jcts_s: dict[str, dict[int, float]] = {"honest": {}, "gamer": {}}
    ends_s: dict[str, list[float]] = {user: [] for user in jcts_s}
    for outcome in replay.jobs:
        user, whole = wholes[outcome.job.id]
        ends_s[user] += [_end_s(outcome)] * outcome.job.configs[0].devices
        if whole >= 0:
            jct_s = _end_s(outcome) - outcome.job.submit_s
            jcts_s[user][whole] = max(jcts_s[user].get(whole, 0.0), jct_s)
    # Outside this period one user has too little work, and the other may just take what is idle.
    devices = sum(replay.cluster.devices.values())
    from_s = (devices // 2 - 1) * _TASK_GAP_S
    had = received(replay, from_s, min(sorted(own)[-devices] for own in ends_s.values()))
    return {user: Fate(fmean(own.values()), had[user]) for user, own in jcts_s.items()}


def _end_s(outcome: JobOutcome) -> float:
    assert outcome.end_s is not None
    return outcome.end_s


def received(replay: Replay, from_s: float, to_s: float) -> dict[str, float]:
    """Each user's part of the device time given out in a period, a slow device's halved."""
    users = {outcome.job.id: outcome.job.user for outcome in replay.jobs}
    had = dict.fromkeys(users.values(), 0.0)
    for run in replay.runs:
        worth = run.config.size / (SLOW if run.config.kind == "slow" else 1)
        had[users[run.job_id]] += worth * max(min(run.end_s, to_s) - max(run.start_s, from_s), 0)
    return {user: own / sum(had.values()) for user, own in had.items()}


def gangs_among_small_jobs(
    arena: Arena, owners: int, seed: int, days: float, load: float = 0.95
) -> list[TraceRow]:
    """Three four-hour gangs that need a whole kind, in a stream of one-device jobs."""
    chance, now_s = Random(seed), 0.0
    rows: list[TraceRow] = []
    devices = read_cluster(arena.cluster).devices
    speed = sum(count / (SLOW if kind == "slow" else 1) for kind, count in devices.items())
    mean_s = 4 * HOUR_S
    while (now_s := now_s + chance.expovariate(load * speed / mean_s)) < days * 24 * HOUR_S:
        run_s = mean_s * chance.lognormvariate(-0.5, 1.0)
        rows.append(arena.job(str(len(rows)), now_s, 1, run_s, user=f"u{chance.randrange(owners)}"))
    size = max(devices.values())
    gangs = [arena.job(f"gang{n}", n * 12 * HOUR_S, size, mean_s, user="u0") for n in (1, 2, 3)]
    return rows + gangs


def worst_gang(replay: Replay) -> tuple[float, float]:
    """The longest time that a gang spent off its devices, and the worst slowdown."""
    gangs = [outcome for outcome in replay.jobs if outcome.job.id.startswith("gang")]
    return (
        max(_end_s(each) - each.job.submit_s - each.on_devices_s for each in gangs),
        max((_end_s(each) - each.job.submit_s) / each.alone_s for each in gangs),
    )
