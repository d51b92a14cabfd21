"""Keeps the switches in step with a site's runs, whoever started them."""

from collections.abc import Collection, Iterable

from shunter.backends.network.switches import Switches
from shunter.backends.site import Site
from shunter.model.cluster import Cluster
from shunter.model.commands import Start


class SiteRoutes:
    """A site's job is not held up for its rules. It is called isolated once they are in force."""

    def __init__(self, site: Site, switches: Switches) -> None:
        self._site, self._switches = site, switches
        self._kept: dict[int, Start] = {}

    def follow(self, cluster: Cluster, starts: Iterable[Start], outsiders: Collection[int]) -> None:
        switches, gangs = self._switches, {it.run_id: it for it in starts if it.placement[1:]}
        is_new, switches.cluster, switches.outsiders = (
            cluster is not switches.cluster,
            cluster,
            outsiders,
        )
        for run_id in self._kept.keys() - gangs.keys():
            switches.release(run_id)
            switches.crossings.pop(run_id, None)
        for run_id, start in gangs.items():
            if is_new or self._kept.get(run_id) is not start:
                self._keep(start)
            if (crossing := switches.crossings.get(run_id)) and crossing.has_rules:
                crossing.doubt = self._site.why_rules_may_miss(start.job_id)
        self._kept = gangs

    def _keep(self, start: Start) -> None:
        nodes, addresses = self._switches.cluster.nodes, self._switches.access.addresses
        for node, devices in start.placement if addresses else ():
            if len(devices) < len(nodes[node].devices):
                # The device numbers are only the service's own.
                return self._switches.keep(start, (), "the site does not say which NICs it has")
            if len(addresses.get(nodes[node].name, ())) != len(devices):
                doubt = f"the addresses do not fit the devices of {nodes[node].name}"
                return self._switches.keep(start, (), doubt)
        return self._switches.keep(start, self._site.in_rank_order(start))
