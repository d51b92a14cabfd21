import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.model.commands import Start, Stop
from shunter.model.events import JobSubmitted
from shunter.model.fabric import Routing
from shunter.model.job import NO_DEVICE, Config, Eligibility, Job
from shunter.model.reasons import NoEligibleNode, NoFreeDevices
from shunter.model.records import JobRefused
from shunter.policy.base import Policy
from shunter.policy.registry import POLICIES
from shunter.report.reasons import describe
from shunter.state.capacity import Capacity
from shunter.state.draft import InvalidPlan
from shunter.state.network.fabric_capacity import FabricCapacity
from shunter.state.outlook import first_opening
from tests.builders import engine, fabric_cluster, job

TAINT = "2 nodes have the taint gpu=only:NoSchedule"


def only(*nodes):
    return Eligibility(sum(1 << node for node in nodes), TAINT)


def confined(id, nodes, *parts, **fields):
    return Job(id, 0.0, (Config("gpu", parts or (1,), eligible=only(*nodes)),), **fields)


def submit(core, *jobs, at=0.0):
    return core.step(at, map(JobSubmitted, jobs))


def nodes_of(step):
    starts = [command for command in step.commands if isinstance(command, Start)]
    return {start.job_id: [slot.node for slot in start.placement] for start in starts}


@pytest.mark.parametrize("policy", [n for n, each in POLICIES.items() if not each.needs_oracle])
def test_the_reason_names_the_taint_and_the_job_holds_up_nobody(policy):
    core = engine("gpu=2x4", policy)
    step = submit(core, confined("shut", []), job("next"))
    assert (list(nodes_of(step)), step.records) == (["next"], [])
    assert core.reason("shut") == NoEligibleNode(TAINT)
    assert "gpu=only:NoSchedule" in describe(core.reason("shut"), 0.0)


def test_it_starts_when_it_is_sent_again_with_a_node():
    core = engine("gpu=2x4", "shunter")
    submit(core, confined("gang", [1], 4, 4))
    assert core.awaits_nodes
    assert nodes_of(submit(core, confined("gang", [0, 1], 4, 4), at=1)) == {"gang": [0, 1]}
    assert not core.awaits_nodes and core.reason("gang") is None


def test_a_job_too_large_for_every_node_is_still_refused():
    assert submit(engine("gpu=2x4"), confined("huge", [], 8)).records == [JobRefused("huge")]


@pytest.mark.parametrize(
    "config", [Config("gpu", share=300), Config("gpu", (2,)), Config(NO_DEVICE, (0, 0))]
)
def test_a_tighter_node_that_is_closed_is_passed_over(config):
    capacity = Capacity(read_cluster("gpu=3x4"))
    capacity.take(Config("gpu", share=500), capacity.find(Config("gpu")))
    placement = capacity.find(config._replace(eligible=only(1, 2)))
    assert [slot.node for slot in placement] == [1, 2][: len(config.parts)]


def test_a_shortage_counts_only_eligible_nodes():
    core = engine("gpu=2x4")
    submit(core, confined("first", [1], 3), confined("second", [1], 2))
    assert core.reason("second") == NoFreeDevices("gpu", 2, 1)


def test_an_opening_waits_for_an_eligible_node():
    core = engine("gpu=3x4")
    submit(core, *(job(name, 4) for name in "abc"))
    config = Config("gpu", (4, 4), eligible=only(1, 2))
    opening = first_opening(core.ledger.capacity, config, core.ledger.runs.values())
    assert (len(opening.leavers), set(opening.spare)) == (3, {1, 2})


@pytest.mark.parametrize("node", [0, 1])
def test_only_a_job_on_an_eligible_node_is_evicted(node):
    core = engine("gpu=2x4", "backfill", min_run=0)
    submit(core, job("a", 4, preemptible=True), job("b", 4, preemptible=True))
    [victim] = [run.id for run in core.ledger.runs.values() if run.placement[0].node == node]
    assert submit(core, confined("urgent", [node], 4, priority=1), at=1).commands == [Stop(victim)]


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("parts", [(2,), (2, 1), (2, 2), (2, 2, 2, 2)])
def test_the_fabric_search_keeps_to_eligible_nodes(routing, parts):
    cluster = fabric_cluster(8, 2, 4, 4)
    config = Config("gpu", parts, eligible=only(1, 3, 5, 7))
    placement = FabricCapacity(cluster, cluster.fabric, routing).find(config)
    assert len(placement) == len(parts) and all(slot.node % 2 for slot in placement)


def test_a_closed_node_offers_no_room_for_packing():
    capacity, config = Capacity(read_cluster("gpu=2x1")), Config("gpu", eligible=only(1))
    assert [capacity.has_host_room(node, config) for node in (0, 1)] == [False, True]


def test_the_checker_rejects_a_closed_node():
    class Careless(Policy):
        def plan(self, draft):
            [state] = self.ledger.waiting.values()
            draft.start(state, state.configs[0], draft.capacity.find(Config("gpu")))

    with pytest.raises(InvalidPlan, match="gpu-0, which it may not use"):
        submit(engine("gpu=2x1", Careless), confined("a", [1]))
