"""What the keepers of a run are told to do."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from shunter.backends.launch import Recipient
from shunter.backends.local import route_keeper
from shunter.backends.local.environment import environment, pinned_cores
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.machine import Machine
from shunter.backends.local.member import Member
from shunter.backends.local.rendezvous import LOOPBACK, Rendezvous
from shunter.backends.local.run import Run
from shunter.backends.local.spawn import Order
from shunter.backends.network.edits import Edit
from shunter.backends.network.site import Site


class Orders(NamedTuple):
    machine: Machine
    site: Site
    logs: LogFolder

    def for_member(self, run: Run, member: Member, folder: Path | None) -> Order:
        start, launch, rank = run.start, run.launch, member.rank
        names = [self.machine.cluster.nodes[node].name for node, _ in start.placement]
        address = self.site.address(names[0], next(iter(start.placement[0].devices), 0))
        rendezvous = Rendezvous(address or LOOPBACK, run.plan.port)
        limit_s = launch.time_limit_s
        if limit_s is not None and start.sample is None:
            limit_s -= launch.used_s
        arguments = self.site.on_node(names[rank], launch.arguments(start.sample))
        where = f"{start.config.kind} of {names[rank]}" if names[1:] else start.config.kind
        env = environment(start, rank, launch, self.machine, rendezvous, run.channels, member.token)
        return Order(
            arguments=arguments,
            workdir=str(launch.workdir.absolute()),
            env=env,
            cores=pinned_cores(start.placement[rank], self.machine),
            user=launch.user,
            log=str(self.logs.of_launch(start, launch)),
            heading=f"{datetime.now():%F %T} on {where}: {shlex.join(arguments)}",
            time_limit_s=limit_s,
            grace_s=launch.grace_s,
            stop_signal=launch.stop_signal,
            whole_tree=launch.recipient == Recipient.TREE,
            folder=str(folder) if folder else None,
        )

    def for_routes(self, edits: list[Edit], lock_folder: Path) -> route_keeper.Order:
        changes = [
            route_keeper.Change(
                clear=[self.site.on_switch(edit.switch, words) for words in edit.clear],
                apply=[self.site.on_switch(edit.switch, words) for words in edit.apply],
                withdraw=[self.site.on_switch(edit.switch, words) for words in edit.withdraw],
            )
            for edit in edits
        ]
        return route_keeper.Order(
            changes=changes, workdir=str(self.site.folder), lock_folder=str(lock_folder)
        )
