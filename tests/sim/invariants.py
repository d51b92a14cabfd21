"""What must hold of any replay, worked out with none of the core's own indexes."""

from collections import Counter, defaultdict

import pytest

from shunter.model.teams import ALL_KINDS, Teams
from tests.builders import audit

_MOST_PASSES_AT_ONCE = 50
_MOST_PASSES = 50_000


def checked_replay(world, policy):
    """Runs it, and checks the ledger after each step and every property at the end."""
    run = world.under(policy)
    core, step, passes = run.engine, run.engine.step, Counter()
    teams = world.settings.get("teams", Teams())

    def checked_step(now_s, events):
        result = step(now_s, events)
        passes.update([now_s, "all"])
        assert passes[now_s] < _MOST_PASSES_AT_ONCE, "jobs preempt each other in a loop"
        assert passes["all"] < _MOST_PASSES, "the replay does not end"
        _check_ledger(core.ledger)
        _check_limits(core.ledger, teams)
        if result.wake_s > now_s:
            assert all(map(core.reason, core.ledger.waiting)), "a job waits without a reason"
        return result

    core.step = checked_step
    result = run.run()
    audit(result)
    _check_links(result)
    _check_who_finished(world, result, teams)
    _check_work(world, result)
    assert not core.ledger.jobs, "the ledger keeps a job that has ended"
    return result


def _check_ledger(ledger):
    nodes, capacity = ledger.cluster.nodes, ledger.capacity
    load = [[0] * len(node.devices) for node in nodes]
    room = [[node.cpu_milli, node.memory_mib] for node in nodes]
    for run in ledger.runs.values():
        job_id = run.state.job.id
        assert ledger.jobs[job_id].run is run and job_id not in ledger.waiting, "a job is doubled"
        for node, devices in run.placement:
            assert capacity.healthy[node], "a run is on a failed node"
            room[node][0] -= run.config.cpu_milli
            room[node][1] -= run.config.memory_mib
            for device in devices:
                load[node][device] += run.config.share
    assert capacity.load == load, "the loads are not those of the runs"
    assert list(map(list, zip(capacity.cpu_milli, capacity.memory_mib, strict=True))) == room
    free = Counter(
        kind
        for index, node in enumerate(nodes)
        for kind, used in zip(node.devices, load[index], strict=True)
        if capacity.healthy[index] and not used
    )
    indexed = Counter({kind: capacity.free(kind) for kind in ledger.cluster.devices})
    assert indexed == free, "the index of free devices is stale"


def _check_limits(ledger, teams):
    for team in teams:
        runs = [run for run in ledger.runs.values() if team in teams.path(run.state.job.team)]
        for kind, limit in team.limit.items():
            held = sum(run.config.size for run in runs if kind in (run.config.kind, ALL_KINDS))
            assert held <= limit + 1e-9, "a team is past its limit"


def _check_links(result):
    free_at_s = defaultdict(float)
    held = (each for run in result.runs for each in run.routes)
    for start_s, end_s, route in sorted(held, key=lambda each: each[0]):
        for link in route.links if route.exclusive and end_s > start_s else ():
            assert free_at_s[link] <= start_s, "a reserved link has two owners"
            free_at_s[link] = end_s


def _check_who_finished(world, result, teams):
    outcomes = {outcome.job.id: outcome for outcome in result.jobs}
    for row in world.rows:
        outcome = outcomes[row.id]
        if outcome.over_quota:
            limited = any(team.limit for team in teams.path(row.team))
            assert limited or not row.preemptible, "no quota could refuse this job"
        elif _fits_if_idle(row, world.cluster):
            assert outcome.end_s is not None, "a job that can run did not finish"


def _fits_if_idle(row, cluster):
    """Never wrongly true. Nodes with too few CPUs can hide a gang that would fit."""
    hosts = [node for node in cluster.nodes if node.cpu_milli >= row.cpu_milli]
    if not row.devices:
        return bool(hosts)
    for kind in row.kinds or cluster.devices:
        counts = sorted((node.devices.count(kind) for node in hosts), reverse=True)
        if row.nodes:
            if sum(count * row.nodes >= row.devices for count in counts) >= row.nodes:
                return True
        elif sum(counts) >= row.devices and (len(hosts) == len(cluster.nodes) or row.devices == 1):
            return True
    return False


def _check_work(world, result):
    """A job's stays add up to its work: to more only where time can be lost in other ways."""
    restart_s = world.scenario["restart"]
    may_lose_work = world.scenario.get("node_mtbf") or world.scenario.get("stop_delay")
    by_job = defaultdict(list)
    for run in result.runs:
        by_job[run.job_id].append(run)
    assert set(by_job) == {each.job.id for each in result.jobs if each.end_s is not None}
    for row in (row for row in world.rows if row.id in by_job):
        shares = [
            max(run.end_s - run.start_s - restart_s * bool(index), 0)
            / (row.duration_s or row.durations_s[run.config.kind])
            for index, run in enumerate(by_job[row.id])
        ]
        work = sum(shares) if row.preemptible else shares[-1]
        is_slowed = world.cluster.fabric and row.traffic
        if is_slowed or (row.preemptible and may_lose_work):
            assert work > 1 - 1e-6, "a job ended before its work was done"
        else:
            assert work == pytest.approx(1), "work was lost or made up"
