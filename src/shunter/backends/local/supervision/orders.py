"""What the supervisors of a run are told to do."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from shunter.backends.local.environment import environment, pinned_cores
from shunter.backends.local.hardware.machine import Machine
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.rendezvous import LOOPBACK, Rendezvous
from shunter.backends.local.routes import route_supervisor as route_supervisor
from shunter.backends.local.run import LocalRun
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.spawn import LaunchOrder
from shunter.backends.network.edits import Edit
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.jobs.description import Recipient


class Orders(NamedTuple):
    """Writes them from a run's launch."""

    machine: Machine
    access: NetworkAccess
    logs: LogFolder
    inherited: Mapping[str, str]
    """What every run's environment starts from."""

    def for_member(self, run: LocalRun, member: Member, folder: Path | None) -> LaunchOrder:
        start, launch, rank = run.start, run.launch, member.rank
        names = [self.machine.cluster.nodes[node].name for node, _ in start.placement]
        address = self.access.address(names[0], next(iter(start.placement[0].devices), 0))
        rendezvous = Rendezvous(address or LOOPBACK, run.plan.port)
        arguments = self.access.on_node(names[rank], launch.arguments(start.sample))
        where = f"{start.config.kind} of {names[rank]}" if names[1:] else start.config.kind
        env = environment(run, member, self.machine, rendezvous, self.inherited)
        return LaunchOrder(
            arguments=arguments,
            workdir=str(launch.workdir),
            env=env,
            cores=pinned_cores(start.placement[rank], self.machine),
            user=launch.user,
            log=str(self.logs.of_launch(start, launch)),
            heading=f"{datetime.now():%F %T} on {where}: {shlex.join(arguments)}",
            time_limit_s=launch.time_left_s(start),
            grace_s=launch.job.grace_s,
            stop_signal=launch.stop_signal,
            whole_tree=launch.job.recipient == Recipient.TREE,
            folder=str(folder) if folder else None,
        )

    def for_routes(self, edits: list[Edit], lock_folder: Path) -> route_supervisor.RouteOrder:
        changes = [
            route_supervisor.SwitchCommands(
                clear=[self.access.on_switch(edit.switch, words) for words in edit.clear],
                apply=[self.access.on_switch(edit.switch, words) for words in edit.apply],
                withdraw=[self.access.on_switch(edit.switch, words) for words in edit.withdraw],
            )
            for edit in edits
        ]
        return route_supervisor.RouteOrder(
            changes=changes, workdir=str(self.access.folder), lock_folder=str(lock_folder)
        )
