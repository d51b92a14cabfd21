"""Hypothesis strategies for whole worlds: a cluster, its fabric and teams, jobs and faults."""

from dataclasses import replace
from typing import NamedTuple

from hypothesis import strategies as st

from shunter.model.cluster import Cluster, Node
from shunter.model.fabric import Fabric, Routing
from shunter.model.settings import Objective, Reservations
from shunter.model.teams import ALL_KINDS, Team, Teams
from shunter.model.trace import TraceRow
from shunter.model.traffic import Collective
from shunter.sim.scenario import Estimates
from tests.builders import fabric_cluster, row, sends, simulation

KINDS = ("fast", "slow")


class World(NamedTuple):
    rows: list[TraceRow]
    cluster: Cluster
    settings: dict
    scenario: dict

    def under(self, policy):
        return simulation(self.rows, self.cluster, policy, settings=self.settings, **self.scenario)


def among(*choices):
    return st.sampled_from(choices)


_nodes = st.builds(
    lambda devices, cpu_milli: Node("", tuple(devices), cpu_milli, 64),
    among(("fast",) * 2, ("fast",) * 4, ("slow",) * 2) | st.lists(among(*KINDS), max_size=4),
    among(8000, 4000),
)


@st.composite
def _fabrics(draw, nodes):
    leaves = min(draw(among(3, 2, 4, 8, 1)), nodes)
    has_pods = leaves > 1 and draw(among(False, False, True))
    return Fabric(
        leaf_of=tuple(node * leaves // nodes for node in range(nodes)),
        leaf_names=tuple(map(str, range(leaves))),
        spines=draw(st.integers(1, 4)),
        link_gbps=draw(among(100.0, 50.0, 200.0)),
        nic_gbps=100.0,
        parallel=draw(among(1, 2)),
        pod_of=tuple(leaf * 2 // leaves for leaf in range(leaves)) if has_pods else (),
        core_links=int(has_pods),
        is_optical=draw(among(False, False, True)),
    )


@st.composite
def _clusters(draw):
    first = Node("", ("fast", "fast"), 8000, 64)
    others = st.just(first) if draw(st.booleans()) else _nodes
    nodes = [first, *(draw(others) for _ in range(draw(among(5, 7, 3, 2, 1, 0))))]
    named = tuple(replace(node, name=f"n{index}") for index, node in enumerate(nodes))
    fabric = draw(_fabrics(len(nodes))) if draw(among(True, True, False)) else None
    return Cluster(named, fabric=fabric, prices={"fast": 3.0, "slow": 1.0})


def random_teams(chance, cluster):
    pooled = chance.random() < 0.4
    left = {ALL_KINDS: sum(cluster.devices.values())} if pooled else dict(cluster.devices)

    def grow(name, left, below=()):
        guarantee = {kind: chance.randint(0, count) for kind, count in left.items()}
        left.update({kind: left[kind] - guarantee[kind] for kind in left})
        total = sum(guarantee.values())
        by_kind = {"fast": guarantee.get("fast", total) + chance.randint(0, 2)}
        limit = chance.choice([{}, {ALL_KINDS: total + chance.randint(0, 3)}, by_kind])
        rest = dict(guarantee)
        return Team(name, 1.0, guarantee, limit, tuple(grow(each, rest) for each in below))

    return Teams((grow("lab", left, "ab"), grow("c", left)))


_seconds = among(1000, 100, 1, 5000) | st.floats(0.01, 5000)
_traffic = st.builds(sends, among(100, 200, 310), among(40, 90), among(*Collective))


@st.composite
def _rows(draw, index):
    devices = draw(among(1, 1, 1, 2, 3, 4, 4, 6, 6, 8, 13, 0))
    by_kind = st.dictionaries(among(*KINDS), _seconds, min_size=1)
    return row(
        index,
        draw(among(0, 100, 1000) | st.floats(0, 5000)),
        draw(_seconds | by_kind if devices else _seconds),
        devices,
        user=draw(among(*"abc")),
        team=draw(among("a", "b", "c", "lab", "")),
        share=draw(among(1000, 1000, 400, 600)) if devices == 1 else 1000,
        nodes=draw(among(None, None, 2, min(devices, 3))) if devices > 1 else None,
        cpu_milli=draw(among(0, 0, 3000, 6000)),
        memory_mib=draw(among(0, 0, 0, 40)),
        time_limit_s=draw(st.none() | _seconds),
        priority=draw(among(0, 0, 1, -1)),
        preemptible=draw(among(True, True, False)),
        traffic=draw(st.none() | _traffic) if devices > 1 else None,
    )


_settings = st.fixed_dictionaries(
    {
        "routing": among(*Routing, Routing.VCLOS, Routing.OCS_VCLOS),
        "interleave": among(None, True, False),
        "objective": among(*Objective),
        "reservations": among(*Reservations),
        "fairness": among(1.0, 0.0),
        "min_run": among(None, 0.0, 600.0),
    }
)
_faults = st.builds(
    dict,
    node_mtbf=among(None, 3000, 20_000),
    node_repair=among(500, 5),
    start_delay=among(0, 5),
    stop_delay=among(0, 20),
    refusal_rate=among(0, 0.2),
    echo_rate=among(0, 0.3),
)
_scenarios = st.fixed_dictionaries(
    {
        "restart": among(30, 7, 0),
        "estimates": among(*Estimates),
        "measurement_error": among(0.0, 0.2),
        "seed": st.integers(0, 9),
    }
)


@st.composite
def worlds(draw):
    cluster, settings = draw(_clusters()), draw(_settings)
    if draw(st.booleans()):
        settings["teams"] = random_teams(draw(st.randoms(use_true_random=False)), cluster)
    # Left to itself, Hypothesis prefers lists too short to make a queue.
    rows = [draw(_rows(index)) for index in range(draw(among(3, 8, 12, 16, 24)))]
    return World(rows, cluster, settings, draw(_scenarios) | draw(st.just({}) | _faults))


@st.composite
def crowded_fabrics(draw):
    """Gangs that span leaves and contend for links, as they seldom do in `worlds`."""
    leaves, spines = draw(among(4, 3, 6)), draw(among(2, 1, 4))
    kind = draw(
        among(
            {},
            {"rails": 2},
            {"is_optical": True},
            {"is_optical": True, "rails": 2},
            {"is_infiniband": True},
        )
    )
    cluster = fabric_cluster(12, 2, leaves, spines, parallel=draw(among(1, 2)), **kind)
    sizes = among(8, 10, 6, 4, 2, 7, 12)
    gang = st.tuples(among(0, 100, 1000), _seconds, sizes, st.none() | _traffic, st.booleans())
    rows = [
        row(index, submit_s, duration_s, devices, traffic=traffic, preemptible=preemptible)
        for index, (submit_s, duration_s, devices, traffic, preemptible) in enumerate(
            draw(st.lists(gang, min_size=8, max_size=12))
        )
    ]
    return World(rows, cluster, draw(_settings), draw(_scenarios) | draw(st.just({}) | _faults))
