"""Small worlds for tests, and an audit of replays that shares no code with the checker."""

from collections import defaultdict

import pytest

from shunter.engine.engine import Engine
from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Fabric
from shunter.model.job import Config, Job
from shunter.model.settings import Settings
from shunter.model.trace import Trace, TraceRow
from shunter.model.traffic import Collective, Phase, Traffic
from shunter.policy.registry import POLICIES
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario


def row(id, submit=0.0, duration=100.0, devices=1, **fields):
    """A trace row. A dict of durations gives them by kind, and allows only those kinds."""
    if isinstance(duration, dict):
        fields = {"durations_s": duration, "kinds": tuple(duration)} | fields
        duration = None
    return TraceRow(str(id), submit, devices, duration, **fields)


def simulation(rows, cluster, policy, *, restart=0.0, alpha=0.1, settings=None, **scenario):
    cluster = read_cluster(cluster) if isinstance(cluster, str) else cluster
    settings = Settings(restart_cost=restart, alpha=alpha, **(settings or {}))
    scenario = Scenario(settings=settings, **{"measurement_error": 0.0} | scenario)
    return Simulation(Trace("test", "native", list(rows), []), cluster, policy, scenario)


def replay(rows, cluster, policy, **options):
    result = simulation(rows, cluster, policy, **options).run()
    audit(result)
    return result


def starts(result):
    return {outcome.job.id: outcome.start_s for outcome in result.jobs}


def ends(result):
    return {outcome.job.id: outcome.end_s for outcome in result.jobs}


def runs(result, job_id):
    return [
        (pytest.approx(run.start_s), pytest.approx(run.end_s), run.config.kind)
        for run in result.runs
        if run.job_id == job_id
    ]


def audit(result, device_limit=1000):
    """No device, CPU or memory is oversubscribed, and no job runs early, in part or twice."""
    nodes, submits = result.cluster.nodes, {o.job.id: o.job.submit_s for o in result.jobs}
    changes, limits = defaultdict(list), {}
    for run in result.runs:
        config = run.config
        assert run.start_s >= submits[run.job_id]
        assert sorted(len(slot.devices) for slot in run.placement) == sorted(config.parts)
        uses = [(run.job_id, 1, 1)]
        for node, devices in run.placement:
            assert {nodes[node].devices[device] for device in devices} <= {config.kind}
            uses += [((node, device), config.share, device_limit) for device in devices]
            if config.cpu_milli or config.memory_mib:
                uses.append(((node, "cpus"), config.cpu_milli, nodes[node].cpu_milli))
                uses.append(((node, "memory"), config.memory_mib, nodes[node].memory_mib))
        for resource, amount, limit in uses if run.end_s > run.start_s else ():
            changes[resource] += [(run.start_s, amount), (run.end_s, -amount)]
            limits[resource] = limit
    for resource, steps in changes.items():
        used = 0
        for time_s, amount in sorted(steps):
            used += amount
            assert used <= limits[resource], f"{resource} is oversubscribed at {time_s}"


def fabric_cluster(nodes, devices, leaves, spines, **fields):
    """With rails, `leaves` counts the units."""
    fields = {"link_gbps": 100.0, "nic_gbps": 100.0, "rails": 1} | fields
    leaf_of = tuple(node * leaves // nodes * fields["rails"] for node in range(nodes))
    fabric = Fabric(leaf_of, tuple(map(str, range(leaves * fields["rails"]))), spines, **fields)
    return Cluster(tuple(Node(f"n{n}", ("gpu",) * devices) for n in range(nodes)), fabric=fabric)


def sends(iteration_ms, up_ms, collective="ring", **fields):
    phase = Phase(iteration_ms - up_ms, up_ms, collective=Collective(collective), **fields)
    return Traffic(iteration_ms, (phase,))


def job(id, *parts, kind="gpu", **fields):
    return Job(id, fields.pop("submit_s", 0.0), (Config(kind, parts or (1,)),), **fields)


def engine(cluster, policy="fifo", *, live=False, **settings):
    cluster = read_cluster(cluster)
    policy = POLICIES[policy] if isinstance(policy, str) else policy
    return Engine(cluster, policy, Estimator(cluster, Settings(**settings)), live=live)


def transcript(run):
    """Everything that the engine was told and said, step by step."""
    steps, step = [], run.engine.step

    def recorded_step(now_s, events):
        result = step(now_s, events)
        steps.append(((now_s, events), (result.commands, result.wake_s)))
        return result

    run.engine.step = recorded_step
    run.run()
    return steps
