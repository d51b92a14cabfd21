from collections import Counter
from collections.abc import Sequence

from shunter.model.cluster import Cluster, Placement, spanned_leaves
from shunter.model.fabric import Fabric, Route, Routing
from shunter.model.job import WHOLE, Cap, Config
from shunter.model.teams import Teams
from shunter.state.draft import Action, InvalidPlan
from shunter.state.entries import Run


class Checker:
    """Accepts or rejects a whole plan, from books that no policy or index touches."""

    def __init__(
        self, cluster: Cluster, routing: Routing = Routing.AUTO, teams: Teams | None = None
    ) -> None:
        self._teams = teams
        self._team_holds: Counter[tuple[str, str]] = Counter()
        self._cap_holds: Counter[Cap] = Counter()
        self._fabric, self._routing = cluster.fabric, routing
        self._port_users: Counter[tuple[str, int, int]] = Counter()
        self._nodes = cluster.nodes
        self._load = [[0] * len(node.devices) for node in cluster.nodes]
        self._cpu_milli = [0] * len(cluster.nodes)
        self._memory_mib = [0] * len(cluster.nodes)
        self._device_memory_mib = cluster.device_memory_mib
        self._packable_on: dict[Placement, list[Run]] = {}
        self._runs_of: Counter[str] = Counter()
        self.failed_nodes: set[int] = set()

    def accept(self, actions: Sequence[Action]) -> None:
        """Book every action, or raise InvalidPlan and book none."""
        for booked, (run, starts, _) in enumerate(actions, 1):
            self.book(run, 1 if starts else -1)
            fault = self._start_fault(run) if starts else self._stop_fault(run)
            if fault:
                for action in actions[:booked]:
                    self.book(action.run, -1 if action.starts else 1)
                raise InvalidPlan(f"job {run.state.job.id} {fault}")

    def book(self, run: Run, sign: int) -> None:
        """Enter a run or strike it out, whatever the rules say."""
        config, job_id = run.config, run.state.job.id
        self._book_ports(run.route, sign)
        for team in self._teams.path(run.state.job.team) if self._teams else ():
            for kind in team.limits_on(config.kind):
                self._team_holds[team.name, kind] += sign * config.devices * config.share
        for cap in config.caps:
            self._cap_holds[cap] += sign * round(config.amount(cap.resource) * WHOLE)
        self._runs_of[job_id] += sign
        if not self._runs_of[job_id]:
            self._runs_of.pop(job_id)
        if config.kind in run.state.job.pack_kinds:
            holders = self._packable_on.setdefault(run.placement, [])
            (holders.append if sign > 0 else holders.remove)(run)
        self.occupy(config, run.placement, sign)

    def accept_route(self, run: Run, before: Route | None) -> None:
        """Book a run's new route, or raise InvalidPlan and book nothing."""
        assert self._fabric
        self._book_ports(before, -1)
        self._book_ports(run.route, 1)
        if fault := self._link_fault(run, self._fabric):
            self._book_ports(run.route, -1)
            self._book_ports(before, 1)
            raise InvalidPlan(f"job {run.state.job.id} {fault}")

    def _book_ports(self, route: Route | None, sign: int) -> None:
        for port in _ports(route) if route and route.exclusive else ():
            self._port_users[port] += sign

    def occupy(self, config: Config, placement: Placement, sign: int) -> None:
        for node, devices in placement:
            self._cpu_milli[node] += sign * config.cpu_milli
            self._memory_mib[node] += sign * config.memory_mib
            for device in devices:
                self._load[node][device] += sign * config.share

    def _stop_fault(self, run: Run) -> str | None:
        return "is not preemptible" if run.launched and not run.state.job.preemptible else None

    def _start_fault(self, run: Run) -> str | None:
        job, config = run.state.job, run.config
        if self._runs_of[job.id] > 1:
            return "would run twice at once"
        declared = config in job.configs and run.batch_size == job.batch_size
        if not declared and not _is_allowed_resize(run):
            return "has no such configuration"
        if run.packed and (fault := self._packing_fault(run)):
            return fault
        for team in self._teams.path(job.team) if self._teams else ():
            for kind, limit in team.limit.items():
                if self._team_holds[team.name, kind] > limit * WHOLE:
                    return f"would take team {team.name} past its limit of {limit} {kind}".rstrip()
        for cap in config.caps:
            if self._cap_holds[cap] > cap.most * WHOLE:
                return f"would take {cap.holder} past its limit of {cap.most:g} {cap.resource}"
        if run.sample is not None and config.kind not in job.sample_kinds:
            return f"cannot be sampled on {config.kind}"
        sizes = {node: len(set(devices)) for node, devices in run.placement}
        if len(sizes) != len(run.placement) or sorted(sizes.values()) != sorted(config.parts):
            return "is not a complete gang"
        for index, devices in run.placement:
            node = self._nodes[index]
            if index in self.failed_nodes:
                return f"is placed on {node.name}, which has failed"
            if not config.eligible.allows(index):
                return f"is placed on {node.name}, which it may not use"
            if self._cpu_milli[index] > node.cpu_milli or self._memory_mib[index] > node.memory_mib:
                return f"would oversubscribe the CPUs or memory of {node.name}"
            for device in devices:
                if node.devices[device] != config.kind:
                    return f"is placed on {node.name}:{device}, which is another kind"
                if self._load[index][device] > WHOLE * (1 + run.packed):
                    return f"is placed on {node.name}:{device}, which is taken"
        return self._link_fault(run, self._fabric) if self._fabric else None

    def _link_fault(self, run: Run, fabric: Fabric) -> str | None:
        leaves, route = tuple(spanned_leaves(fabric, run.placement)), run.route
        if route and route.leaves != leaves:
            return "has a route that does not join its leaves"
        if not (leaves and fabric.reserves(self._routing)):
            return None
        if not route or not route.exclusive:
            return "spans leaves without links of its own"
        if any(self._port_users[port] > 1 for port in _ports(route)):
            return "is given a link that another job owns"
        return None

    def _packing_fault(self, run: Run) -> str | None:
        pair = self._packable_on.get(run.placement, [])
        if len(pair) != 2 or any(each.config.parts != (1,) for each in pair):
            return "is packed, but not as one of two one-device jobs that both allow it"
        needed_mib = sum(each.state.job.device_memory_mib or 0 for each in pair)
        if needed_mib > self._device_memory_mib.get(run.config.kind, needed_mib):
            return "is packed on a device that lacks the memory for both jobs"
        return None


def _is_allowed_resize(run: Run) -> bool:
    job = run.state.job
    return (
        job.elastic is not None
        and job.elastic.allows(run.config.devices, run.batch_size)
        and any(config._replace(parts=run.config.parts) == run.config for config in job.configs)
    )


def _ports(route: Route) -> list[tuple[str, int, int]]:
    ports = [("leaf", leaf, uplink) for leaf, uplink in route.links]
    return ports + [
        ("spine", circuit.switch, circuit.spine_port)
        for circuit in route.circuits
        if circuit.spine_port is not None
    ]
