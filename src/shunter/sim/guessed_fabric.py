"""Keeps a guess about the network out of replays that do not need one."""

from dataclasses import replace

from shunter.model.cluster import Cluster
from shunter.model.fabric import Routing
from shunter.model.trace import Trace
from shunter.sim.scenario import Scenario
from shunter.sim.true_traffic import traffic_of


def without_needless_guess(cluster: Cluster, trace: Trace, scenario: Scenario) -> Cluster:
    """Jobs that send nothing would be placed, and might wait, for links that nobody has seen."""
    fabric = cluster.fabric
    if not (fabric and fabric.is_guessed) or scenario.settings.routing is not Routing.AUTO:
        return cluster
    if any(traffic_of(row, scenario.speeds, fabric.nic_gbps) for row in trace.rows):
        return cluster
    note = "the log has no traffic, so the guessed fabric is not used unless --routing is given"
    return replace(cluster, fabric=None, notes=(*cluster.notes, note))
